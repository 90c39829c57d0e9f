//! What a producer can ask for: a delay that it can take back, and deduplication that lasts.

use serde_json::{Value, json};

use crate::support::{Embedded, assert_matches};

fn entries(texts: &[&str]) -> Value {
    texts.iter().map(|text| json!({"fields": [{"text": text}]})).collect()
}

#[tokio::test]
async fn a_delayed_entry_is_listed_and_cancelled_by_its_handle() {
    let server = Embedded::start().await;
    let late = server
        .call("Stream/Add", json!({"key": "s", "delay": "20s", "entries": entries(&["c", "d"])}))
        .await;
    let soon = server
        .call("Stream/Add", json!({"key": "s", "delay": "10s", "entries": entries(&["a", "b"])}))
        .await;
    let page = server.call("Stream/ListDelayed", json!({"key": "s", "limit": 3})).await;
    let first = json!({"handle": soon["handles"][0], "due_time": soon["due_time"], "entry": {"fields": [{"text": "a"}]}});
    assert_matches(
        &page,
        &json!({"entries": [first, {}, {"handle": late["handles"][0]}], "next_handle": late["handles"][1]}),
    );

    let server = server.restart().await;
    let cancel = json!({"key": "s", "handles": [soon["handles"][0], late["handles"][1]]});
    assert_eq!(
        server.call("Stream/CancelDelayed", cancel.clone()).await,
        json!({"cancelled": "2"})
    );
    let server = server.restart().await;
    // A repeat of the call must not reach an entry that was added since.
    server
        .call("Stream/Add", json!({"key": "s", "delay": "20s", "entries": entries(&["e"])}))
        .await;
    let missing = json!({"cancelled": "0", "missing_handles": cancel["handles"]});
    assert_eq!(server.call("Stream/CancelDelayed", cancel).await, missing);
    server
        .refused(
            "Stream/CancelDelayed",
            json!({"key": "s", "handles": ["1-0"]}),
            "INVALID_ARGUMENT",
        )
        .await;

    server.advance_ms(20_000);
    let too_late = json!({"key": "s", "handles": [soon["handles"][1]]});
    server.check("Stream/CancelDelayed", too_late, json!({"cancelled": "0"})).await;
    server
        .check("Stream/Range", json!({"key": "s"}), json!({"entries": entries(&["b", "c", "e"])}))
        .await;
}

#[tokio::test]
async fn an_id_is_remembered_for_the_whole_duration_unless_redis_limit_is_asked_for() {
    for (limit_ids, length) in [(false, "500"), (true, "501")] {
        let server = Embedded::start().await;
        let add = |count: usize| {
            let ids = Vec::from_iter((0..count).map(|id| id.to_string()));
            json!({"key": "s", "entries": entries(&vec![""; count]), "deduplication": {"producer": "p", "ids": ids, "limit_ids": limit_ids}})
        };
        server.call("Stream/Add", add(500)).await;
        server.advance_ms(99_999);
        let server = server.restart().await;
        server.call("Stream/Add", add(1)).await;
        server.check("Stream/Length", json!({"key": "s"}), json!({"length": length})).await;
    }
}
