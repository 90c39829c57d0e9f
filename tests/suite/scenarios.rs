//! The `scenario-*` transcripts of `tests/cases`, as typed calls.

use serde_json::{Value, json};

use crate::support::Embedded;

#[tokio::test]
async fn sign_in() {
    let server = Embedded::start().await;
    let set = async |key: &str, offset: u32, value: bool, previous: bool| {
        let request = json!({"key": key, "offset": offset, "value": value});
        server.check("Bitmap/SetBit", request, json!({"previous": previous})).await;
    };
    let count = async |key: &str, count: &str| {
        server.check("Bitmap/Count", json!({"key": key}), json!({"count": count})).await;
    };
    let combine = async |operation: &str, destination: &str, keys: &[&str], length: &str| {
        let operation = format!("BIT_OPERATION_{operation}");
        let request = json!({"operation": operation, "keys": keys, "destination": destination});
        server.check("Bitmap/Combine", request, json!({"length": length})).await;
    };

    let month = "uid:sign:100:202206";
    set(month, 2, true, false).await;
    server.check("Bitmap/GetBit", json!({"key": month, "offset": 2}), json!({"value": true})).await;
    count(month, "1").await;
    server.check("Bitmap/Find", json!({"key": month, "value": true}), json!({"offset": "2"})).await;
    set("login_status", 10086, true, false).await;
    server
        .check(
            "Bitmap/GetBit",
            json!({"key": "login_status", "offset": 10086}),
            json!({"value": true}),
        )
        .await;
    set("login_status", 10086, false, true).await;
    count("login_status", "0").await;

    let days = ["sign:20250512", "sign:20250513", "sign:20250514"];
    for (day, users) in
        days.iter().zip([&[100, 200, 99_999_999][..], &[100, 99_999_999], &[100, 300]])
    {
        for &user in users {
            set(day, user, true, false).await;
        }
    }
    combine("AND", "streak", &days, "12500000").await;
    count("streak", "1").await;
    combine("OR", "seen", &days, "12500000").await;
    count("seen", "4").await;
    combine("XOR", "changed", &days[..2], "12500000").await;
    server
        .check("Bitmap/Find", json!({"key": "changed", "value": true}), json!({"offset": "200"}))
        .await;
    combine("NOT", "absent", &days[2..], "38").await;
    count("absent", "302").await;
    server.check("Bitmap/Length", json!({"key": days[0]}), json!({"length": "12500000"})).await;
    server.check("Key/Type", json!({"key": days[0]}), json!({"type": "KEY_TYPE_STRING"})).await;
    server
        .check("Key/Expire", json!({"key": days[0], "ttl": "604800s"}), json!({"changed": true}))
        .await;
    server
        .check("Key/Expire", json!({"key": days[1], "ttl": "0s"}), json!({"changed": true}))
        .await;
    server.check("Key/Exists", json!({"keys": days[..2]}), json!({"count": "1"})).await;
}

#[tokio::test]
async fn unique_visitors() {
    let server = Embedded::start().await;
    let add = async |key: &str, elements: &[&str], changed: bool| {
        server
            .check(
                "HyperLogLog/Add",
                json!({"key": key, "elements": elements}),
                json!({"changed": changed}),
            )
            .await;
    };
    let count = async |keys: &[&str], count: &str| {
        server.check("HyperLogLog/Count", json!({"keys": keys}), json!({"count": count})).await;
    };

    let days = ["uv:20240101", "uv:20240102"];
    add(days[0], &["user1", "user2", "user3", "user3"], true).await;
    count(&days[..1], "3").await;
    add(days[0], &["user2"], false).await;
    add(days[1], &["user3", "user4", "user5"], true).await;
    count(&days, "5").await;
    server.call("HyperLogLog/Merge", json!({"destination": "uv:week", "keys": days})).await;
    count(&["uv:week"], "5").await;
    server.check("Key/Type", json!({"key": "uv:week"}), json!({"type": "KEY_TYPE_STRING"})).await;
}

fn at(longitude: f64, latitude: f64) -> Value {
    json!({"longitude": longitude, "latitude": latitude})
}

