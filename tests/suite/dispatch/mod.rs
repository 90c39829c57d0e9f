//! Attributes, filters, cell counts, tombstones and fence events, beside a plain model.

mod model;

use fourfold::api::{GeoServiceAddRequest, RangeRequest, RemoveRequest, SetFencesRequest};
use fourfold::format::Version;
use serde_json::{Value, json};

use crate::support::{Bare, Client, Embedded, START_MS, Standalone};

/// A metre of longitude on the equator, in degrees.
const METER: f64 = 1.0 / 111_226.3;

fn timestamp(ms: u64) -> String {
    fourfold::api::time::timestamp(ms).to_string()
}

fn at(meters: f64) -> Value {
    json!({"longitude": meters * METER, "latitude": 0})
}

async fn place(server: &Client, name: &str, meters: f64, mut member: Value) -> Value {
    member["name"] = json!(name);
    member["position"] = at(meters);
    server.call("Geo/Add", json!({"key": "cars", "members": [member]})).await
}

fn fence(radius: f64, mut fence: Value) -> Value {
    fence["name"] = json!("zone");
    fence["stream_key"] = json!("events");
    fence["circle"] = json!({"center": at(0.0), "radius": radius});
    json!({"key": "cars", "fences": [fence], "report_present": true})
}

/// Takes them out of the stream, each as "enter car move".
async fn events(server: &Client) -> Vec<String> {
    let commands = json!([
        {"stream_range": {"key": "events"}},
        {"stream_trim": {"key": "events", "trim": {"max_length": 0}}},
    ]);
    let reply = server.call("Batch/Execute", json!({"commands": commands})).await;
    let words =
        |it: &Value| [0, 3, 6].map(|at| it["fields"][at]["text"].as_str().unwrap()).join(" ");
    reply["results"][0]["stream_range"]["entries"]
        .as_array()
        .into_iter()
        .flatten()
        .map(words)
        .collect()
}

#[tokio::test]
async fn a_ping_keeps_a_driver_busy_and_a_status_crosses_no_plain_fence() {
    let server = Embedded::start().await;
    place(&server, "near", 10.0, json!({"attributes": {"class": "xl", "status": "free"}})).await;
    place(&server, "far", 20.0, json!({"attributes": {"class": "xl", "status": "free"}})).await;
    place(&server, "plain", 5.0, json!({})).await;
    server.call("Geo/SetFences", fence(100.0, json!({}))).await;
    assert_eq!(events(&server).await.len(), 3);

    let busy =
        json!({"key": "cars", "members": [{"name": "near", "attributes": {"status": "busy"}}]});
    server.check("Geo/SetAttributes", busy.clone(), json!({"changed": "1"})).await;
    server.check("Geo/SetAttributes", busy, json!({"changed": "0"})).await;
    place(&server, "near", 11.0, json!({})).await;
    let server = server.restart().await;
    let filters =
        json!([{"attribute": "class", "equals": "xl"}, {"attribute": "status", "equals": "free"}]);
    let search = json!({"key": "cars", "from_position": at(0.0), "limit": 5, "where": filters, "with_attributes": true});
    let far = json!({"name": "far", "attributes": {"class": "xl", "status": "free"}});
    server.check("Geo/Search", search.clone(), json!({"matches": [far]})).await;
    assert!(events(&server).await.is_empty());

    server.call("Geo/SearchStore", json!({"destination": "free", "search": search})).await;
    server
        .check("Geo/List", json!({"key": "free", "with_details": true}), json!({"members": [far]}))
        .await;
    server
        .check("Geo/List", json!({"key": "free"}), json!({"members": [{"attributes": null}]}))
        .await;
}

