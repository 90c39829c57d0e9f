//! Geo members that expire or arrive late, polygons, and fences.

use std::collections::{BTreeMap, BTreeSet};

use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::support::{Client, Embedded, START_MS};

fn position(longitude: f64, latitude: f64) -> Value {
    json!({"longitude": longitude, "latitude": latitude})
}

fn ring(corners: &[(f64, f64)]) -> Value {
    json!({"positions": Vec::from_iter(corners.iter().map(|it| position(it.0, it.1)))})
}

fn band(west: f64, east: f64) -> Value {
    ring(&[(west, -1.0), (east, -1.0), (east, 1.0), (west, 1.0)])
}

fn timestamp(ms: u64) -> String {
    fourfold::api::time::timestamp(ms).to_string()
}

async fn place(server: &Client, name: &str, longitude: f64, mut member: Value) -> Value {
    member["name"] = json!(name);
    member["position"] = position(longitude, 0.0);
    server.call("Geo/Add", json!({"key": "cars", "members": [member]})).await
}

async fn names(server: &Client) -> BTreeSet<String> {
    let reply = server
        .call(
            "Geo/Search",
            json!({"key": "cars", "from_position": position(0.0, 0.0), "limit": 99}),
        )
        .await;
    reply["matches"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| it["name"].as_str().unwrap().into())
        .collect()
}

/// Each event as "enter zone car move".
async fn events(server: &Client) -> Vec<String> {
    let reply = server.call("Stream/Range", json!({"key": "events"})).await;
    let words = |entry: &Value| {
        [0, 2, 3, 6].map(|at| entry["fields"][at]["text"].as_str().unwrap()).join(" ")
    };
    reply["entries"].as_array().into_iter().flatten().map(words).collect()
}

#[tokio::test]
async fn an_older_position_does_not_replace_a_newer() {
    let server = Embedded::start().await;
    let seen = |ms| json!({"observed_time": timestamp(ms)});
    place(&server, "a", 2.0, seen(2000)).await;
    let server = server.restart().await;
    assert_eq!(
        place(&server, "a", 1.0, seen(1000)).await,
        json!({"added": "0", "changed": "0", "stale": "1"})
    );
    let expected =
        json!({"locations": [{"position": {"longitude": 2.0}, "observed_time": timestamp(2000)}]});
    server.check("Geo/Get", json!({"key": "cars", "names": ["a"]}), expected).await;

    let member = |longitude, ms| json!({"name": "a", "position": position(longitude, 0.0), "observed_time": timestamp(ms)});
    let out_of_order = json!({"key": "cars", "members": [member(4.0, 4000), member(3.0, 3000)]});
    server.check("Geo/Add", out_of_order, json!({"changed": "1", "stale": "1"})).await;
}

#[tokio::test]
async fn no_call_meets_an_expired_member_however_many_expire_at_once() {
    let server = Embedded::start().await;
    let member =
        |name: u32| json!({"name": name.to_string(), "position": position(1.0, 1.0), "ttl": "1s"});
    let members = Vec::from_iter((0..30_000).map(member));
    for key in ["read", "written"] {
        server.call("Geo/Add", json!({"key": key, "members": members})).await;
    }
    server.advance_ms(1000);
    server
        .check("Geo/Remove", json!({"key": "written", "names": ["29999"]}), json!({"removed": "0"}))
        .await;
    server.check("Geo/Count", json!({"key": "read"}), json!({"count": "0"})).await;
    server.check("Key/Exists", json!({"keys": ["read", "written"]}), json!({"count": "0"})).await;
}

#[tokio::test]
async fn moves_removals_and_expiries_give_the_events_of_a_plain_model() {
    let zones = [("east", 178.0, 182.0), ("west", 181.0, 185.0), ("wide", 170.0, 190.0)];
    let wrapped = |longitude: f64| if longitude > 180.0 { longitude - 360.0 } else { longitude };
    let fence = |(name, west, east): (&str, f64, f64)| json!({"name": name, "stream_key": "events", "polygon": {"outer": band(wrapped(west), wrapped(east))}});
    let mut server = Embedded::start().await;
    server.call("Geo/SetFences", json!({"key": "cars", "fences": zones.map(fence)})).await;

    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let mut cars = BTreeMap::<String, (f64, u64)>::new();
    let mut expected = Vec::new();
    let mut now_ms = START_MS;
    let mut expect = |car: &str, places: [Option<f64>; 2], cause: &str| {
        let inside = |zone: (&str, f64, f64)| {
            places.map(|it| it.is_some_and(|at| zone.1 < at && at < zone.2))
        };
        for (event, change) in [("exit", [true, false]), ("enter", [false, true])] {
            expected.extend(
                zones
                    .into_iter()
                    .filter(|&it| inside(it) == change)
                    .map(|it| format!("{event} {} {car} {cause}", it.0)),
            );
        }
    };
    for step in 0..400 {
        let car = random.random_range(0..6).to_string();
        match random.random_range(0..20) {
            0 => server = server.restart().await,
            1..4 => {
                server.call("Geo/Remove", json!({"key": "cars", "names": [car, car]})).await;
                expect(&car, [cars.remove(&car).map(|it| it.0), None], "removal");
            }
            4..7 => {
                server.advance_ms(1000);
                now_ms += 1000;
                let mut due = Vec::from_iter(cars.extract_if(.., |_, it| it.1 <= now_ms));
                due.sort_by_key(|it| it.1.1);
                due.into_iter().for_each(|(car, it)| expect(&car, [Some(it.0), None], "expiry"));
            }
            _ => {
                // No two expire together, so their order is certain.
                let ttl_ms = (step % 3 > 0).then(|| 1000 * random.random_range(0..3) + step + 1);
                let longitude = f64::from(random.random_range(167..193)) + 0.5;
                place(
                    &server,
                    &car,
                    wrapped(longitude),
                    json!({"ttl": ttl_ms.map(|ms| format!("{}s", ms as f64 / 1e3))}),
                )
                .await;
                let old = cars
                    .insert(car.clone(), (longitude, ttl_ms.map_or(u64::MAX, |ms| now_ms + ms)));
                expect(&car, [old.map(|it| it.0), Some(longitude)], "move");
            }
        }
        assert!(names(&server).await.iter().eq(cars.keys()), "step {step}");
    }
    assert!(expected.iter().filter(|it| it.ends_with("expiry")).count() > 10);
    assert_eq!(events(&server).await, expected);
}

