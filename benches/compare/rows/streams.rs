use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fourfold_client::Producer;
use fourfold_client::proto::Field;
use futures_util::future::try_join_all;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::sync::Notify;
use tonic::async_trait;

use super::{BATCH, CALLERS, Row, small};
use crate::calls::{Call, Caller};
use crate::measure::{Sample, Score, Stopwatch};
use crate::servers::{Contender, Server};
use crate::store::STREAM;

const CONSUMERS: usize = 4;

pub type Orders = &'static [String];

fn batch(orders: Orders, number: usize, len: usize) -> Orders {
    &orders[number * len % orders.len()..][..len]
}

pub async fn fill(server: &Server, orders: Orders, entries: usize) -> Result<()> {
    let mut store = server.queue().await?;
    for start in (0..entries).step_by(4096) {
        store.append(STREAM, &orders[start % orders.len()..][..4096.min(entries - start)]).await?;
    }
    Ok(())
}

/// Runs `produce`, which returns how much it appended, until consumers have acknowledged it all.
async fn with_consumers(
    server: &Server,
    handle: &dyn Fn(&[u8]),
    produce: impl Future<Output = Result<usize>>,
) -> Result<()> {
    let acknowledged = Cell::new(0);
    let progress = Notify::new();
    let count = |entries: usize| {
        acknowledged.set(acknowledged.get() + entries);
        progress.notify_one();
    };
    let consume = async |name: usize| {
        server.queue().await?.consume(STREAM, &name.to_string(), handle, &count).await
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
}

#[async_trait(?Send)]
impl Row for Appends {
    fn takes(&self, contender: Contender) -> bool {
        contender.has_queue()
    }

    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let watch = Stopwatch::start(server)?;
        watch
            .drive(server.queues(CALLERS).await?, self.time, async |store, call| {
                store.append(STREAM, batch(self.orders, call, BATCH)).await
            })
            .await?;
        check_and_clear(server, &watch).await
    }
}

pub async fn check_and_clear(server: &Server, watch: &Stopwatch<'_>) -> Result<Sample> {
    let sample = watch.rate()?;
    let mut queue = server.queue().await?;
    if server.contender != Contender::Idle {
        ensure!(queue.length(STREAM).await? == watch.items(), "the stream's length is wrong");
        queue.delete(STREAM).await?;
    }
    Ok(sample)
}

/// One entry for each call, through our client's producer. The others' clients pipeline by themselves.
pub struct Produced(pub small::Appends);

#[async_trait(?Send)]
impl Row for Produced {
    async fn run(&self, server: &Server, round: usize) -> Result<Sample> {
        if !server.contender.is_ours() {
            return self.0.run(server, round).await;
        }
        let small::Calls { time, orders, .. } = self.0.0;
        let producer = Producer::new(&server.client()?);
        let watch = Stopwatch::start(server)?;
        let send = watch.drive(vec![producer; small::CALLERS], time, async |producer, call| {
            Ok(producer
                .send(STREAM, [Field::text("v", &orders[call % orders.len()])])
                .await
                .map(|_| 1)?)
        });
        send.await?;
        check_and_clear(server, &watch).await
    }
}

/// Appends, deliveries and acknowledgements together, timed until the last acknowledgement.
pub struct Queue {
    pub time: Duration,
    pub orders: Orders,
}

#[async_trait(?Send)]
impl Row for Queue {
    fn takes(&self, contender: Contender) -> bool {
        contender.has_queue()
    }

    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let mut store = server.queue().await?;
        store.create_group(STREAM).await?;
        let watch = Stopwatch::start(server)?;
        let bytes_owed = Cell::new(0);
        let produce = watch.drive(server.queues(CALLERS).await?, self.time, async |store, call| {
            let orders = batch(self.orders, call, BATCH);
            bytes_owed.set(bytes_owed.get() + orders.iter().map(String::len).sum::<usize>());
            store.append(STREAM, orders).await
        });
        let handle = |value: &[u8]| bytes_owed.set(bytes_owed.get() - value.len());
        with_consumers(server, &handle, async { produce.await.map(|()| watch.items()) }).await?;
        ensure!(bytes_owed.get() == 0, "the consumers did not get what was appended");
        let sample = watch.rate()?;
        store.delete(STREAM).await.map(|()| sample)
    }
}

pub struct Replay {
    pub orders: Orders,
    pub entries: usize,
}

#[async_trait(?Send)]
impl Row for Replay {
    fn takes(&self, contender: Contender) -> bool {
        contender.has_queue()
    }

    async fn prepare(&self, server: &Server) -> Result<()> {
        fill(server, self.orders, self.entries).await
    }

    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let mut store = server.queue().await?;
        let watch = Stopwatch::start(server)?;
        let mut handle = |value: &[u8]| {
            let is_right = value == self.orders[watch.items() % self.orders.len()].as_bytes();
            watch.count(is_right.into());
            is_right && watch.items() < self.entries
        };
        store.replay(STREAM, &mut handle).await?;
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
    fn takes(&self, contender: Contender) -> bool {
        contender.has_queue()
    }

    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        const PER_MILLISECOND: usize = 5;
        let mut store = server.queue().await?;
        store.create_group(STREAM).await?;
        let entries = PER_MILLISECOND * self.time.as_millis() as usize;
        let callers = server.callers(entries).await?;
        // A client connects at its first call.
        if let Some(Caller::Client(client)) = callers.first() {
            client.key().count(Default::default()).await?;
        }
        let watch = Stopwatch::start(server)?;
        let start = tokio::time::Instant::now() + Duration::from_millis(50);
        let watch = &watch;
        let paced = stream::iter(callers.into_iter().enumerate()).then(async |(number, caller)| {
            tokio::time::sleep_until(
                start + Duration::from_millis((number / PER_MILLISECOND) as u64),
            )
            .await;
            Ok((number, caller))
        });
        let produce = paced.try_for_each_concurrent(None, |(number, mut caller)| async move {
            let stamped = format!(
                "{:012}{}",
                watch.elapsed().as_nanos(),
                &self.orders[number % self.orders.len()][12..]
            );
            caller.call(STREAM, Call::Append(&stamped)).await.map(|()| watch.count(1))
        });
        let handle = |value: &[u8]| {
            let sent_ns = str::from_utf8(&value[..12]).unwrap().parse().unwrap();
            watch.record(watch.elapsed() - Duration::from_nanos(sent_ns));
        };
        with_consumers(server, &handle, async { produce.await.map(|()| entries) }).await?;
        let sample = watch.tail_latency()?;
        store.delete(STREAM).await.map(|()| sample)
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
            Contender::Redis | Contender::Valkey => server.resident_bytes(),
            _ => Ok(server.disk_bytes()),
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
