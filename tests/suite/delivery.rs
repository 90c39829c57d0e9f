//! Blocking XREADGROUP.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Client, Embedded, Frames, assert_matches};

async fn with_group(keys: &[&str]) -> Embedded {
    let server = Embedded::start().await;
    for key in keys {
        server
            .call("Stream/CreateGroup", json!({"key": key, "group": "g", "create_stream": true}))
            .await;
    }
    server
}

async fn consume(server: &Client, consumer: &str, mut options: Value) -> Frames {
    options["group"] = "g".into();
    options["consumer"] = consumer.into();
    options.as_object_mut().unwrap().entry("keys").or_insert(json!(["s"]));
    server.subscribe("Stream/ReadGroup", options).await
}

async fn ack(server: &Client, ids: &[String]) {
    let expected = json!({"acknowledged": ids.len().to_string()});
    server.check("Stream/Ack", json!({"key": "s", "group": "g", "ids": ids}), expected).await;
}

async fn assert_pending(server: &Client, count: usize) {
    server
        .check(
            "Stream/PendingSummary",
            json!({"key": "s", "group": "g"}),
            json!({"pending": count.to_string()}),
        )
        .await;
}

#[tokio::test]
async fn consumers_share_an_append_evenly_within_its_own_record() {
    let server = with_group(&["s"]).await;
    let mut consumers = Vec::new();
    for name in ["a", "b", "c"] {
        consumers.push(consume(&server, name, json!({})).await);
    }
    server.append("s", 1..=30).await;
    let mut ids = BTreeSet::new();
    for consumer in &mut consumers {
        ids.extend(consumer.ids(10).await);
    }
    assert_eq!(ids.len(), 30);
    // The group, each consumer's first look, and the append with its deliveries.
    server.check("Admin/Status", json!({}), json!({"applied_index": "5"})).await;

    for id in 31..=36 {
        server.append("s", [id]).await;
        assert_eq!(consumers[(id - 31) % 3].ids(1).await, [format!("{id}-0")]);
    }
}

#[tokio::test]
async fn a_consumer_holds_no_more_than_its_limit() {
    let server = with_group(&["s"]).await;
    server.append("s", 1..=1000).await;
    let mut frames = consume(&server, "c", json!({})).await;
    let first = frames.ids(100).await;
    server.append("s", [1001]).await;
    assert_pending(&server, 100).await;

    ack(&Client::connect(server.grpc).await, &first[..3]).await;
    assert_eq!(frames.ids(3).await, ["101-0", "102-0", "103-0"]);
    assert_pending(&server, 100).await;
}

#[tokio::test]
async fn a_consumer_is_bounded_by_bytes_too() {
    let server = with_group(&["s"]).await;
    let entries = vec![json!({"fields": [{"text": "v".repeat(1000)}]}); 10];
    server.call("Stream/Add", json!({"key": "s", "entries": entries})).await;
    let mut frames = consume(&server, "c", json!({"max_in_flight_bytes": 2500})).await;
    let held = frames.ids(3).await;
    ack(&server, &held[..1]).await;
    frames.ids(1).await;
    assert_pending(&server, 3).await;
}

#[tokio::test]
async fn a_consumer_that_returns_gets_its_own_entries_first() {
    let server = with_group(&["s"]).await;
    server.append("s", 1..=5).await;
    let held = consume(&server, "c", json!({})).await.ids(5).await;
    server.until_subscriptions(0).await;
    server.append("s", [6]).await;
    assert_pending(&server, 5).await;
    ack(&server, &held[..1]).await;
    server.call("Stream/Delete", json!({"key": "s", "ids": ["3"]})).await;

    let server = server.restart().await;
    let mut frames = consume(&server, "c", json!({"max_in_flight": 3})).await;
    let again = |id: &str| json!({"id": id, "deliveries": "2"});
    let expected =
        json!([again("2-0"), {"id": "3-0", "deleted": true}, again("4-0"), again("5-0")]);
    assert_matches(&frames.entries(4).await.into(), &expected);
    ack(&server, &held[1..]).await;
    assert_matches(&frames.entries(1).await[0], &json!({"id": "6-0", "deliveries": "1"}));
}

