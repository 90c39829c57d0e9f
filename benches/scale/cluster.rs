//! How long a cluster takes to replace its leader, and to fill a new node.

use std::cell::Cell;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use fourfold::api::*;
use fourfold::grpc::{Dial, Remote};
use futures_util::future::try_join_all;
use serde_json::json;

use crate::support::{Nodes, files_in};
use crate::{BATCH, KEY, data};

const FAILOVERS: usize = 20;

async fn failover(nodes: &mut Nodes) -> Result<()> {
    let mut times = Vec::new();
    for round in 0..FAILOVERS {
        let (leader, followers) = nodes.settle().await;
        let started = Instant::now();
        // A machine that dies resets no connection, as a process does.
        let is_killed = round % 2 == 0;
        if is_killed {
            drop(nodes.take(leader))
        } else {
            nodes.isolate(leader)
        }
        nodes
            .at(followers[0])
            .call("Bitmap/SetBit", json!({"key": "b", "offset": round, "value": true}))
            .await;
        times.push(started.elapsed());
        nodes.mend();
        if is_killed {
            nodes.start(leader).await;
        }
    }
    times.sort();
    println!(
        "writes resume {:.2?} after the leader is lost, and at worst {:.2?}",
        times[FAILOVERS / 2],
        times[FAILOVERS - 1]
    );
    Ok(())
}

async fn join(nodes: &mut Nodes, entries: usize) -> Result<()> {
    let address = nodes.running[&nodes.settle().await.0].address("grpc").to_string();
    let remote = Remote::connect(&address, &Dial::default()).await?;
    let orders = data::orders();
    let appended = Cell::new(0);
    let append_while = async |goes_on: &dyn Fn() -> bool| {
        while goes_on() {
            let batch = &orders[appended.replace(appended.get() + BATCH) % orders.len()..][..BATCH];
            let entries = batch.iter().map(|it| NewEntry {
                fields: Fields::from_iter([Field::text("v", it)]),
                id: String::new(),
            });
            remote
                .call(StreamServiceAddRequest {
                    key: KEY.into(),
                    entries: entries.collect(),
                    ..Default::default()
                })
                .await?;
        }
        anyhow::Ok(())
    };
    let is_short = || appended.get() < entries;
    try_join_all((0..8).map(|_| append_while(&is_short))).await?;

    nodes.start(4).await;
    let entry = nodes.entry(4).await;
    let started = Instant::now();
    let is_added = Cell::new(false);
    let add = async {
        let request = AddNodeRequest { node_id: 4, address: entry[2..].into(), learner: false };
        let _: AddNodeResponse = remote.unary("ClusterService/AddNode", request).await?;
        is_added.set(true);
        Ok(())
    };
    let is_adding = || !is_added.get();
    tokio::try_join!(add, append_while(&is_adding))?;
    let time = started.elapsed();
    let meanwhile = appended.get() - entries;
    let root = nodes.directory(4);
    nodes.settle().await;
    let length = nodes.at(4).call("Stream/Length", json!({"key": KEY})).await;
    ensure!(length == json!({"length": appended.get().to_string()}), "the new node has {length}");
    let peak =
        procfs::process::Process::new(nodes.running[&4].id() as i32)?.status()?.vmhwm.unwrap_or(0)
            << 10;
    let disk =
        files_in(&root).iter().flat_map(|it| root.join(it).metadata()).map(|it| it.len()).sum();
    println!(
        "a new node took {} in {time:.1?} with peak memory {}, beside {meanwhile} appends",
        ByteSize(disk),
        ByteSize(peak)
    );
    Ok(())
}

pub async fn run(entries: usize) -> Result<()> {
    let mut nodes = Nodes::new(&[1, 2, 3], &["--max-memory=64MiB"]);
    nodes.root = tempfile::TempDir::new()?;
    nodes.start_founders().await;
    failover(&mut nodes).await?;
    join(&mut nodes, entries).await
}
