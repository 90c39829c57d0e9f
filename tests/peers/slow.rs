//! A cluster with default flags, on slow networks, disks and resolvers.

use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use crate::support::{Nodes, Process, http_get};

/// The server, with each of these system calls delayed.
fn delayed(calls: &str, delay: &str, options: &[&str]) -> Command {
    let mut strace = Command::new("strace");
    // With -D, the process that is started becomes the server itself.
    strace.args(["-D", "-f", "-qq", "--seccomp-bpf", "-o", "/dev/null"]).args(options);
    strace.args([format!("--trace={calls}"), format!("--inject={calls}:delay_enter={delay}")]);
    strace.arg(env!("CARGO_BIN_EXE_fourfold"));
    strace
}

/// Every lookup of `localhost` opens this file.
fn with_slow_lookups(delay: &str) -> Command {
    delayed("openat", delay, &["-P", "/etc/hosts"])
}

async fn term(nodes: &Nodes, id: u64) -> serde_json::Value {
    nodes.at(id).call("Cluster/GetCluster", json!({})).await["term"].clone()
}

/// Every call succeeds and the leader stays, and its death brings another.
async fn serves_and_fails_over(mut nodes: Nodes) {
    let (leader, followers) = nodes.settle().await;
    let first_term = term(&nodes, leader).await;
    let use_node = async |id: u64| {
        let key = id.to_string();
        for number in 1..=5 {
            nodes.at(id).append(&key, [number]).await;
            let length = json!({"length": number.to_string()});
            nodes.at(id % 3 + 1).check("Stream/Length", json!({"key": key}), length).await;
        }
    };
    join_all((1..=3).map(use_node)).await;
    assert_eq!(term(&nodes, leader).await, first_term);

    drop(nodes.take(leader));
    nodes.settle().await;
    nodes.at(followers[0]).append("1", [6]).await;
    nodes
        .at(followers[1])
        .check("Stream/Length", json!({"key": "1"}), json!({"length": "6"}))
        .await;
    nodes.start(leader).await;
    nodes.settle().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_round_trip_of_300_ms_works() {
    let mut nodes = Nodes::new(&[1, 2, 3], &[]);
    nodes.set_round_trip(Duration::from_millis(300));
    nodes.start_founders().await;
    serves_and_fails_over(nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn syncs_of_500_ms_work() {
    let mut nodes = Nodes::three(&[]).await;
    // Making a directory takes many syncs, which this test need not wait for.
    drop([1, 2, 3].map(|id| nodes.take(id)));
    nodes.program = Box::new(|_| delayed("fsync,fdatasync", "500ms", &[]));
    nodes.start_founders().await;
    serves_and_fails_over(nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn lookups_of_500_ms_work() {
    let mut nodes = Nodes::new(&[1, 2, 3], &[]);
    nodes.host = "localhost";
    nodes.program = Box::new(|_| with_slow_lookups("500ms"));
    nodes.start_founders().await;
    serves_and_fails_over(nodes).await;
}

fn stopped_threads(process: &Process) -> usize {
    let tasks = procfs::process::Process::new(process.id() as i32).unwrap().tasks().unwrap();
    tasks.flatten().filter(|task| task.stat().is_ok_and(|it| it.state == 't')).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn lookups_that_hang_hold_up_neither_metrics_nor_reads_from_disk() {
    let mut nodes = Nodes::new(&[1, 2, 3], &[]);
    nodes.host = "localhost";
    nodes.start_founders().await;
    nodes.at(1).append("s", 1..=3000).await;
    nodes.at(1).call("Admin/Checkpoint", json!({})).await;
    drop([1, 2, 3].map(|id| nodes.take(id)));

    nodes.program = Box::new(|_| with_slow_lookups("15s"));
    nodes.start(1).await;
    let node = &nodes.running[&1];
    node.logged("no contact with a majority", 1).await;
    // The tracer stops a thread for a moment at any `openat`, but a lookup is stopped at every look.
    let look = |_| {
        assert!(http_get(node.address("metrics"), "/metrics", "").contains("cluster_has_quorum 0"));
        stopped_threads(node)
    };
    assert_eq!((0..10).map(look).min(), Some(1));
    let local = nodes.at(1).with_header("fourfold-read", "local");
    local
        .check("Stream/Range", json!({"key": "s", "limit": 1}), json!({"entries": [{"id": "1-0"}]}))
        .await;
}