#[tokio::test]
async fn nearby() {
    let server = Embedded::start().await;
    let add = async |key: &str, members: [(&str, f64, f64); 3]| {
        let members = members.map(|(name, x, y)| json!({"name": name, "position": at(x, y)}));
        server
            .check("Geo/Add", json!({"key": key, "members": members}), json!({"added": "3"}))
            .await;
    };
    let km = "DISTANCE_UNIT_KILOMETERS";
    let miles = "DISTANCE_UNIT_MILES";

    add("cities", [("北京", 116.40, 39.90), ("上海", 121.47, 31.23), ("广州", 113.26, 23.13)])
        .await;
    for (to, unit, distance) in [("上海", km, 1067.3788), ("广州", miles, 1173.4739)] {
        let request =
            json!({"key": "cities", "from_member": "北京", "to_member": to, "unit": unit});
        server.check("Geo/Distance", request, json!({"distance": distance})).await;
    }
    let located = server
        .call("Geo/Get", json!({"key": "cities", "names": ["北京", "nowhere", "上海"]}))
        .await;
    assert_eq!(located["locations"][0]["position"], at(116.39999896287918, 39.900000091670925));
    assert_eq!(located["locations"][0]["geohash"], "wx4fbxxfke0");
    assert_eq!(located["locations"][1], json!({}));
    assert_eq!(located["locations"][2]["score"], 4054803462927619.0);
    let request = json!({"key": "cities", "from_member": "北京", "radius": 1500, "unit": km});
    server
        .check("Geo/Search", request, json!({"matches": [{"name": "北京"}, {"name": "上海"}]}))
        .await;
    let request = json!({
        "key": "cities", "from_member": "北京", "radius": 2000, "unit": km,
        "order": "SEARCH_ORDER_FARTHEST_FIRST", "with_position": true, "with_score": true,
    });
    let matches = [
        ("广州", 1888.5184, 4046533734656392_u64, at(113.2600012421608, 23.130001012714573)),
        ("上海", 1067.3788, 4054803462927619, at(121.47000163793564, 31.229999039757836)),
        ("北京", 0.0, 4069885360207904, at(116.39999896287918, 39.900000091670925)),
    ];
    let matches = matches.map(|(name, km, score, at)| json!({"name": name, "distance": km, "score": score, "position": at}));
    server.check("Geo/Search", request, json!({"matches": matches})).await;

    let cars = "cars:locations";
    add(cars, [("33", 116.034579, 39.030452), ("34", 116.05, 39.03), ("35", 116.2, 39.1)]).await;
    let near = json!({"key": cars, "from_position": at(116.054579, 39.030452), "radius": 5, "unit": km, "limit": 10});
    server
        .check("Geo/Search", near.clone(), json!({"matches": [{"name": "34"}, {"name": "33"}]}))
        .await;
    let store = json!({"destination": "cars:near", "search": near, "store_distances": true});
    server.check("Geo/SearchStore", store, json!({"stored": "2"})).await;
    let members = json!([{"name": "34", "score": 0.39902}, {"name": "33", "score": 1.72793}]);
    server.check("Geo/List", json!({"key": "cars:near"}), json!({"members": members})).await;
    server
        .check("Geo/Remove", json!({"key": cars, "names": ["34"]}), json!({"removed": "1"}))
        .await;
    server
        .check("Geo/Search", near, json!({"matches": [{"name": "33", "distance": 1.7279}]}))
        .await;
    server.check("Geo/Count", json!({"key": cars}), json!({"count": "2"})).await;
}

