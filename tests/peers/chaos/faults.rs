//! Each fault lasts until the rest of the cluster has made progress, and is then undone.

use rand::Rng;
use rand::seq::IndexedRandom;
use rustix::process::Signal;
use serde_json::json;

use super::Stage;
use crate::clocks::set_clock;
use crate::support::{Cut, Nodes, soon, until};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    KillAll,
    Terminate,
    Pause,
    Isolate,
    /// Its calls are lost, or those to it, or the replies to its own.
    OneWay,
    /// Between it and one other node only.
    Split,
    Skew,
    Transfer,
    /// By a new node, which needs a snapshot.
    Replace,
    /// It is cut off until the log that it needs is gone.
    Outrun,
    /// It is killed during a rebalance that makes one more partition, which is then run again.
    Rebalance,
}

async fn progress(stage: &Stage, writes: u64) {
    let goal = *stage.progress.borrow() + writes;
    let mut progress = stage.progress.subscribe();
    soon("progress", progress.wait_for(|&count| count >= goal)).await.unwrap();
}

async fn manage(stage: &Stage, random: &mut impl Rng, method: &str, request: serde_json::Value) {
    stage.call(random, &format!("Cluster/{method}"), request).await;
}

impl Fault {
    pub const ALL: [Self; 11] = [
        Self::Kill,
        Self::Pause,
        Self::OneWay,
        Self::Skew,
        Self::Replace,
        Self::Isolate,
        Self::Transfer,
        Self::Outrun,
        Self::Split,
        Self::Terminate,
        Self::KillAll,
    ];

    pub const ACROSS_PARTITIONS: [Self; 11] = [
        Self::Kill,
        Self::Isolate,
        Self::Rebalance,
        Self::Pause,
        Self::OneWay,
        Self::Skew,
        Self::Replace,
        Self::Transfer,
        Self::Split,
        Self::Terminate,
        Self::KillAll,
    ];

    pub async fn strike(self, nodes: &mut Nodes, stage: &Stage, random: &mut impl Rng) {
        let (leader, followers) = nodes.settle().await;
        let follower = *followers.choose(random).unwrap();
        let victim = if random.random_ratio(2, 3) { leader } else { follower };
        let others = Vec::from_iter(nodes.running.keys().copied().filter(|&id| id != victim));
        let mut stopped = Vec::new();
        match self {
            Self::Kill => stopped.push(victim),
            Self::KillAll => stopped.extend(nodes.running.keys()),
            Self::Terminate => {
                let leaving = nodes.running.remove(&victim).unwrap();
                assert!(leaving.terminate().await.success());
                nodes.start(victim).await;
            }
            Self::Pause => nodes.running[&victim].signal(Signal::STOP),
            Self::Isolate => nodes.isolate(victim),
            Self::OneWay => {
                let way = random.random_range(0..3);
                for &other in &others {
                    let (caller, callee, cut) = [
                        (victim, other, Cut::Requests),
                        (other, victim, Cut::Requests),
                        (victim, other, Cut::Replies),
                    ][way];
                    nodes.cut(caller, callee, cut);
                }
            }
            Self::Split => {
                nodes.cut(leader, follower, Cut::Requests);
                nodes.cut(follower, leader, Cut::Requests);
            }
            Self::Skew => {
                // Less than the request window, which a longer jump would empty.
                set_clock(&nodes.directory(victim), random.random_range(-120..120));
            }
            Self::Transfer => {
                manage(stage, random, "TransferLeadership", json!({"node_id": follower})).await
            }
            Self::Replace => {
                let new = 100 + stage.round.get();
                nodes.start(new).await;
                let entry = nodes.entry(new).await;
                manage(
                    stage,
                    random,
                    "AddNode",
                    json!({"node_id": new, "address": entry.split_once('=').unwrap().1}),
                )
                .await;
                manage(stage, random, "RemoveNode", json!({"node_id": victim})).await;
                drop(nodes.take(victim));
                std::fs::remove_dir_all(nodes.directory(victim)).unwrap();
            }
            Self::Rebalance => {
                let list = stage.call(random, "Cluster/ListPartitions", json!({})).await;
                let partitions = (list["partitions"].as_array().unwrap().len() as u32 + 1).min(12);
                let client = nodes.at(follower);
                let first_try = tokio::spawn(async move { client.try_rebalance(partitions).await });
                progress(stage, random.random_range(1..20)).await;
                drop(nodes.take(victim));
                progress(stage, 20).await;
                nodes.start(victim).await;
                _ = first_try.await;
                until("a rebalance", async || {
                    progress(stage, 1).await;
                    nodes.at(victim).try_rebalance(partitions).await.is_ok()
                })
                .await;
            }
            Self::Outrun => {
                let installs = nodes.running[&follower].times_logged("installed a snapshot");
                nodes.isolate(follower);
                let ballast = json!({"key": "ballast", "data": "A".repeat(1 << 20)});
                for _ in 0..12 {
                    stage.call(random, "Bitmap/SetBytes", ballast.clone()).await;
                }
                let logs = followers.iter().chain([&leader]).filter(|&&id| id != follower);
                for log in logs.map(|&id| nodes.directory(id).join("group-0/log")) {
                    let bytes = || {
                        std::fs::read_dir(&log)
                            .unwrap()
                            .flatten()
                            .flat_map(|it| it.metadata())
                            .map(|it| it.len())
                            .sum::<u64>()
                    };
                    until("purge", async || {
                        progress(stage, 1).await;
                        bytes() < 9 << 20
                    })
                    .await;
                }
                nodes.mend();
                nodes.running[&follower].logged("installed a snapshot", installs + 1).await;
            }
        }
        drop(Vec::from_iter(stopped.iter().map(|&id| nodes.take(id))));
        if !matches!(self, Self::KillAll) {
            progress(stage, random.random_range(30..120)).await;
        }
        nodes.mend();
        nodes.running.values().for_each(|node| node.signal(Signal::CONT));
        for id in stopped {
            nodes.start(id).await;
        }
        progress(stage, 50).await;
    }
}
