use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::sync::Notify;
use tonic::async_trait;

use super::{BATCH, CALLERS, Row};
use crate::measure::{Sample, Score, Stopwatch};
use crate::servers::{Contender, Server};

const KEY: &str = "orders";
const CONSUMERS: usize = 4;

type Orders = &'static [String];

fn batch(orders: Orders, number: usize, len: usize) -> Orders {
    &orders[number * len % orders.len()..][..len]
}

async fn fill(server: &Server, orders: Orders, entries: usize) -> Result<()> {
    let mut store = server.connect().await?;
    for start in (0..entries).step_by(4096) {
        store.append(KEY, &orders[start % orders.len()..][..4096.min(entries - start)]).await?;
    }
    Ok(())
}

/// Runs `produce`, which returns how much it appended, until consumers have acknowledged it all.
async fn with_consumers(
    server: &Server,
    handle: &dyn Fn(&[u8]),
    produce: impl Future<Output = Result<usize>>,
) -> Result<()> {
    let (acknowledged, progress) = (Cell::new(0), Notify::new());
    let count = |entries: usize| {
        acknowledged.set(acknowledged.get() + entries);
        progress.notify_one();
    };
    let consume = async |name: usize| {
        server.connect().await?.consume(KEY, &name.to_string(), handle, &count).await
    };
    let drain = async {
        let appended = produce.await?;
        while acknowledged.get() < appended {
            progress.notified().await;
        }
        ensure!(acknowledged.get() == appended, "more was acknowledged than appended");
        Ok(())
    };
    tokio::select! {
        ended = try_join_all((0..CONSUMERS).map(|it| consume(it))) => bail!("the consumers ended: {ended:?}"),
        drained = drain => drained,
    }
}

pub struct Appends {
    pub time: Duration,
    pub orders: Orders,
    pub callers: usize,
    pub batch: usize,
}

#[async_trait(?Send)]
impl Row for Appends {
    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let watch = Stopwatch::start(server)?;
        watch
            .drive(self.callers, self.time, async |store, call| {
                store.append(KEY, batch(self.orders, call, self.batch)).await
            })
            .await?;
        let (sample, mut store) = (watch.rate()?, server.connect().await?);
        ensure!(store.length(KEY).await? == watch.items(), "the stream's length is wrong");
        store.delete(KEY).await.map(|()| sample)
    }
}

/// Appends, deliveries and acknowledgements together, timed until the last acknowledgement.
pub struct Queue {
    pub time: Duration,
    pub orders: Orders,
}

#[async_trait(?Send)]
impl Row for Queue {
    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let mut store = server.connect().await?;
        store.create_group(KEY).await?;
        let (watch, bytes_owed) = (Stopwatch::start(server)?, Cell::new(0));
        let produce = watch.drive(CALLERS, self.time, async |store, call| {
            let orders = batch(self.orders, call, BATCH);
            bytes_owed.set(bytes_owed.get() + orders.iter().map(String::len).sum::<usize>());
            store.append(KEY, orders).await
        });
        let handle = |value: &[u8]| bytes_owed.set(bytes_owed.get() - value.len());
        with_consumers(server, &handle, async { produce.await.map(|()| watch.items()) }).await?;
        ensure!(bytes_owed.get() == 0, "the consumers did not get what was appended");
        let sample = watch.rate()?;
        store.delete(KEY).await.map(|()| sample)
    }
}

pub struct Replay {
    pub orders: Orders,
    pub entries: usize,
}

#[async_trait(?Send)]
impl Row for Replay {
    async fn prepare(&self, server: &Server) -> Result<()> {
        fill(server, self.orders, self.entries).await
    }

    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let (mut store, watch) = (server.connect().await?, Stopwatch::start(server)?);
        let mut handle = |value: &[u8]| {
            let is_right = value == self.orders[watch.items() % self.orders.len()].as_bytes();
            watch.count(is_right.into());
            is_right && watch.items() < self.entries
        };
        store.replay(KEY, &mut handle).await?;
        ensure!(watch.items() == self.entries, "entry {} is wrong", watch.items());
        watch.rate()
    }
}

/// From sending an append until a consumer has it, at 5,000 a second whatever the server does.
pub struct Latency {
    pub time: Duration,
    pub orders: Orders,
}

#[async_trait(?Send)]
impl Row for Latency {
    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        const PER_MILLISECOND: usize = 5;
        let mut store = server.connect().await?;
        store.create_group(KEY).await?;
        let entries = PER_MILLISECOND * self.time.as_millis() as usize;
        let callers = server.connect_many(entries).await?;
        let watch = Stopwatch::start(server)?;
        let (start, watch) = (tokio::time::Instant::now() + Duration::from_millis(50), &watch);
        let paced = stream::iter(callers.into_iter().enumerate()).then(async |(number, store)| {
            tokio::time::sleep_until(
                start + Duration::from_millis((number / PER_MILLISECOND) as u64),
            )
            .await;
            Ok((number, store))
        });
        let produce = paced.try_for_each_concurrent(None, |(number, mut store)| async move {
            let stamped = format!(
                "{:012}{}",
                watch.elapsed().as_nanos(),
                &self.orders[number % self.orders.len()][12..]
            );
            store.append(KEY, &[stamped]).await.map(|added| watch.count(added))
        });
        let handle = |value: &[u8]| {
            let sent_ns = str::from_utf8(&value[..12]).unwrap().parse().unwrap();
            watch.record(watch.elapsed() - Duration::from_nanos(sent_ns));
        };
        with_consumers(server, &handle, async { produce.await.map(|()| entries) }).await?;
        let sample = watch.tail_latency()?;
        store.delete(KEY).await.map(|()| sample)
    }
}

/// Fourfold's disk, against the others' memory.
pub struct EntrySize {
    pub orders: Orders,
    pub entries: usize,
}

#[async_trait(?Send)]
impl Row for EntrySize {
    /// The log's share of the disk does not grow, so it is filled before the first round.
    async fn prepare(&self, server: &Server) -> Result<()> {
        fill(server, self.orders, self.entries).await
    }

    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let used = || match server.contender {
            Contender::Fourfold => Ok(server.disk_bytes()),
            _ => server.resident_bytes(),
        };
        let before = used()?;
        fill(server, self.orders, self.entries).await?;
        server.settle().await?;
        Ok(Sample {
            score: Score::Bytes((used()? - before) as f64 / self.entries as f64),
            timing: None,
        })
    }
}
