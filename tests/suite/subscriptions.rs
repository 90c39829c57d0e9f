//! Blocking XREAD.

use serde_json::json;

use crate::support::{Client, Embedded, assert_matches};

#[tokio::test]
async fn a_reader_learns_where_it_starts_and_follows_many_streams() {
    let server = Embedded::start().await;
    server.append("a", [1, 2]).await;
    let mut frames = server
        .open("Stream/Read", json!({"streams": [{"key": "a", "after": "$"}, {"key": "b"}]}))
        .await;
    let cursors = |a: &str, b: &str| json!([{"key": "a", "after": a}, {"key": "b", "after": b}]);
    assert_eq!(frames.next().await, json!({"cursors": cursors("2-0", "0-0")}));

    server.append("b", [1]).await;
    let batches =
        json!([{"key": "b", "entries": [{"id": "1-0", "fields": [{"name": "id", "text": "1"}]}]}]);
    assert_eq!(frames.next().await, json!({"batches": batches, "cursors": cursors("2-0", "1-0")}));
    server.append("a", [3]).await;
    assert_eq!(frames.ids(1).await, ["3-0"]);
}

#[tokio::test]
async fn resuming_from_cursors_neither_skips_nor_repeats() {
    let server = Embedded::start().await;
    server.append("a", 1..=10).await;
    server.append("b", 11..=20).await;
    let mut cursors = json!([{"key": "a", "after": "0"}, {"key": "b", "after": "0"}]);
    let mut ids = Vec::new();
    for _ in 0..5 {
        let mut frames = server
            .subscribe("Stream/Read", json!({"streams": cursors, "limit": 4, "batch_size": 3}))
            .await;
        while let Some(frame) = frames.try_next().await.unwrap() {
            let batches = frame["batches"].as_array().unwrap().iter();
            ids.extend(
                batches
                    .flat_map(|it| it["entries"].as_array().unwrap())
                    .map(|it| it["id"].to_string()),
            );
            cursors = frame["cursors"].clone();
        }
    }
    ids.sort_by_key(|id| (id.len(), id.clone()));
    assert_eq!(ids, Vec::from_iter((1..=20).map(|id| format!("\"{id}-0\""))));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_append_falls_between_a_look_and_a_wait() {
    let server = Embedded::start().await;
    let mut frames = server.subscribe("Stream/Read", json!({"streams": [{"key": "s"}]})).await;
    for id in 1..=500 {
        let ((), ids) = tokio::join!(server.append("s", [id]), frames.ids(1));
        assert_eq!(ids, [format!("{id}-0")]);
    }
}

#[tokio::test]
async fn a_reader_that_a_trim_overtook_is_told_once() {
    let server = Embedded::start().await;
    server.append("s", 1..=5).await;
    server.call("Stream/Trim", json!({"key": "s", "trim": {"max_length": 0}})).await;
    let mut frames =
        server.subscribe("Stream/Read", json!({"streams": [{"key": "s", "after": "2"}]})).await;
    assert_matches(
        &frames.next().await,
        &json!({"batches": [{"trimmed_through": "5-0", "entries": null}]}),
    );
    server.append("s", [6]).await;
    assert_matches(
        &frames.next().await,
        &json!({"batches": [{"trimmed_through": null, "entries": [{"id": "6-0"}]}]}),
    );
}

#[tokio::test]
async fn a_stalled_reader_holds_a_cursor_and_not_the_entries() {
    let server = Embedded::start().await;
    let stalled = Client::connect(server.grpc).await;
    let mut frames = stalled.subscribe("Stream/Read", json!({"streams": [{"key": "s"}]})).await;
    let entries = vec![json!({"fields": [{"text": "v".repeat(500_000)}]}); 4];
    for _ in 0..15 {
        server.call("Stream/Add", json!({"key": "s", "entries": entries})).await;
    }
    server.call("Stream/Trim", json!({"key": "s", "trim": {"max_length": 0}})).await;

    // It gets what the transport had taken, and then hears that the rest is gone.
    let mut received = 0;
    while let Some(entries) = frames.next().await["batches"][0]["entries"].as_array() {
        received += entries.len();
        assert!(received < 30, "the server kept reading for a client that did not");
    }
}

#[tokio::test]
async fn a_one_reply_read_waits_for_an_append() {
    let server = Embedded::start().await;
    server.append("s", [1]).await;
    let fetch = json!({"streams": [{"key": "other"}, {"key": "s", "after": "0"}], "block": "0s", "limit": 1});
    server.call("Stream/Trim", json!({"key": "s", "trim": {"max_length": 0}})).await;
    let expected = json!({"batches": [{"key": "s", "entries": [{"id": "2-0"}]}]});
    tokio::join!(server.check("Stream/Fetch", fetch, expected), async {
        server.until_subscriptions(1).await;
        server.append("s", [2, 3]).await;
    });
}

#[tokio::test]
async fn a_subscription_ends_by_timeout_cancellation_or_shutdown() {
    let server = Embedded::start().await;
    let read = |timeout: Option<&str>| json!({"streams": [{"key": "s"}], "idle_timeout": timeout});
    assert_eq!(server.subscribe("Stream/Read", read(Some("0.01s"))).await.end().await, "");
    let cancelled = server.subscribe("Stream/Read", read(None)).await;
    server.until_subscriptions(1).await;
    drop(cancelled);
    server.until_subscriptions(0).await;
    let open = server.subscribe("Stream/Read", read(None)).await;
    assert_eq!(tokio::join!(open.end(), server.stop()).0, "Unavailable SHUTTING_DOWN");
}

#[tokio::test]
async fn idle_subscriptions_get_heartbeats_and_log_nothing() {
    let server = Embedded::start().await;
    server
        .call("Stream/CreateGroup", json!({"key": "s", "group": "g", "create_stream": true}))
        .await;
    let mut plain = server.subscribe("Stream/Read", json!({"streams": [{"key": "s"}]})).await;
    let mut group =
        server.subscribe("Stream/ReadGroup", json!({"keys": ["s"], "group": "g"})).await;
    let before = server.call("Admin/Status", json!({})).await;

    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(10)).await;
    tokio::time::resume();
    let heartbeat = json!({"cursors": [{"key": "s", "after": "0-0"}]});
    assert_eq!([plain.next().await, group.next().await], [heartbeat.clone(), heartbeat]);
    server
        .check("Admin/Status", json!({}), json!({"applied_index": before["applied_index"]}))
        .await;
    server.append("s", [1]).await;
    assert_eq!([plain.ids(1).await, group.ids(1).await], [["1-0"], ["1-0"]]);
}
