//! One member of three has a small disk, which its peers' writes or another program fill.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::full::{MIB, count_keys, delete, store};
use super::small_disk::SmallDisk;
use crate::support::{Nodes, PATIENCE, fourfold, until};

const SMALL: u64 = 3;
const REFUSING: &str = "falls behind until its disk has room";

/// The other nodes keep a log of a quarter of this.
const LONG_LOG: &str = "--max-memory=512MiB";
const SHORT_LOG: &str = "--max-memory=32MiB";

async fn with_a_small_disk(mebibytes: u64, memory: &str) -> (Nodes, SmallDisk) {
    let flags = ["--min-free-disk=1MiB", memory];
    let mut nodes = Nodes::new(&[1, 2, 3], &flags);
    let directory = nodes.directory(SMALL);
    std::fs::create_dir(&directory).unwrap();
    let disk = SmallDisk::at(&directory, mebibytes);
    let on_disk = disk.program();
    nodes.program = Box::new(move |it| if it == directory { on_disk() } else { fourfold() });
    nodes.start_founders().await;
    (nodes, disk)
}

/// Waits for as long as the small disk limits the cluster, or there is no leader.
async fn store_in_the_end(nodes: &Nodes, key: u64) {
    let client = nodes.at(1);
    until("quorum", async || client.try_call("Key/Count", json!({})).await.is_ok()).await;
    until("room", async || store(&client, key, MIB / 2).await).await;
}

async fn until_small_node_has(nodes: &Nodes, keys: u64) {
    let client = nodes.at(SMALL);
    until("quorum", async || client.try_call("Key/Count", json!({})).await.is_ok()).await;
    assert_eq!(count_keys(&client).await, keys);
}

async fn leave(nodes: &mut Nodes) {
    assert!(nodes.take(SMALL).terminate().await.success());
    nodes.settle().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_whose_disk_is_filled_hands_over_restarts_and_catches_up() {
    let (mut nodes, disk) = with_a_small_disk(32, LONG_LOG).await;
    assert_eq!(nodes.manage(1, "transfer 3").err, "");
    store_in_the_end(&nodes, 0).await;
    disk.fill();
    nodes.running[&SMALL].logged("has handed over", 1).await;
    until("refusal", async || !store(&nodes.at(1), 0, 1).await).await;
    delete(&nodes.at(1), 0..1).await;

    drop(nodes.take(SMALL));
    for key in 0..8 {
        store_in_the_end(&nodes, key).await;
    }
    for _ in 0..2 {
        nodes.start(SMALL).await;
        nodes.running[&SMALL].logged(REFUSING, 1).await;
        store_in_the_end(&nodes, 8).await;
        leave(&mut nodes).await;
    }
    nodes.start(SMALL).await;
    nodes.running[&SMALL].logged(REFUSING, 1).await;
    disk.free();
    until_small_node_has(&nodes, 9).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_catches_up_from_a_log_that_is_larger_than_its_disk() {
    let (mut nodes, _disk) = with_a_small_disk(16, LONG_LOG).await;
    leave(&mut nodes).await;
    for round in 0..64 {
        store_in_the_end(&nodes, round % 8).await;
    }
    nodes.start(SMALL).await;
    until_small_node_has(&nodes, 8).await;
    assert_eq!(nodes.running[&SMALL].times_logged("installed a snapshot"), 0);
    assert_eq!(nodes.running[&SMALL].times_logged("a checkpoint is put off"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_refuses_a_snapshot_that_does_not_fit_and_takes_one_after_deletes() {
    let (mut nodes, disk) = with_a_small_disk(16, SHORT_LOG).await;
    leave(&mut nodes).await;
    for key in 0..40 {
        store_in_the_end(&nodes, key).await;
    }
    let (leader, _) = nodes.settle().await;
    let first_records = nodes.directory(leader).join("group-0/log/0000000002.log");
    until("purge", async || {
        nodes.at(leader).call("Admin/Checkpoint", json!({})).await;
        !first_records.exists()
    })
    .await;
    nodes.start(SMALL).await;
    nodes.running[&SMALL].logged("for a snapshot", 1).await;
    assert!(disk.free_bytes() > 12 * MIB);
    store_in_the_end(&nodes, 40).await;

    delete(&nodes.at(1), 4..41).await;
    until_small_node_has(&nodes, 4).await;
    assert!(nodes.running[&SMALL].times_logged("installed a snapshot") > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_waits_for_space_at_start_up_can_be_stopped() {
    let (mut nodes, disk) = with_a_small_disk(16, LONG_LOG).await;
    store_in_the_end(&nodes, 0).await;
    leave(&mut nodes).await;
    // This start spends the ballast, so the next has to wait.
    disk.fill();
    nodes.start(SMALL).await;
    drop(nodes.take(SMALL));
    disk.fill();

    let mut command = disk.program()();
    command.args(["serve", "--node-id=3", "--listen=127.0.0.1:0", "--peer-listen=127.0.0.1:0"]);
    command.arg("--data-dir").arg(nodes.directory(SMALL)).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let line = log.find(|line| line.contains(" ready ") || line.contains("shortage")).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    let has_exited = async || child.try_wait().unwrap().is_some();
    _ = tokio::time::timeout(PATIENCE / 2, until("exit", has_exited)).await;
    _ = child.kill();
    assert!(child.wait().unwrap().success() && line.contains("shortage"), "{line}");

    disk.free();
    nodes.start(SMALL).await;
    until_small_node_has(&nodes, 1).await;
}
