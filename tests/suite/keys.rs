//! Keys of every family: expiry, renaming, copying and scanning.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::{Client, Embedded, until};

const KEYS: [&str; 4] = ["bitmap", "sketch", "geo", "stream"];

async fn create_one_of_each(server: &Client, ttl: Option<&str>) {
    let member = json!({"name": "a", "position": {"longitude": 1, "latitude": 2}});
    server.call("Bitmap/SetBit", json!({"key": "bitmap", "value": true, "ttl": ttl})).await;
    server.call("HyperLogLog/Add", json!({"key": "sketch", "elements": ["a"], "ttl": ttl})).await;
    server.call("Geo/Add", json!({"key": "geo", "members": [member], "ttl": ttl})).await;
    server
        .call(
            "Stream/Add",
            json!({"key": "stream", "entries": [{"fields": [{"text": ""}]}], "ttl": ttl}),
        )
        .await;
}

#[tokio::test]
async fn every_family_expires_on_time_across_a_restart() {
    let server = Embedded::start().await;
    create_one_of_each(&server, Some("10s")).await;
    server.advance_ms(9_999);
    let server = server.restart().await;
    for key in KEYS {
        server.check("Key/Ttl", json!({"key": key}), json!({"ttl": "0.001s"})).await;
    }
    server.advance_ms(1);
    server.check("Key/Exists", json!({"keys": KEYS}), json!({"count": "0"})).await;

    // The reader saw them gone, so a clock that steps back must not bring them back.
    server.advance_ms(-5_000);
    server.restart().await.check("Key/Count", json!({}), json!({"count": "0"})).await;
}

#[tokio::test]
async fn expired_keys_free_their_memory_unasked() {
    let server = Embedded::start().await;
    create_one_of_each(&server, Some("10s")).await;
    let data_bytes = async || server.call("Admin/Status", json!({})).await["data_bytes"].clone();
    assert_ne!(data_bytes().await, "0");
    server.advance_ms(10_000);
    until("sweep", async || data_bytes().await == "0").await;
}

#[tokio::test]
async fn conditions_decide_whether_an_expiry_changes() {
    let server = Embedded::start().await;
    create_one_of_each(&server, None).await;
    for (ttl, only_if, only_when, changed) in [
        ("50s", "PRESENT", "UNSPECIFIED", false),
        ("50s", "UNSPECIFIED", "GREATER", false),
        ("50s", "ABSENT", "UNSPECIFIED", true),
        ("60s", "ABSENT", "UNSPECIFIED", false),
        ("60s", "PRESENT", "LESS", false),
        ("40s", "PRESENT", "LESS", true),
    ] {
        let only_if = format!("PRESENCE_{only_if}");
        let only_when = format!("COMPARISON_{only_when}");
        let request = json!({"key": "geo", "ttl": ttl, "only_if": only_if, "only_when": only_when});
        server.check("Key/Expire", request, json!({"changed": changed})).await;
    }
    server.check("Key/Ttl", json!({"key": "geo"}), json!({"ttl": "40s"})).await;
    server.check("Key/Persist", json!({"key": "geo"}), json!({"changed": true})).await;
    server.advance_ms(100_000);
    server.check("Key/Ttl", json!({"key": "geo"}), json!({"exists": true, "ttl": null})).await;
}

#[tokio::test]
async fn a_copy_outlives_its_source() {
    let server = Embedded::start().await;
    server.append("a", 1..=3000).await;
    server.call("Stream/CreateGroup", json!({"key": "a", "group": "g", "start": "0"})).await;
    server
        .call("Stream/FetchGroup", json!({"streams": [{"key": "a"}], "group": "g", "limit": 5}))
        .await;
    let server = server.restart().await;
    server
        .check("Key/Copy", json!({"key": "a", "destination": "b"}), json!({"copied": true}))
        .await;
    server.call("Key/Delete", json!({"keys": ["a"]})).await;
    server.call("Key/Rename", json!({"key": "b", "destination": "c"})).await;
    let server = server.restart().await.restart().await;

    let last = json!({"id": "3000-0", "fields": [{"name": "id", "text": "3000"}]});
    server
        .check("Stream/Info", json!({"key": "c"}), json!({"length": "3000", "last_entry": last}))
        .await;
    server
        .check("Stream/PendingSummary", json!({"key": "c", "group": "g"}), json!({"pending": "5"}))
        .await;
    server.check("Key/Scan", json!({}), json!({"keys": ["c"]})).await;
}

#[tokio::test]
async fn a_scan_meets_each_key_once_across_restarts_with_other_shards() {
    let mut server = Embedded::start().await;
    create_one_of_each(&server, None).await;
    let expected: BTreeSet<String> = (0..200).map(|it| format!("user:{it}")).collect();
    let commands: Vec<_> =
        expected.iter().map(|key| json!({"bitmap_set_bit": {"key": key}})).collect();
    server.call("Batch/Execute", json!({"commands": commands})).await;

    let mut met = Vec::new();
    let mut cursor = json!(0);
    while !cursor.is_null() {
        let page = server
            .call("Key/Scan", json!({"cursor": cursor, "pattern": "user:*", "limit": 70}))
            .await;
        met.extend(
            page["keys"].as_array().unwrap().iter().map(|it| it.as_str().unwrap().to_owned()),
        );
        cursor = page["cursor"].clone();
        server.settings.shards = server.settings.shards.saturating_add(3);
        server = server.restart().await;
    }
    met.sort();
    assert_eq!(met, Vec::from_iter(expected));
    server.check("Key/Scan", json!({"type": "KEY_TYPE_GEO"}), json!({"keys": ["geo"]})).await;
    server.call("Key/Flush", json!({})).await;
    server.restart().await.check("Key/Count", json!({}), json!({"count": "0"})).await;
}

#[tokio::test]
async fn keys_of_every_family_are_described_at_once() {
    let server = crate::support::Standalone::start(&[]);
    let mut resp = server.resp();
    resp.pipeline(&format!(
        "SET text {} PXAT 4000000000000\nPFADD sketch a\nPFADD moved a\nSETBIT moved 40 0\n\
         SET fake HYLL\nZADD set 1 a 2 b\nXADD stream 1 a b",
        "x".repeat(5000)
    ));
    let client = server.client().await;
    client.call("Bitmap/AssignOffsets", json!({"key": "map", "ids": ["a", "b", "c"]})).await;
    let keys = ["text", "sketch", "moved", "fake", "set", "stream", "map", "none"];
    let described = client.call("Key/Describe", json!({ "keys": keys })).await;
    let column = |name: &str| json!(Vec::from_iter((0..8).map(|at| &described["keys"][at][name])));
    assert_eq!(column("length"), json!(["5000", "21", "21", "4", "2", "1", "3", null]));
    assert_eq!(column("hyperloglog"), json!([null, true, true, null, null, null, null, null]));
    assert_eq!(column("type")[6], "KEY_TYPE_ID_MAP");
    assert_eq!(column("expire_time")[0], "2096-10-02T07:06:40Z");
    assert!(column("entry_bytes")[5].is_string() && column("entry_bytes")[0].is_null());
    assert_eq!(described["keys"][7], json!({}));

    let usage = resp.ask("MEMORY USAGE text SAMPLES 0").as_u64().unwrap();
    assert!((5000..10_000).contains(&usage), "{usage}");
    assert_eq!(column("memory_bytes")[0], usage.to_string());
    assert_eq!(resp.ask("MEMORY USAGE none"), json!(null));
}
