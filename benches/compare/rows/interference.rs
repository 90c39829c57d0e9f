//! The p99 of small calls while large work runs, over their p99 while nothing does.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;
use tonic::async_trait;

use super::Row;
use super::streams::{self, Orders};
use crate::data;
use crate::measure::{Sample, Score, Stopwatch, Timing};
use crate::servers::Server;
use crate::store::STREAM;

const BACKLOG: usize = 2_000_000;
const DAY_BYTES: usize = 12_500_000;

#[derive(Clone, Copy)]
pub enum Load {
    /// The AND of seven maps, counted or stored.
    Bitmaps {
        store: bool,
    },
    Replay,
    /// Each of one changed map.
    Checkpoints,
}

#[derive(Clone, Copy)]
pub struct Interference {
    pub time: Duration,
    pub orders: Orders,
    pub load: Load,
    pub writes: bool,
}

fn days() -> Vec<String> {
    (0..7).map(|day| format!("day:{day}")).collect()
}

impl Interference {
    /// Over keys of every shard, a millisecond apart, so that a stall is not hidden by a burst.
    async fn small_calls(&self, server: &Server) -> Result<Timing> {
        let mut queue = server.queue().await?;
        let watch = Stopwatch::start(server)?;
        while watch.elapsed() < self.time {
            let key = format!("small:{}", watch.items() % 64);
            let sent = watch.elapsed();
            if self.writes {
                ensure!(queue.append(&key, &self.orders[..1]).await? == 1, "nothing was appended");
            } else {
                ensure!(queue.length(&key).await? == 0, "the length is wrong");
            }
            watch.record(watch.elapsed() - sent);
            watch.count(1);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        watch.timing()
    }

    #[tokio::main(flavor = "current_thread")]
    async fn measure(self, server: &Server) -> Result<Timing> {
        self.small_calls(server).await
    }

    /// It has a thread of its own, as another program would.
    #[tokio::main(flavor = "current_thread")]
    async fn keep_busy(self, server: &Server, done: &CancellationToken) -> Result<()> {
        let mut store = server.store().await?;
        let days = days();
        while !done.is_cancelled() {
            match self.load {
                Load::Bitmaps { store: keep } => _ = store.count_common_bits(&days, keep).await?,
                Load::Replay => {
                    let mut read = 1..BACKLOG;
                    store.replay(STREAM, &mut |_| read.next().is_some()).await?;
                }
                Load::Checkpoints => {
                    store.count_common_bits(&days[..2], true).await?;
                    store.checkpoint().await?;
                }
            }
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Row for Interference {
    async fn prepare(&self, server: &Server) -> Result<()> {
        if matches!(self.load, Load::Replay) {
            return streams::fill(server, self.orders, BACKLOG).await;
        }
        for (seed, day) in days().iter().enumerate() {
            server.store().await?.set_bytes(day, data::bytes(seed, DAY_BYTES)).await?;
        }
        Ok(())
    }

    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let idle = self.small_calls(server).await?;
        let done = CancellationToken::new();
        let busy = std::thread::scope(|scope| {
            let load = scope.spawn(|| self.keep_busy(server, &done));
            let busy = scope.spawn(|| self.measure(server)).join();
            done.cancel();
            load.join().expect("the load does not panic").and(busy.expect("nor do the calls"))
        })?;
        Ok(Sample {
            score: Score::Slowdown(busy.p99_us / idle.p99_us),
            timing: Some(Timing { cpu_us_per_item: 0.0, ..busy }),
        })
    }
}
