//! A subscription to many streams logs and sends only those that an entry touches, and misses nothing.

use std::collections::{BTreeMap, BTreeSet};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::group::{dead_letters, no_backoff};
use crate::support::{Client, Embedded, Frames, Nodes, until};

async fn create(server: &Client, streams: usize, policy: Value) -> Vec<String> {
    let keys = Vec::from_iter((0..streams).map(|it| format!("s{it}")));
    let create = |key| {
        let group = json!({"key": key, "group": "g", "create_stream": true, "policy": policy});
        json!({"stream_create_group": group})
    };
    server
        .call("Batch/Execute", json!({"commands": Vec::from_iter(keys.iter().map(create))}))
        .await;
    keys
}

fn member(keys: &[String], consumer: &str) -> Value {
    json!({"keys": keys, "group": "g", "consumer": consumer, "only_moved_cursors": true})
}

async fn ack(server: &Client, key: &str, id: &str) {
    server.call("Stream/Ack", json!({"key": key, "group": "g", "ids": [id]})).await;
}

async fn logged_bytes(server: &Client) -> u64 {
    server.call("Admin/Status", json!({})).await["logged_bytes"].as_str().unwrap().parse().unwrap()
}

/// The key and the ID of each entry of the next frame.
async fn next_entries(frames: &mut Frames) -> Vec<(String, String)> {
    let frame = frames.next().await;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let of_batch = |it: Value| {
        list(&it["entries"]).into_iter().map(move |entry| (text(&it["key"]), text(&entry["id"])))
    };
    list(&frame["batches"]).into_iter().flat_map(of_batch).collect()
}

#[tokio::test]
async fn an_entry_costs_the_log_and_the_frame_only_its_own_stream() {
    let server = Embedded::start().await;
    let keys = create(&server, 500, json!(null)).await;
    let streams = Vec::from_iter(keys.iter().map(|key| json!({"key": key})));
    let mut whole = server.subscribe("Stream/Read", json!({"streams": streams})).await;
    let brief = json!({"streams": streams, "only_moved_cursors": true});
    let brief = server.open("Stream/Read", brief).await;
    let consumer = server.open("Stream/ReadGroup", member(&keys, "c")).await;
    let mut subscribers = [brief, consumer];
    for frames in &mut subscribers {
        assert_eq!(frames.next().await["cursors"].as_array().unwrap().len(), 500);
    }
    let mut before = 0;
    for (round, key) in keys[..100].iter().enumerate() {
        // Nothing is acknowledged, so the consumer holds entries of more and more streams.
        server.append(key, [1]).await;
        for frames in &mut subscribers {
            let frame = frames.next().await;
            assert_eq!(frame["batches"][0]["key"], **key);
            assert_eq!(frame["cursors"], json!([{"key": key, "after": "1-0"}]));
        }
        assert_eq!(whole.next().await["cursors"].as_array().unwrap().len(), 500);
        if round == 9 {
            before = logged_bytes(&server).await;
        }
    }
    let bytes_each = (logged_bytes(&server).await - before) / 90;
    assert!(bytes_each < 400, "{bytes_each}");
}

#[tokio::test]
async fn consumers_do_not_wake_each_others_streams_and_a_full_one_is_passed_over() {
    let server = Embedded::start().await;
    let keys = create(&server, 300, json!(null)).await;
    let mut request = member(&keys, "full");
    request["max_in_flight"] = json!(1);
    let mut full = server.subscribe("Stream/ReadGroup", request).await;
    server.append("s0", [1]).await;
    full.ids(1).await;
    let mut first = server.subscribe("Stream/ReadGroup", member(&keys, "first")).await;
    let mut second = server.subscribe("Stream/ReadGroup", member(&keys, "second")).await;

    let before = logged_bytes(&server).await;
    for id in 2..102 {
        server.append("s0", [id]).await;
        tokio::select! {
            _ = first.ids(1) => {}
            _ = second.ids(1) => {}
        }
    }
    let bytes_each = (logged_bytes(&server).await - before) / 100;
    // A second record for each entry would take over 250.
    assert!(bytes_each < 230, "{bytes_each}");
}

