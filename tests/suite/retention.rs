//! What a stream keeps, what it refuses, and entries that are conditional or delayed.

use serde_json::{Value, json};

use crate::support::{Client, Embedded, START_MS, until};

async fn stream_with(retention: Value) -> Embedded {
    let server = Embedded::start().await;
    server
        .call(
            "Stream/Configure",
            json!({"key": "s", "create_stream": true, "retention": retention}),
        )
        .await;
    server
}

/// The milliseconds of the stream's IDs.
async fn kept(server: &Client) -> Vec<u64> {
    let reply = server.call("Stream/Range", json!({"key": "s"})).await;
    let ms =
        |entry: &Value| entry["id"].as_str().unwrap().split('-').next().unwrap().parse().unwrap();
    reply["entries"].as_array().into_iter().flatten().map(ms).collect()
}

fn add(text: &str, options: Value) -> Value {
    let mut request = options;
    request["key"] = json!("s");
    request["entries"] = json!([{"fields": [{"name": "n", "text": text}]}]);
    request
}

async fn read_and_ack(server: &Client, group: &str, ids: &[&str]) {
    server.call("Stream/FetchGroup", json!({"streams": [{"key": "s"}], "group": group})).await;
    server.call("Stream/Ack", json!({"key": "s", "group": group, "ids": ids})).await;
}

#[tokio::test]
async fn length_and_bytes_keep_the_newest() {
    let server = stream_with(json!({"max_length": 1500})).await.restart().await;
    server.append("s", 1000..4000).await;
    assert_eq!(kept(&server).await, Vec::from_iter(2500..4000));
    // Each of these entries has 12 bytes.
    let retention = json!({"max_bytes": "47"});
    server.call("Stream/Configure", json!({"key": "s", "retention": retention})).await;
    server
        .check(
            "Stream/Info",
            json!({"key": "s"}),
            json!({"length": "3", "bytes": "36", "retention": retention}),
        )
        .await;
    server.call("Stream/Configure", json!({"key": "s", "retention": {}})).await;
    server.append("s", [4000]).await;
    assert_eq!(kept(&server).await, [3997, 3998, 3999, 4000]);
}

#[tokio::test]
async fn old_entries_go_with_no_write_to_prompt_it() {
    let server = stream_with(json!({"max_age": "60s"})).await;
    server.append("s", [START_MS]).await;
    server.advance_ms(1000);
    server.append("s", [START_MS + 1000]).await;
    let server = server.restart().await;
    server.advance_ms(59_000);
    until("trim", async || kept(&server).await == [START_MS + 1000]).await;
}

#[tokio::test]
async fn only_what_every_group_has_acknowledged_goes() {
    let server = stream_with(json!({"max_length": 0, "only_acknowledged": true})).await;
    server.append("s", 1..=4).await;
    for group in ["a", "b"] {
        server.call("Stream/CreateGroup", json!({"key": "s", "group": group, "start": "0"})).await;
    }
    read_and_ack(&server, "a", &["1", "2", "3", "4"]).await;
    assert_eq!(kept(&server).await, [1, 2, 3, 4]);
    read_and_ack(&server, "b", &["1", "2", "4"]).await;
    assert_eq!(kept(&server).await, [3, 4]);
    read_and_ack(&server, "b", &["3"]).await;
    assert!(kept(&server).await.is_empty());
}

#[tokio::test]
async fn a_full_stream_refuses_until_acknowledgements_make_room() {
    let server =
        stream_with(json!({"max_length": 3, "only_acknowledged": true, "refuse_when_full": true}))
            .await;
    server.call("Stream/CreateGroup", json!({"key": "s", "group": "g"})).await;
    server.append("s", [1]).await;
    let repeatable = add("x", json!({"deduplication": {"producer": "p"}}));
    let first = server.call("Stream/Add", repeatable.clone()).await;
    server.call("Stream/Add", add("later", json!({"delay": "5s"}))).await;
    server.refused("Stream/Add", add("y", json!({})), "STREAM_FULL").await;
    assert_eq!(server.call("Stream/Add", repeatable).await, first);
    read_and_ack(&server, "g", &["1"]).await;
    server.call("Stream/Add", add("y", json!({}))).await;
    server.refused("Stream/Add", add("z", json!({})), "STREAM_FULL").await;

    server
        .call(
            "Stream/Configure",
            json!({"key": "s", "retention": {"max_length": 1, "refuse_when_full": true}}),
        )
        .await;
    server.advance_ms(5000);
    // The delayed entry was promised its room, so it is stored although the limit has fallen.
    until("release", async || kept(&server).await == [1, START_MS, START_MS, START_MS + 5000])
        .await;
    let idle = json!({"key": "s", "retention": {"only_acknowledged": true}});
    server.refused("Stream/Configure", idle, "INVALID_ARGUMENT").await;
}

#[tokio::test]
async fn of_two_appends_after_one_id_only_one_is_made() {
    let server = Embedded::start().await;
    let first = server.call("Stream/Add", add("a", json!({"expected_last_id": "0-0"}))).await;
    let after_first = add("b", json!({"expected_last_id": first["ids"][0]}));
    server.call("Stream/Add", after_first.clone()).await;
    server.refused("Stream/Add", after_first, "LAST_ID_MISMATCH").await;
    assert_eq!(kept(&server).await.len(), 2);
}

#[tokio::test]
async fn a_delayed_entry_gets_its_id_when_it_is_due() {
    let server = Embedded::start().await;
    for (text, delay) in [("third", "9s"), ("first", "5s"), ("second", "5s")] {
        server.check("Stream/Add", add(text, json!({"delay": delay})), json!({"ids": null})).await;
    }
    server.call("Key/Copy", json!({"key": "s", "destination": "copy"})).await;
    let server = server.restart().await;
    server.append("s", [START_MS + 7000]).await;
    server
        .check("Stream/Info", json!({"key": "copy"}), json!({"length": "0", "delayed": "3"}))
        .await;

    let mut frames = server.subscribe("Stream/Read", json!({"streams": [{"key": "s"}]})).await;
    server.advance_ms(5000);
    let due = frames.entries(2).await;
    assert_eq!([0, 1].map(|at| &due[at]["fields"][0]["text"]), ["first", "second"]);
    assert_eq!(due[1]["id"], format!("{}-2", START_MS + 7000));
    let server = server.restart().await;
    server.advance_ms(4000);
    until("release", async || kept(&server).await.ends_with(&[START_MS + 9000])).await;
    server.check("Stream/Info", json!({"key": "s"}), json!({"length": "4", "delayed": "0"})).await;
}

#[tokio::test]
async fn a_producers_ids_are_forgotten_in_time() {
    let server = Embedded::start().await;
    let request = add("a", json!({"deduplication": {"producer": "p", "ids": ["1"]}}));
    let first = server.call("Stream/Add", request.clone()).await;
    server.advance_ms(99_999);
    assert_eq!(server.call("Stream/Add", request.clone()).await, first);
    server.advance_ms(1);
    let tracked = async || {
        server.call("Stream/Info", json!({"key": "s"})).await["deduplication"]["tracked_ids"]
            .clone()
    };
    until("expiry", async || tracked().await == "0").await;
    assert_ne!(server.call("Stream/Add", request).await, first);
}
