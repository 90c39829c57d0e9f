//! A member with a damaged block replaces its state with a sound peer's.

use std::fs;
use std::os::unix::fs::FileExt;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::support::{Client, Nodes, files_in, http_get, reason_of, until};

const MENDED: &str = "this replica has been mended";
const WAITING: &str = "cannot be mended yet";

/// Every node has the stream `s` in its files, and not in its cache.
async fn with_a_stream_on_disk() -> Nodes {
    let nodes = Nodes::three(&[]).await;
    let entry = |id: u32| json!({"id": id.to_string(), "fields": [{"text": "v".repeat(10_000)}]});
    let entries = Vec::from_iter((1..=100).map(entry));
    nodes.at(1).call("Stream/Add", json!({"key": "s", "entries": entries})).await;
    nodes.at(1).call("Stream/CreateGroup", json!({"key": "s", "group": "g", "start": "0"})).await;
    for id in 1..=3 {
        nodes.at(id).call("Admin/Checkpoint", json!({})).await;
    }
    nodes
}

/// Flips a bit in the directory of the stream's first block. A second call puts it back.
fn flip(nodes: &Nodes, id: u64) {
    let directory = nodes.directory(id);
    let is_blocks = |it: &_| directory.join(it).extension().is_some_and(|it| it == "blocks");
    let path = directory.join(files_in(&directory).into_iter().find(is_blocks).unwrap());
    let byte = fs::read(&path).unwrap()[2];
    fs::File::options().write(true).open(path).unwrap().write_all_at(&[byte ^ 1], 2).unwrap();
}

fn first_entry() -> Value {
    json!({"key": "s", "limit": 1})
}

async fn deliver(client: &Client) {
    let fetch = json!({"streams": [{"key": "s"}], "group": "g", "consumer": "c", "limit": 3});
    client.call("Stream/FetchGroup", fetch).await;
}

fn group() -> Value {
    json!({"key": "s", "group": "g"})
}

async fn check_whole(client: &Client, pending: u32) {
    client.check("Stream/Range", first_entry(), json!({"entries": [{"id": "1-0"}]})).await;
    client.check("Stream/PendingSummary", group(), json!({"pending": pending.to_string()})).await;
}

fn metrics(nodes: &Nodes, id: u64) -> String {
    http_get(nodes.running[&id].address("metrics"), "/metrics", "")
}

/// Adds to a counter, with no `request_id` to hide a write that is made twice.
async fn count(client: &Client, key: &str, increment: u64) -> u64 {
    let operation = json!({"bits": 32, "increment": increment});
    let reply = client.call("Bitmap/Fields", json!({"key": key, "operations": [operation]})).await;
    reply["results"][0]["value"].as_str().unwrap().parse().unwrap()
}

/// Each write must follow the one before, and a read from this node's own state must show it.
async fn keep_writing(client: Client, key: &str, stop: &CancellationToken) -> u64 {
    let local = client.with_header("fourfold-read", "local");
    let mut written = 0;
    while !stop.is_cancelled() {
        written += 1;
        assert_eq!(count(&client, key, 1).await, written);
        let read = json!({"key": key, "operations": [{"bits": 32}]});
        let shown = json!({"results": [{"value": written.to_string()}]});
        local.check("Bitmap/Fields", read, shown).await;
    }
    written
}

/// A delivery at another node meets the damage, while both take other writes.
async fn mend_under_load(nodes: &mut Nodes, damaged: u64, sound: u64) {
    flip(nodes, damaged);
    let stop = CancellationToken::new();
    let mend = async {
        deliver(&nodes.at(sound)).await;
        nodes.running[&damaged].logged(MENDED, 1).await;
        check_whole(&nodes.at(damaged), 3).await;
        stop.cancel();
    };
    let (here, there, ()) = tokio::join!(
        keep_writing(nodes.at(damaged), "here", &stop),
        keep_writing(nodes.at(sound), "there", &stop),
        mend
    );
    assert_eq!(nodes.running[&damaged].times_logged("a write met damage"), 1);
    let shown = metrics(nodes, damaged);
    assert!(shown.contains("fourfold_damaged 0") && shown.contains("fourfold_mends_total 1"));

    drop(nodes.take(damaged));
    nodes.start(damaged).await;
    nodes.settle().await;
    let client = nodes.at(damaged);
    check_whole(&client, 3).await;
    assert_eq!(count(&client, "here", 0).await, here);
    assert_eq!(count(&client, "there", 0).await, there);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_follower_is_mended_and_neither_skips_nor_repeats_a_write() {
    let mut nodes = with_a_stream_on_disk().await;
    let (leader, followers) = nodes.settle().await;
    mend_under_load(&mut nodes, followers[0], leader).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_leader_is_mended_and_neither_skips_nor_repeats_a_write() {
    let mut nodes = with_a_stream_on_disk().await;
    let (leader, followers) = nodes.settle().await;
    mend_under_load(&mut nodes, leader, followers[0]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_that_only_a_read_meets_is_mended_and_never_passed_on() {
    let nodes = with_a_stream_on_disk().await;
    let (leader, followers) = nodes.settle().await;
    // The other follower is asked first, and finds its own damage only by that.
    followers.iter().for_each(|&id| flip(&nodes, id));
    nodes.at(followers[0]).refused("Stream/Range", first_entry(), "UNREADABLE").await;
    for &id in &followers {
        nodes.running[&id].logged(MENDED, 1).await;
        check_whole(&nodes.at(id), 0).await;
    }
    assert_eq!(nodes.running[&leader].times_logged("damaged"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_sound_peer_a_replica_serves_its_other_keys_and_is_mended_later() {
    let mut nodes = with_a_stream_on_disk().await;
    (1..=3).for_each(|id| flip(&nodes, id));
    for id in 1..=3 {
        nodes.at(id).refused("Stream/Range", first_entry(), "UNREADABLE").await;
    }
    for id in 1..=3 {
        nodes.running[&id].logged(WAITING, 1).await;
    }
    // These two can now deliver, but count as damaged until they restart.
    (2..=3).for_each(|id| flip(&nodes, id));
    deliver(&nodes.at(2)).await;
    nodes.at(1).refused("Stream/PendingSummary", group(), "UNREADABLE").await;
    assert!(nodes.take(1).terminate().await.success());

    nodes.start(1).await;
    nodes.settle().await;
    nodes.running[&1].logged(WAITING, 1).await;
    let refusal = nodes.at(1).refused("Stream/PendingSummary", group(), "UNREADABLE").await;
    assert!(refusal.message().contains("is being replaced"), "{refusal}");
    let refusal = nodes.at(1).try_call("Admin/Backup", json!({})).await.unwrap_err();
    assert_eq!(reason_of(&refusal), "UNREADABLE");
    assert_eq!(count(&nodes.at(1), "other", 1).await, 1);
    assert!(metrics(&nodes, 1).contains("fourfold_damaged 1"));
    assert_eq!(nodes.running[&1].times_logged(WAITING), 1);

    drop(nodes.take(2));
    nodes.start(2).await;
    nodes.running[&1].logged(MENDED, 1).await;
    until("quorum", async || nodes.at(1).try_call("Key/Count", json!({})).await.is_ok()).await;
    check_whole(&nodes.at(1), 3).await;
}
