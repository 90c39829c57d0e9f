//! What removing and combining members does to the things that Redis lacks.

use serde_json::{Value, json};

use super::error;
use crate::support::{Client, Resp, Standalone};

/// Three vehicles with a class and an expiry, all inside a fence.
async fn fleet(server: &Standalone) -> (Client, Resp) {
    let client = server.client().await;
    let center = json!({"longitude": 10, "latitude": 20});
    let members = ["bus", "tram", "van"].map(
        |name| json!({"name": name, "position": center, "attributes": {"class": name}, "ttl": "900s"}),
    );
    client.call("Geo/Add", json!({"key": "fleet", "members": members, "ttl": "900s"})).await;
    let fence =
        json!({"name": "depot", "stream_key": "events", "circle": {"center": center, "radius": 9}});
    client.call("Geo/SetFences", json!({"key": "fleet", "fences": [fence]})).await;
    (client, server.resp())
}

/// Such as "exit van removal".
fn events(resp: &mut Resp) -> Vec<String> {
    let describe = |entry: &Value| [1, 7, 13].map(|at| entry[1][at].as_str().unwrap()).join(" ");
    resp.ask("XRANGE events - +").as_array().unwrap().iter().map(describe).collect()
}

#[tokio::test]
async fn a_sweep_keeps_fences_attributes_and_times_across_a_kill() {
    let server = Standalone::start(&[]);
    let (_, mut resp) = fleet(&server).await;
    let sweep = "ZADD seen 100 van 200 bus 200 tram\nZREMRANGEBYSCORE seen -inf 150\n\
                 ZINTERSTORE fleet 2 fleet seen WEIGHTS 1 0\nTTL fleet";
    assert_eq!(resp.pipeline(sweep), [3, 1, 2, -1]);

    let server = server.restart();
    let mut resp = server.resp();
    let get = json!({"key": "fleet", "names": ["bus"], "with_attributes": true});
    let bus = &server.client().await.call("Geo/Get", get).await["locations"][0];
    assert!(bus["attributes"]["class"] == "bus" && bus["expire_time"].is_string());
    let script = "GEOADD new 10 20 cab\nZUNIONSTORE fleet 2 fleet new\nZREMRANGEBYRANK fleet 0 0";
    assert_eq!(resp.pipeline(script), [1, 3, 1]);
    assert_eq!(events(&mut resp), ["exit van removal", "enter cab move", "exit bus removal"]);
}

#[tokio::test]
async fn one_whose_events_cannot_be_published_changes_nothing() {
    let server = Standalone::start(&[]);
    let (_, mut resp) = fleet(&server).await;
    resp.ask("SET events taken");
    for sweep in ["ZREMRANGEBYSCORE fleet -inf +inf", "ZINTERSTORE fleet 2 fleet none"] {
        assert!(error(&resp.ask(sweep)).starts_with("WRONGTYPE"));
        assert_eq!(resp.ask("ZCARD fleet"), 3);
        assert!(resp.ask("TTL fleet").as_i64() > Some(0));
    }
}

#[test]
fn a_copy_must_fit_in_memory_and_a_sweep_needs_none() {
    let server = Standalone::start(&["--max-memory", "1MiB"]);
    let mut resp = server.resp();
    let members = String::from_iter((0..14_000).map(|n| format!(" {n} m{n}")));
    resp.pipeline(&format!("ZADD stale 0 m7\nZADD all{members}"));
    for copy in ["ZUNIONSTORE copy 1 all", "ZINTERSTORE copy 2 all all"] {
        assert!(error(&resp.ask(copy)).starts_with("OOM"));
    }
    assert_eq!(resp.pipeline("EXISTS copy\nZDIFFSTORE all 2 all stale"), [0, 13_999]);
}

#[tokio::test]
async fn an_option_that_would_be_ignored_is_refused() {
    let server = Standalone::start(&[]);
    let client = server.client().await;
    let range = json!({"ranks": {}});
    let difference = |more: Value| {
        let mut request = json!({"operation": "SET_OPERATION_DIFFERENCE", "sources": [{}]});
        request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        request
    };
    for (method, request, message) in [
        ("Geo/Remove", json!({"range": range, "names": ["a"]}), "range cannot go with names"),
        ("Geo/Remove", json!({"range": {}}), "range.ranks, scores or names is required"),
        ("Geo/Rank", json!({}), "range or name is required"),
        ("Geo/Rank", json!({"range": {"scores": {"min": "NaN"}}}), "range.scores.min is NaN"),
        ("Geo/Combine", json!({"sources": [{}]}), "operation is required"),
        ("Geo/Combine", difference(json!({"aggregate": 2})), "aggregate cannot go"),
        ("Geo/Combine", difference(json!({"sources": [{"weight": 1}]})), "sources[0].weight"),
        ("Geo/Combine", difference(json!({"sources": vec![json!({}); 1025]})), "limit of 1024"),
        ("Bitmap/Increment", json!({}), "integer or real is required"),
        ("Bitmap/Increment", json!({"real": "NaN"}), "real is NaN"),
    ] {
        let status = client.try_call(method, request).await.unwrap_err();
        assert!(status.message().contains(message), "{status}");
    }
}

#[test]
fn members_at_one_distance_come_in_the_order_of_their_bytes() {
    let server = Standalone::start(&[]);
    let script = r#"GEOADD g 1 1 "\xff" 1 1 "😀" 1 1 "é" 1 1 "\x80"
GEOSEARCH g FROMLONLAT 0 0 BYRADIUS 500 km ASC
GEOSEARCH g FROMLONLAT 0 0 BYRADIUS 500 km ASC COUNT 4 ANY"#;
    let expected = json!([{"base64": "gA=="}, "é", "😀", {"base64": "/w=="}]);
    assert_eq!(server.cli_json(script)[1..], [expected.clone(), expected]);
}