#[tokio::test]
async fn order_queue() {
    let server = Embedded::start().await;
    let order = |id: &str, kind: &str, user: &str| json!({"id": id, "fields": [{"name": "type", "text": kind}, {"name": "user", "text": user}]});
    let add = |entry: &Value| json!({"key": "orders", "entries": [entry]});
    let batch = |entries: &[&Value]| json!({"batches": [{"key": "orders", "entries": entries}]});
    let created = order("1704000000000-0", "created", "张三");
    let paid = order("1704000000001-0", "paid", "alice");
    let shipped = order("1704000000001-1", "shipped", "bob");

    server.check("Stream/Add", add(&created), json!({"ids": [created["id"]]})).await;
    server.check("Stream/Add", add(&paid), json!({"ids": [paid["id"]]})).await;
    server
        .check(
            "Stream/Add",
            add(&order("1704000000001-*", "shipped", "bob")),
            json!({"ids": [shipped["id"]]}),
        )
        .await;
    server
        .refused("Stream/Add", add(&order("1704000000000-5", "late", "carol")), "ID_TOO_SMALL")
        .await;
    server.check("Stream/Length", json!({"key": "orders"}), json!({"length": "3"})).await;
    server
        .check(
            "Stream/Range",
            json!({"key": "orders", "limit": 2}),
            json!({"entries": [created, paid]}),
        )
        .await;
    server
        .check(
            "Stream/Range",
            json!({"key": "orders", "limit": 1, "reverse": true}),
            json!({"entries": [shipped]}),
        )
        .await;
    let fetch = json!({"streams": [{"key": "orders", "after": created["id"]}], "limit": 2});
    server.check("Stream/Fetch", fetch, batch(&[&paid, &shipped])).await;
    let fetch = json!({"streams": [{"key": "orders", "after": "$"}], "block": "0.010s"});
    server.check("Stream/Fetch", fetch, json!({"batches": null})).await;

    let group = |name: &str| json!({"key": "orders", "group": name});
    let create = |name: &str, start: &str| json!({"key": "orders", "group": name, "start": start});
    let read = |group: &str, consumer: &str, limit: u32| json!({"streams": [{"key": "orders"}], "group": group, "consumer": consumer, "limit": limit});
    server.call("Stream/CreateGroup", create("audit", "0-0")).await;
    server.call("Stream/CreateGroup", create("workers", "0")).await;
    server.refused("Stream/CreateGroup", create("workers", "0"), "BUSYGROUP").await;
    server
        .check("Stream/FetchGroup", read("audit", "a1", 0), batch(&[&created, &paid, &shipped]))
        .await;
    server.check("Stream/FetchGroup", read("audit", "a1", 0), json!({"batches": null})).await;
    for (consumer, entry) in [("c1", &created), ("c2", &paid), ("c3", &shipped)] {
        server.check("Stream/FetchGroup", read("workers", consumer, 1), batch(&[entry])).await;
    }

    let holders = ["c1", "c2", "c3"].map(|name| json!({"consumer": name, "pending": "1"}));
    let summary = json!({"pending": "3", "first_id": created["id"], "last_id": shipped["id"], "consumers": holders});
    server.check("Stream/PendingSummary", group("workers"), summary).await;
    let held = |entry: &Value, by: &str, times: &str| json!({"id": entry["id"], "consumer": by, "deliveries": times});
    let of_c2 = json!({"key": "orders", "group": "workers", "consumer": "c2"});
    server
        .check("Stream/ListPending", of_c2.clone(), json!({"entries": [held(&paid, "c2", "1")]}))
        .await;
    let ack = json!({"key": "orders", "group": "workers", "ids": [paid["id"]]});
    server.check("Stream/Ack", ack, json!({"acknowledged": "1"})).await;
    server.check("Stream/ListPending", of_c2, json!({"entries": null})).await;
    let claim = |idle: &str| json!({"key": "orders", "group": "workers", "consumer": "c2", "min_idle": idle, "ids": [created["id"]]});
    server.check("Stream/Claim", claim("3600s"), json!({"entries": null})).await;
    server.check("Stream/Claim", claim("0s"), json!({"entries": [created]})).await;
    let pending = json!({"entries": [held(&created, "c2", "2"), held(&shipped, "c3", "1")]});
    server.check("Stream/ListPending", group("workers"), pending).await;
    let groups = [("audit", "1", "3"), ("workers", "3", "2")].map(|(name, consumers, pending)| {
        json!({"name": name, "consumers": consumers, "pending": pending, "last_delivered_id": shipped["id"], "entries_read": "3", "lag": "0"})
    });
    server.check("Stream/ListGroups", json!({"key": "orders"}), json!({"groups": groups})).await;
    let consumers = [("c1", "0"), ("c2", "1"), ("c3", "1")]
        .map(|(name, pending)| json!({"name": name, "pending": pending}));
    server.check("Stream/ListConsumers", group("workers"), json!({"consumers": consumers})).await;

    let refunded = order("1704000000002-0", "refunded", "bob");
    let capped = json!({"key": "orders", "entries": [refunded], "trim": {"max_length": 3}});
    server.check("Stream/Add", capped, json!({"ids": [refunded["id"]]})).await;
    server
        .check(
            "Stream/Delete",
            json!({"key": "orders", "ids": [paid["id"]]}),
            json!({"deleted": "1"}),
        )
        .await;
    server
        .check(
            "Stream/Trim",
            json!({"key": "orders", "trim": {"max_length": 1}}),
            json!({"removed": "1"}),
        )
        .await;
    let info = json!({
        "length": "1", "last_id": refunded["id"], "max_deleted_id": paid["id"], "entries_added": "4",
        "first_id": refunded["id"], "groups": "2", "first_entry": refunded, "last_entry": refunded,
    });
    server.check("Stream/Info", json!({"key": "orders"}), info).await;
    server.check("Stream/DeleteGroup", group("audit"), json!({"deleted": true})).await;
    server.refused("Stream/FetchGroup", read("audit", "a1", 0), "NOGROUP").await;
    server.check("Key/Delete", json!({"keys": ["orders"]}), json!({"deleted": "1"})).await;
}