#[tokio::test]
async fn bad_attributes_and_filters_are_refused_and_change_nothing() {
    let server = Embedded::start().await;
    let many =
        |names: std::ops::Range<u32>| Value::from_iter(names.map(|it| (it.to_string(), "v")));
    place(&server, "a", 0.0, json!({"attributes": many(0..64)})).await;
    let add = |attributes| json!({"key": "cars", "members": [{"name": "b", "position": at(0.0), "attributes": attributes}]});
    let search =
        |filter| json!({"key": "cars", "from_position": at(0.0), "limit": 1, "where": [filter]});
    let change = |name| json!({"name": name, "remove": ["0"]});
    for (method, request, reason, words) in [
        ("Geo/Add", add(many(0..65)), "TOO_LARGE", "members[0].attributes has 65 items"),
        ("Geo/Add", add(many(64..65)), "TOO_LARGE", "65 attribute names"),
        ("Geo/Add", add(json!({"0": "v".repeat(1025)})), "TOO_LARGE", "1025 bytes in a value"),
        ("Geo/Add", add(json!({"": "v"})), "INVALID_ARGUMENT", "has an empty name"),
        (
            "Geo/Search",
            search(json!({"attribute": "0"})),
            "INVALID_ARGUMENT",
            "where[0].equals, one_of or range",
        ),
        (
            "Geo/Search",
            search(json!({"attribute": "0", "range": {}})),
            "INVALID_ARGUMENT",
            "min or max",
        ),
        (
            "Geo/Search",
            search(json!({"attribute": "0", "range": {"min": "NaN"}})),
            "INVALID_ARGUMENT",
            "is NaN",
        ),
        (
            "Geo/SetAttributes",
            json!({"key": "cars", "members": [change("a"), change("b")]}),
            "NO_SUCH_MEMBER",
            "\"b\"",
        ),
        (
            "Geo/SetFences",
            fence(1.0, json!({"margin": -1})),
            "INVALID_ARGUMENT",
            "fences[0].margin",
        ),
        (
            "Geo/SetFences",
            fence(1.0, json!({"dwell": "0s"})),
            "INVALID_ARGUMENT",
            "fences[0].dwell",
        ),
        ("Geo/CountCells", json!({"key": "cars"}), "INVALID_ARGUMENT", "precision is 0"),
        (
            "Geo/CountCells",
            json!({"key": "cars", "precision": 2, "start": "a0"}),
            "INVALID_ARGUMENT",
            "start",
        ),
    ] {
        let status = server.refused(method, request, reason).await;
        assert!(status.message().contains(words), "{status}");
    }
    let get = json!({"key": "cars", "names": ["a", "b"], "with_attributes": true});
    server
        .check("Geo/Get", get, json!({"locations": [{"attributes": many(0..64)}, {"score": null}]}))
        .await;
}

#[tokio::test]
async fn a_heat_map_comes_in_pages_that_add_up() {
    let server = Embedded::start().await;
    let member = |n: u32| json!({"name": n.to_string(), "position": at(f64::from(n / 2) * 200.0)});
    let members = Vec::from_iter((0..30_000).map(member));
    server.call("Geo/Add", json!({"key": "cars", "members": members})).await;
    let mut request = json!({"key": "cars", "precision": 7});
    let mut cells = Vec::new();
    let mut pages = 0;
    while request["start"].is_string() || pages == 0 {
        let reply = server.call("Geo/CountCells", request.clone()).await;
        cells.extend(reply["cells"].as_array().unwrap().iter().cloned());
        request["start"] = reply["next_start"].clone();
        pages += 1;
    }
    assert_eq!((pages, cells.len()), (2, 15_000));
    assert!(cells.iter().all(|cell| cell["count"] == "2"));
    assert!(cells.is_sorted_by(|a, b| a["geohash"].as_str() < b["geohash"].as_str()));

    let jutland = json!({"name": "a", "position": {"longitude": 10.40744, "latitude": 57.64911}});
    server.call("Geo/Add", json!({"key": "one", "members": [jutland]})).await;
    let cell =
        json!({"geohash": "u4pru", "center": {"longitude": 10.393_066, "latitude": 57.634_277}});
    server
        .check("Geo/CountCells", json!({"key": "one", "precision": 5}), json!({"cells": [cell]}))
        .await;
}

#[tokio::test]
async fn a_late_ping_does_not_bring_back_even_the_last_member() {
    let server = Embedded::start().await;
    let seen = |ms| json!({"observed_time": timestamp(ms)});
    let stale = json!({"added": "0", "changed": "0", "stale": "1"});
    place(&server, "a", 0.0, seen(2000)).await;
    server.call("Key/Expire", json!({"key": "cars", "ttl": "1s"})).await;
    server.call("Geo/Remove", json!({"key": "cars", "names": ["a"]})).await;
    server.advance_ms(14 * 60_000);
    let server = server.restart().await;
    assert_eq!(place(&server, "a", 1.0, seen(2000)).await, stale);
    server.check("Key/Exists", json!({"keys": ["cars"]}), json!({"count": "0"})).await;
    server.check("Key/Count", json!({}), json!({"count": "0", "expiring": "0"})).await;
    server.check("Key/Scan", json!({}), json!({"keys": null})).await;

    place(&server, "b", 0.0, json!({})).await;
    server.check("Key/Ttl", json!({"key": "cars"}), json!({"exists": true, "ttl": null})).await;
    assert_eq!(place(&server, "a", 1.0, seen(1000)).await, stale);
    server.call("Geo/Remove", json!({"key": "cars", "names": ["b"]})).await;

    server.advance_ms(2 * 60_000);
    server.call("Key/Delete", json!({"keys": ["another"]})).await;
    server.check("Admin/Status", json!({}), json!({"data_bytes": "0"})).await;
    assert_eq!(place(&server, "a", 1.0, seen(1000)).await["added"], "1");
}

