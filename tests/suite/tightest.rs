//! A cluster whose members differ in memory and disk takes only what the tightest can hold.

use serde_json::{Value, json};

use crate::support::{Client, Nodes, reason_of, until};

/// Node 3 has these flags too.
async fn with_a_tight_node(flags: &[&str], tight: &str) -> Nodes {
    let mut nodes = Nodes::three(flags).await;
    drop(nodes.take(3));
    nodes.flags.push(tight.into());
    nodes.start(3).await;
    nodes.settle().await;
    nodes
}

fn set_bit(key: &str) -> Value {
    json!({"key": key, "value": true})
}

/// Writes until that is refused, and gives the message.
async fn until_refused(client: &Client, reason: &str) -> String {
    let mut refusal = None;
    until("refusal", async || {
        refusal = client.try_call("Bitmap/SetBit", set_bit("k")).await.err();
        refusal.is_some()
    })
    .await;
    let refusal = refusal.unwrap();
    assert_eq!(reason_of(&refusal), reason, "{refusal}");
    refusal.message().into()
}

async fn until_taken(client: &Client) {
    until("room", async || client.try_call("Bitmap/SetBit", set_bit("k")).await.is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_member_with_least_memory_sets_the_limit_for_as_long_as_it_is_one() {
    let mut nodes = with_a_tight_node(&[], "--max-memory=1MiB").await;
    let roomy = nodes.at(1);
    let keys = Vec::from_iter((0..8000).map(|key| format!("key:{key}")));
    let commands = Vec::from_iter(keys.iter().map(|key| json!({"bitmap_set_bit": set_bit(key)})));
    roomy.call("Batch/Execute", json!({"commands": commands})).await;
    let message = until_refused(&roomy, "OOM").await;
    assert!(message.contains("--max-memory on node 3, 1.0 MiB"), "{message}");

    drop(nodes.take(3));
    nodes.settle().await;
    roomy.refused("Bitmap/SetBit", set_bit("k"), "OOM").await;
    roomy.call("Key/Delete", json!({"keys": keys[..10]})).await;
    assert_eq!(nodes.manage(1, "remove 3").err, "");
    until_taken(&roomy).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_members_full_disk_refuses_writes_everywhere_unless_it_stays_away() {
    let mut nodes =
        with_a_tight_node(&["--election-timeout=200ms"], "--min-free-disk=1000TB").await;
    let roomy = nodes.at(1);
    let message = until_refused(&roomy, "DISK_FULL").await;
    assert!(message.contains("on node 3"), "{message}");
    roomy.call("Key/Delete", json!({"keys": ["k"]})).await;

    drop(nodes.take(3));
    until_taken(&roomy).await;
}