#[tokio::test]
async fn a_limit_takes_no_more_than_it_returns() {
    let server = with_group(&["s", "t"]).await;
    server.append("s", 1..=3).await;
    server.append("t", 1..=9).await;
    let mut frames = consume(&server, "c", json!({"keys": ["s", "t"], "limit": 5})).await;
    frames.ids(5).await;
    assert_eq!(frames.end().await, "");
    server
        .check(
            "Stream/ListGroups",
            json!({"key": "t"}),
            json!({"groups": [{"pending": "2", "lag": "7"}]}),
        )
        .await;
    assert_eq!(consume(&server, "idle", json!({"idle_timeout": "0.01s"})).await.end().await, "");
}

#[tokio::test]
async fn no_ack_leaves_nothing_pending() {
    let server = with_group(&["s"]).await;
    server.append("s", 1..=250).await;
    consume(&server, "c", json!({"no_ack": true})).await.ids(250).await;
    assert_pending(&server, 0).await;
}

#[tokio::test]
async fn a_claiming_reader_wakes_when_an_entry_turns_idle_or_is_nacked() {
    let server = with_group(&["s"]).await;
    let mut claimer = consume(&server, "claimer", json!({"claim_idle": "30s"})).await;
    let take = json!({"streams": [{"key": "s"}], "group": "g", "consumer": "slow"});
    let entries = ["1", "2"].map(|id| json!({"id": id, "fields": [{"text": ""}]}));
    let commands =
        json!([{"stream_add": {"key": "s", "entries": entries}}, {"stream_fetch_group": take}]);
    server.call("Batch/Execute", json!({"commands": commands})).await;

    server.call("Stream/Nack", json!({"key": "s", "group": "g", "ids": ["2"]})).await;
    ack(&server, &claimer.ids(1).await).await;
    server.advance_ms(30_000);
    assert_matches(
        &claimer.entries(1).await[0],
        &json!({"id": "1-0", "deliveries": "2", "idle": "30s"}),
    );
}

#[tokio::test]
async fn losing_the_stream_or_the_group_ends_the_read() {
    for (method, request) in [
        ("Stream/DeleteGroup", json!({"key": "s", "group": "g"})),
        ("Key/Delete", json!({"keys": ["s"]})),
        ("Key/Rename", json!({"key": "s", "destination": "t"})),
        ("Key/Flush", json!({})),
        ("Key/Expire", json!({"key": "s", "ttl": "1s"})),
    ] {
        let server = with_group(&["s"]).await;
        server.append("s", [1]).await;
        let mut full = consume(&server, "full", json!({"max_in_flight": 1})).await;
        full.ids(1).await;
        let waiting = consume(&server, "waiting", json!({})).await;
        server.call(method, request).await;
        server.advance_ms(1000);
        assert_eq!([full.end().await, waiting.end().await], ["NotFound NOGROUP"; 2], "{method}");
        server.refused("Stream/ReadGroup", json!({"keys": ["s"], "group": "g"}), "NOGROUP").await;
    }
}

#[tokio::test]
async fn a_one_reply_read_that_gave_up_is_assigned_nothing() {
    let server = with_group(&["s"]).await;
    let fetch = |block: &str| json!({"streams": [{"key": "s"}], "group": "g", "block": block});
    server.check("Stream/FetchGroup", fetch("0.01s"), json!({"batches": null})).await;
    tokio::select! {
        reply = server.call("Stream/FetchGroup", fetch("0s")) => panic!("{reply}"),
        () = server.until_subscriptions(1) => {}
    }
    server.until_subscriptions(0).await;
    server.append("s", [1]).await;
    assert_pending(&server, 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_consumers_get_each_entry_once() {
    let server = with_group(&["s"]).await;
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    for limit in 1..=6 {
        let mut frames =
            consume(&server, &limit.to_string(), json!({"max_in_flight": limit})).await;
        let client = Client::clone(&server);
        let sender = sender.clone();
        tokio::spawn(async move {
            while let Ok(Some(frame)) = frames.try_next().await {
                let entries = frame["batches"][0]["entries"].as_array().into_iter().flatten();
                for id in entries.map(|entry| entry["id"].as_str().unwrap().to_owned()) {
                    ack(&client, std::slice::from_ref(&id)).await;
                    sender.send(id).unwrap();
                }
            }
        });
    }
    for start in (1..=1500).step_by(5) {
        server.append("s", start..start + 5).await;
    }
    let mut ids = BTreeSet::new();
    while ids.len() < 1500 {
        assert!(ids.insert(crate::support::soon("entry", received.recv()).await.unwrap()));
    }
    assert_pending(&server, 0).await;
}