#[tokio::test]
async fn shrinking_a_fence_reports_only_those_left_outside() {
    let server = Embedded::start().await;
    place(&server, "inner", 10.0, json!({})).await;
    place(&server, "outer", 90.0, json!({})).await;
    server.call("Geo/SetFences", fence(100.0, json!({}))).await;
    assert_eq!(events(&server).await, ["enter inner present", "enter outer present"]);
    server.call("Geo/SetFences", fence(50.0, json!({}))).await;
    assert_eq!(events(&server).await, ["exit outer fence"]);
}

#[tokio::test]
async fn a_car_that_jitters_on_a_border_makes_one_event_and_then_dwells() {
    let mut server = Embedded::start().await;
    server.call("Geo/SetFences", fence(100.0, json!({"margin": 10, "dwell": "60s"}))).await;
    for ping in 0..21 {
        place(&server, "car", if ping % 2 == 0 { 103.0 } else { 97.0 }, json!({})).await;
    }
    server = server.restart().await;
    server.advance_ms(59_999);
    assert_eq!(events(&server).await, ["enter car move"]);

    // No write is needed.
    let mut frames = server.subscribe("Stream/Read", json!({"streams": [{"key": "events"}]})).await;
    server.advance_ms(1);
    assert_eq!(frames.entries(1).await[0]["fields"][0]["text"], "dwell");
    place(&server, "car", 112.0, json!({})).await;
    assert_eq!(events(&server).await, ["dwell car time", "exit car move"]);
}

#[tokio::test]
async fn neither_stays_nor_tombstones_take_memory_past_the_limit() {
    let server = Standalone::start(&["--max-memory", "4MiB"]);
    let client = server.client().await;
    let data_bytes = async || -> u64 {
        client.call("Admin/Status", json!({})).await["data_bytes"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    };
    let cars = |meters| {
        let car = |n: u32| json!({"name": n.to_string(), "position": at(meters), "observed_time": timestamp(1)});
        json!({"key": "cars", "members": Vec::from_iter((0..1000).map(car))})
    };
    let fences = |fence: Value| {
        let named = |n: u32| {
            let mut fence = self::fence(100.0, fence.clone())["fences"][0].take();
            fence["name"] = json!(format!("{n:1000}"));
            fence
        };
        json!({"key": "cars", "fences": Vec::from_iter((0..6).map(named))})
    };
    client.call("Geo/Add", cars(0.0)).await;
    client.refused("Geo/SetFences", fences(json!({"dwell": "60s"})), "OOM").await;
    client.call("Geo/SetFences", fences(json!({"margin": 10}))).await;
    client.refused("Geo/Add", cars(105.0), "OOM").await;

    let names = |numbers: std::ops::Range<u32>| Vec::from_iter(numbers.map(|it| it.to_string()));
    client.call("Key/Delete", json!({"keys": ["cars"]})).await;
    client.call("Geo/Add", cars(0.0)).await;
    let with_members = data_bytes().await;
    client.call("Geo/Remove", json!({"key": "cars", "names": names(0..1000)})).await;
    assert!(data_bytes().await < with_members);

    let unknown = |key: u32| json!({"key": key.to_string(), "names": names(0..30_000), "observed_time": timestamp(1)});
    for key in 0..3 {
        client.call("Geo/Remove", unknown(key)).await;
    }
    client.refused("Geo/Remove", unknown(3), "OOM").await;
}

#[test]
fn records_of_the_first_version_keep_their_meaning() {
    let engine = Bare { version: Version::FIRST, ..Bare::new(1) };
    let car = json!({"name": "a", "position": at(10.0), "observed_time": timestamp(START_MS)});
    let add = || engine.call::<GeoServiceAddRequest>(json!({"key": "cars", "members": [car]}));
    add().unwrap();
    for radius in [100.0, 50.0, 5.0] {
        engine.call::<SetFencesRequest>(fence(radius, json!({}))).unwrap();
    }
    let events = engine.call::<RangeRequest>(json!({"key": "events"})).unwrap();
    assert_eq!(model::texts(&events, 0), ["enter", "enter"]);
    engine.call::<RemoveRequest>(json!({"key": "cars", "names": ["a"]})).unwrap();
    assert_eq!(add().unwrap().added, Some(1));
}