/// Consumers with small windows, at these nodes, take and settle entries that come at random.
async fn every_entry_is_settled_once(nodes: &[Client]) {
    let keys = create(&nodes[0], 40, json!({"backoff": no_backoff()})).await;
    let settled = std::cell::RefCell::new(BTreeSet::new());
    let consume = async |number: usize| {
        let node = &nodes[number % nodes.len()];
        let mut random = ChaCha8Rng::seed_from_u64(number as u64);
        let mut request = member(&keys, &number.to_string());
        request["max_in_flight"] = json!(1 + number);
        let mut frames = node.subscribe("Stream/ReadGroup", request).await;
        loop {
            for (key, id) in next_entries(&mut frames).await {
                if random.random_ratio(1, 5) {
                    node.call("Stream/Nack", json!({"key": key, "group": "g", "ids": [id]})).await;
                } else {
                    ack(node, &key, &id).await;
                    assert!(settled.borrow_mut().insert((key, id)));
                }
            }
        }
    };
    let produce = async {
        let mut random = ChaCha8Rng::seed_from_u64(9);
        let mut last_ids = BTreeMap::<_, usize>::new();
        for _ in 0..150 {
            let key = &keys[random.random_range(0..keys.len())];
            let last = last_ids.entry(key).or_default();
            let count = random.random_range(1..4);
            nodes[0].append(key, *last + 1..=*last + count).await;
            *last += count;
        }
        let total: usize = last_ids.values().sum();
        until("end of the work", async || {
            nodes[0].call("Key/Count", json!({})).await;
            settled.borrow().len() == total
        })
        .await;
    };
    tokio::select! {
        _ = futures_util::future::join_all((0..3).map(consume)) => unreachable!(),
        () = produce => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_entry_is_missed_among_streams_that_go_quiet_and_wake() {
    let server = Embedded::start().await;
    every_entry_is_settled_once(std::slice::from_ref(&server)).await;
    let nodes = Nodes::three(&[]).await;
    nodes.settle().await;
    every_entry_is_settled_once(&[1, 2, 3].map(|id| nodes.at(id))).await;
}

#[tokio::test]
async fn a_quiet_stream_still_has_its_claims_its_keepalive_and_its_end() {
    let server = Embedded::start().await;
    let keys = create(&server, 3, json!(null)).await;
    let policy = json!({"key": "s2", "group": "g", "policy": {"idle_consumer_timeout": "10s"}});
    server.call("Stream/SetGroupPolicy", policy).await;
    server.append("s1", [1]).await;
    let other = json!({"streams": [{"key": "s1"}], "group": "g", "consumer": "gone"});
    server.call("Stream/FetchGroup", other).await;
    let mut request = member(&keys, "c");
    request["claim_idle"] = json!("30s");
    let mut frames = server.subscribe("Stream/ReadGroup", request).await;

    let consumers =
        async || server.call("Stream/ListConsumers", json!({"key": "s2", "group": "g"})).await;
    for id in 1..=4 {
        server.append("s0", [id]).await;
        assert_eq!(frames.ids(1).await, [format!("{id}-0")]);
        ack(&server, "s0", &format!("{id}-0")).await;
        server.advance_ms(6000);
        until("keepalive", async || consumers().await["consumers"][0]["idle"] == "0s").await;
    }
    server.advance_ms(6000);
    assert_eq!(next_entries(&mut frames).await, [("s1".into(), "1-0".into())]);
    server.call("Key/Delete", json!({"keys": ["s2"]})).await;
    assert_eq!(frames.end().await, "NotFound NOGROUP");
}

#[tokio::test]
async fn entries_held_in_quiet_streams_are_company_for_a_new_one() {
    let server = Embedded::start().await;
    let keys = create(&server, 4, json!({"max_deliveries": 1, "dead_letter_key": "dead"})).await;
    let mut frames = server.subscribe("Stream/ReadGroup", member(&keys, "c")).await;
    for key in &keys {
        server.append(key, [1]).await;
        frames.ids(1).await;
    }
    // Two crashes make suspects of all four. Had one seemed to be alone, it would be blamed.
    for _ in 0..2 {
        drop(frames);
        server.until_subscriptions(0).await;
        frames = server.subscribe("Stream/ReadGroup", member(&keys, "c")).await;
    }
    for _ in &keys {
        let [(key, id)] = &next_entries(&mut frames).await[..] else { panic!("it had company") };
        ack(&server, key, id).await;
    }
    assert_eq!(dead_letters(&server).await, []);
}
