//! The backup of a split cluster.

use std::cell::Cell;
use std::path::Path;

use serde_json::json;

use super::{TAGS, split_cluster};
use crate::support::{Client, Nodes, Process, fourfold, quick_directory, run, until};

/// The counters, which every write raises together.
async fn counters(client: &Client) -> Vec<String> {
    let reads = json!({"commands": TAGS.map(|key| json!({"bitmap_get_bytes": {"key": key}}))});
    until("service", async || client.try_call("Batch/Execute", reads.clone()).await.is_ok()).await;
    let reply = client.call("Batch/Execute", reads).await;
    reply["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["bitmap_get_bytes"]["data"].to_string())
        .collect()
}

fn restore(backup: &Path, to: &Path, share: &str) {
    let ran = run(
        fourfold().arg("restore").arg(backup).arg("--data-dir").arg(to).args(["--share", share]),
        "",
    );
    assert!(ran.is_success, "{ran:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_is_one_moment_and_restores_to_one_node_or_to_several() {
    let nodes = split_cluster(&[]).await;
    let client = nodes.at(4);
    let increments = TAGS.map(|key| json!({"bitmap_increment": {"key": key, "integer": 1}}));
    let once = json!({"commands": increments, "request_id": "first"});
    let first_reply = client.call("Batch/Execute", once.clone()).await;
    let backup = quick_directory();
    let is_over = Cell::new(false);
    let writes = async {
        while !is_over.get() {
            client.call("Batch/Execute", json!({"commands": increments})).await;
        }
    };
    let mut command = fourfold();
    command
        .args(["backup", "--addr", &nodes.running[&4].address("grpc").to_string()])
        .arg(backup.path());
    let backing_up = async {
        let ran = tokio::task::spawn_blocking(move || run(&mut command, "")).await.unwrap();
        is_over.set(true);
        assert!(ran.out.contains("checkpoints of 4 partitions with 4 keys"), "{ran:?}");
    };
    tokio::join!(writes, backing_up);
    drop(nodes);

    let directory = quick_directory();
    restore(backup.path(), directory.path(), "1/1");
    let single = Process::serve(directory.path(), &[]);
    let client = single.client().await;
    assert_eq!(client.call("Batch/Execute", once.clone()).await, first_reply);
    let saved = counters(&client).await;
    assert!(saved[0] != "null" && saved.iter().all(|it| *it == saved[0]), "{saved:?}");
    client.call("Batch/Execute", json!({"commands": increments})).await;
    drop(single);
    assert!(run(fourfold().arg("verify").arg(directory.path()), "").is_success);
    let salvaged = quick_directory();
    assert!(
        run(fourfold().arg("salvage").arg(directory.path()).arg(salvaged.path()), "").is_success
    );
    let single = Process::serve(salvaged.path(), &[]);
    let raised = counters(&single.client().await).await;
    assert!(raised != saved && raised.iter().all(|it| *it == raised[0]), "{raised:?}");

    let mut nodes = Nodes::new(&[1, 2, 3], &[]);
    for id in 1..=3 {
        restore(backup.path(), &nodes.directory(id), &format!("{id}/3"));
    }
    assert!(
        Process::try_serve(&nodes.directory(2), &[])
            .err()
            .unwrap()
            .contains("a share of a cluster")
    );
    nodes.start_founders().await;
    nodes.at(2).rebalance(0).await;
    drop(nodes.take(1));
    assert_eq!(counters(&nodes.at(3)).await, saved);
    assert_eq!(nodes.at(3).call("Batch/Execute", once).await, first_reply);
}