#[tokio::test]
async fn a_move_and_its_event_are_one_step() {
    let server = Embedded::start().await;
    place(&server, "parked", 0.0, json!({})).await;
    let fence = json!({"name": "depot", "stream_key": "events", "circle": {"center": position(0.0, 0.0), "radius": 500.0}});
    server
        .call("Geo/SetFences", json!({"key": "cars", "fences": [fence], "report_present": true}))
        .await;
    let leave =
        json!({"key": "cars", "members": [{"name": "parked", "position": position(1.0, 0.0)}]});
    let commands = json!([{"geo_add": leave}, {"stream_length": {"key": "events"}}]);
    server
        .check(
            "Batch/Execute",
            json!({"commands": commands}),
            json!({"results": [{}, {"stream_length": {"length": "2"}}]}),
        )
        .await;
    assert_eq!(events(&server).await, ["enter depot parked present", "exit depot parked move"]);

    server.call("Bitmap/SetBytes", json!({"key": "events"})).await;
    let enter =
        json!({"key": "cars", "members": [{"name": "new", "position": position(0.0, 0.0)}]});
    server.refused("Geo/Add", enter, "WRONGTYPE").await;
    server.call("Geo/Remove", json!({"key": "cars", "names": ["parked"]})).await;
    assert!(names(&server).await.is_empty());
    server.check("Geo/ListFences", json!({"key": "cars"}), json!({"fences": [fence]})).await;
    server
        .check(
            "Geo/DeleteFences",
            json!({"key": "cars", "names": ["depot"]}),
            json!({"deleted": "1"}),
        )
        .await;
    server.check("Key/Exists", json!({"keys": ["cars"]}), json!({"count": "0"})).await;
}

#[tokio::test]
async fn too_many_events_refuse_the_whole_request() {
    let server = Embedded::start().await;
    let circle = json!({"center": position(0.0, 0.0), "radius": 500.0});
    let fences = Vec::from_iter(
        (0..1000)
            .map(|it| json!({"name": it.to_string(), "stream_key": "events", "circle": circle})),
    );
    server.call("Geo/SetFences", json!({"key": "cars", "fences": fences})).await;
    let members = Vec::from_iter(
        (0..1000).map(|it| json!({"name": it.to_string(), "position": position(0.0, 0.0)})),
    );
    server.refused("Geo/Add", json!({"key": "cars", "members": members}), "TOO_LARGE").await;
    assert!(names(&server).await.is_empty() && events(&server).await.is_empty());
}

#[tokio::test]
async fn a_polygon_that_is_no_area_is_refused_with_the_reason() {
    let server = Embedded::start().await;
    for (polygon, reason) in [
        (json!({"outer": ring(&[(0.0, 0.0), (1.0, 1.0)])}), "at least three"),
        (json!({"outer": ring(&[(0.0, 80.0), (150.0, 80.0), (-150.0, 80.0)])}), "round a pole"),
        (json!({"outer": band(0.0, 181.0)}), "polygon.outer.positions[1].longitude"),
    ] {
        let status = server
            .refused("Geo/Search", json!({"key": "cars", "polygon": polygon}), "INVALID_ARGUMENT")
            .await;
        assert!(status.message().contains(reason), "{status}");
    }
}

#[test]
fn valkeys_polygon_syntax_works_across_the_antimeridian() {
    let server = crate::support::Standalone::start(&[]);
    let replies = server.resp().pipeline(
        "GEOADD g 179.9 0 east -179.5 0 west 0 0 far\nGEOSEARCH g BYPOLYGON 4 179 -1 -179 -1 -179 1 179 1 DESC
         GEOSEARCHSTORE kept g BYPOLYGON 3 -1 -1 1 -1 0 1\nGEOSEARCH g FROMMEMBER far BYPOLYGON 3 -1 -1 1 -1 0 1",
    );
    assert_eq!(replies[1..3], [json!(["west", "east"]), json!(1)]);
    assert!(replies[3]["error"].is_string());
}
