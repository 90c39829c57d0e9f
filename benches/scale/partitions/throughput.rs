//! Calls a second on 3 to 12 nodes, with a partition for each node and a tenth of a core each.
//!
//! Callers go straight to a partition's leader, as the clients do. The files are in memory, since all
//! the nodes would share one disk.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use fourfold::api::*;
use fourfold::engine::slot;
use fourfold::grpc::Remote;
use futures_util::future::try_join_all;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::fleet::Fleet;
use crate::support::quick_directory;

const CORES: f64 = 0.1;
const CALLERS_FOR_A_NODE: usize = 16;
const TAGS: u32 = 4096;
const COMMANDS: usize = 20;
const USERS: usize = 1_000_000;
const WARM_UP: Duration = Duration::from_secs(1);
const MEASURED: Duration = Duration::from_secs(5);

struct Load<'a> {
    fleet: &'a Fleet,
    partitions: Vec<Partition>,
}

impl Load<'_> {
    fn partition(&self, key: &str) -> usize {
        self.partitions.partition_point(|it| it.last_slot() < u32::from(slot(key)))
    }

    fn leader(&self, key: &str) -> &Remote {
        let id = self.partitions[self.partition(key)].leader_id;
        &self.fleet.remotes[id.saturating_sub(1) as usize]
    }

    /// Appends under one tag and sets bits under another, which is in another partition if it `crosses`.
    async fn transact(&self, random: &mut StdRng, crosses: bool) -> Result<()> {
        let mut tag = || format!("{{{}}}", random.random_range(0..TAGS));
        let first = tag();
        let mut others =
            std::iter::repeat_with(tag).filter(|it| self.partition(it) != self.partition(&first));
        let second = if crosses { others.next().expect("it has no end") } else { first.clone() };
        let command = |at| -> Command {
            if at % 2 == 0 {
                let fields = Fields::from_iter([Field::text("v", "an order")]);
                let entries = vec![NewEntry { fields, id: String::new() }];
                StreamServiceAddRequest {
                    key: format!("{first}:orders"),
                    entries,
                    ..<_>::default()
                }
                .into()
            } else {
                let offset = random.random_range(0..4096);
                SetBitRequest {
                    key: format!("{second}:seen"),
                    offset,
                    value: true,
                    ..<_>::default()
                }
                .into()
            }
        };
        let request =
            TransactRequest { commands: (0..COMMANDS).map(command).collect(), ..<_>::default() };
        let _: TransactResponse =
            self.leader(&first).unary("BatchService/Transact", request).await?;
        Ok(())
    }

    /// A read that is sent to each node in turn if its keys have no tag.
    async fn read(&self, random: &mut StdRng, key: &str, command: Command) -> Result<()> {
        let any = &self.fleet.remotes[random.random_range(0..self.fleet.remotes.len())];
        let remote = if key.starts_with('{') { self.leader(key) } else { any };
        remote.execute(command).await?;
        Ok(())
    }
}

fn keys(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|day| format!("{prefix}:{day}")).collect()
}

async fn store_days(remote: &Remote, prefix: &str) -> Result<()> {
    let mut random = StdRng::seed_from_u64(0);
    for key in keys(&format!("{prefix}signins"), 7) {
        let data = (0..USERS / 8).map(|_| random.random::<u8>()).collect();
        remote.call(SetBytesRequest { key, data, ..Default::default() }).await?;
    }
    for key in keys(&format!("{prefix}visitors"), 365) {
        let elements = (0..4000).map(|_| random.random::<u32>().to_string()).collect();
        remote.call(HyperLogLogServiceAddRequest { key, elements, ..Default::default() }).await?;
    }
    Ok(())
}

async fn rate(callers: usize, call: impl AsyncFn(&mut StdRng) -> Result<()>) -> Result<f64> {
    let from = Instant::now() + WARM_UP;
    let measured = from..from + MEASURED;
    let calls = Cell::new(0);
    let caller = async |seed| {
        let mut random = StdRng::seed_from_u64(seed as u64);
        while Instant::now() < measured.end {
            call(&mut random).await?;
            calls.update(|it| it + u32::from(measured.contains(&Instant::now())));
        }
        anyhow::Ok(())
    };
    try_join_all((0..callers).map(caller)).await?;
    Ok(f64::from(calls.get()) / MEASURED.as_secs_f64())
}

pub async fn run(sizes: &[usize]) -> Result<()> {
    println!(
        "nodes: inside partitions; 1%, 10% and 100% across; streak, tagged and not; union of 365, tagged and not"
    );
    for &nodes in sizes {
        let mut fleet = Fleet::found(quick_directory(), &[]).await?;
        fleet.grow_to(nodes).await?;
        fleet.rebalance(nodes as u32).await?;
        for prefix in ["{site}", ""] {
            store_days(&fleet.remotes[0], prefix).await?;
        }
        fleet.hold_each_to(CORES)?;
        let load = Load { partitions: fleet.partitions().await?, fleet: &fleet };
        let mut rates = Vec::new();
        for share in [0.0, 0.01, 0.1, 1.0] {
            let call = async |random: &mut StdRng| {
                let crosses = random.random_bool(share);
                load.transact(random, crosses).await
            };
            rates.push(rate(nodes * CALLERS_FOR_A_NODE, call).await?);
        }
        for is_streak in [true, false] {
            for prefix in ["{site}", ""] {
                let command: Command = if is_streak {
                    let keys = keys(&format!("{prefix}signins"), 7);
                    CombineRequest { operation: BitOperation::And.into(), keys, ..<_>::default() }
                        .into()
                } else {
                    let keys = keys(&format!("{prefix}visitors"), 365);
                    HyperLogLogServiceCountRequest { keys }.into()
                };
                let call =
                    async |random: &mut StdRng| load.read(random, prefix, command.clone()).await;
                rates.push(rate(nodes, call).await?);
            }
        }
        println!("{nodes}: {rates:.0?}");
    }
    Ok(())
}
