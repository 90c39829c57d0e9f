//! A repeat of a request ID gets the first reply, and changes nothing.

use fourfold::api::DESCRIPTORS;
use prost_reflect::DescriptorPool;
use serde_json::{Value, json};

use crate::support::{Embedded, files_in, until};

fn increment(request_id: &str) -> Value {
    json!({"key": "n", "operations": [{"bits": 32, "increment": 1}], "request_id": request_id})
}

fn counter(value: u32) -> Value {
    json!({"results": [{"value": value.to_string()}]})
}

#[test]
fn every_unary_write_takes_a_request_id() {
    let api = DescriptorPool::decode(DESCRIPTORS).unwrap();
    for service in api
        .services()
        .filter(|service| !["AdminService", "ClusterService"].contains(&service.name()))
    {
        for method in service.methods().filter(|method| !method.is_server_streaming()) {
            let is_read = method.options().has_field_by_name("idempotency_level");
            let takes_id = method.input().get_field_by_name("request_id").is_some();
            assert_ne!(is_read, takes_id, "{}", method.full_name());
        }
    }
}

#[tokio::test]
async fn repeats_change_nothing_even_at_once_or_after_a_restart() {
    let server = Embedded::start().await;
    let tries = (0..20).map(|_| server.check("Bitmap/Fields", increment("first"), counter(1)));
    futures_util::future::join_all(tries).await;
    let batch = json!({"commands": [{"bitmap_fields": increment("")}], "request_id": "second"});
    let results = json!({"results": [{"bitmap_fields": counter(2)}]});
    server.check("Batch/Execute", batch.clone(), results.clone()).await;

    let server = server.restart().await;
    server.check("Bitmap/Fields", increment("first"), counter(1)).await;
    server.check("Batch/Execute", batch, results).await;
    server.refused("Key/Flush", json!({"request_id": "first"}), "REQUEST_ID_REUSED").await;
    server.check("Bitmap/Fields", increment(""), counter(3)).await;
}

#[tokio::test]
async fn an_id_lasts_for_its_whole_window_whatever_else_is_written() {
    let server = Embedded::with(|settings| settings.request_window_bytes = 200).await;
    server.check("Bitmap/Fields", increment("old"), counter(1)).await;
    for other in 0..100 {
        server.call("Bitmap/Fields", increment(&other.to_string())).await;
        if other % 10 == 0 {
            server.call("Admin/Checkpoint", json!({})).await;
        }
    }
    server.advance_ms(600_000);
    server.check("Bitmap/Fields", increment("old"), counter(1)).await;
    let server = server.restart().await;
    server.check("Bitmap/Fields", increment("old"), counter(1)).await;
    server.check("Bitmap/Fields", increment("99"), counter(101)).await;
    server.refused("Key/Flush", json!({"request_id": "7"}), "REQUEST_ID_REUSED").await;

    server.advance_ms(1);
    server.check("Bitmap/Fields", increment("old"), counter(102)).await;
    server.check("Bitmap/Fields", increment("old"), counter(102)).await;
}

#[tokio::test]
async fn expired_replies_leave_the_disk_though_nothing_is_written() {
    let server = Embedded::start().await;
    let has_replies = || {
        files_in(&server.settings.data_dir)
            .iter()
            .any(|it| it.to_string_lossy().contains("replies-"))
    };
    server.call("Bitmap/Fields", increment("r")).await;
    server.call("Admin/Checkpoint", json!({})).await;
    assert!(has_replies());
    server.advance_ms(600_001);
    until("deletion", async || {
        server.call("Key/Count", json!({})).await;
        !has_replies()
    })
    .await;
}

#[tokio::test]
async fn a_blocked_group_read_is_repeated_with_its_entries() {
    let server = Embedded::start().await;
    server
        .call("Stream/CreateGroup", json!({"key": "s", "group": "g", "create_stream": true}))
        .await;
    let fetch = json!({"streams": [{"key": "s"}], "group": "g", "limit": 1, "block": "0s", "request_id": "r"});
    let first = json!({"batches": [{"entries": [{"id": "1-0", "deliveries": "1"}]}]});
    tokio::join!(server.check("Stream/FetchGroup", fetch.clone(), first.clone()), async {
        server.until_subscriptions(1).await;
        server.append("s", 1..=2).await;
    });
    server.check("Stream/FetchGroup", fetch, first).await;
    server
        .check("Stream/PendingSummary", json!({"key": "s", "group": "g"}), json!({"pending": "1"}))
        .await;
}
