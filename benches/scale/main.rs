//! What a long backlog, and many small things, cost a server. See `docs/performance.md`.

mod cluster;
#[path = "../compare/data.rs"]
#[expect(dead_code, reason = "only the orders are needed")]
mod data;
mod dispatch;
mod ids;
mod partitions;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Parser;
use fourfold::api::*;
use fourfold::grpc::{Dial, Remote};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use support::Standalone;
use tonic::Streaming;

const BATCH: usize = 256;
const KEY: &str = "orders";

#[derive(Parser)]
struct Options {
    /// The parts to run. Defaults to all
    #[arg(value_parser = ["backlog", "things", "ids", "dispatch", "cluster", "partitions", "moves"])]
    parts: Vec<String>,
    /// The length of the backlog, and the number of IDs
    #[arg(long, default_value_t = 10_000_000)]
    entries: usize,
    /// The cluster sizes of the part "partitions"
    #[arg(long, value_delimiter = ',', default_value = "3,6,9,12")]
    nodes: Vec<usize>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

struct Subject {
    server: Standalone,
    remote: Remote,
}

impl Subject {
    async fn of(server: Standalone) -> Result<Self> {
        Ok(Self {
            remote: Remote::connect(&server.address("grpc").to_string(), &Dial::default()).await?,
            server,
        })
    }

    /// Resident memory now, and at its peak.
    fn memory(&self) -> Result<(u64, u64)> {
        let status = procfs::process::Process::new(self.server.id() as i32)?.status()?;
        Ok((status.vmrss.unwrap_or(0) << 10, status.vmhwm.unwrap_or(0) << 10))
    }

    fn disk(&self) -> ByteSize {
        let files = walkdir::WalkDir::new(&self.server.directory).into_iter().flatten();
        ByteSize(files.flat_map(|file| file.metadata()).map(|it| it.len()).sum())
    }

    fn report(&self, what: &str) -> Result<()> {
        println!("{what}: peak memory {}, disk {}", ByteSize(self.memory()?.1), self.disk());
        Ok(())
    }

    async fn checkpoint(&self) -> Result<CheckpointResponse> {
        Ok(self.remote.unary("AdminService/Checkpoint", CheckpointRequest {}).await?)
    }

    /// Returns the rate.
    async fn append(
        &self,
        key: impl Fn(usize) -> String,
        calls: usize,
        each: usize,
    ) -> Result<usize> {
        let orders = data::orders();
        let started = Instant::now();
        let entry = |order: &String| NewEntry {
            fields: Fields::from_iter([Field::text("v", order)]),
            id: String::new(),
        };
        let add = |call: usize| {
            let entries = orders[call * each % orders.len()..][..each].iter().map(entry).collect();
            self.remote.call(StreamServiceAddRequest {
                key: key(call),
                entries,
                ..Default::default()
            })
        };
        stream::iter(0..calls)
            .map(add)
            .buffer_unordered(8.max(64 / each))
            .try_for_each(async |_| Ok(()))
            .await?;
        Ok(((calls * each) as f64 / started.elapsed().as_secs_f64()) as usize)
    }

    async fn create_group(&self, policy: Option<GroupPolicy>) -> Result<CreateGroupResponse> {
        let key = KEY.into();
        let start = "0".into();
        Ok(self
            .remote
            .call(CreateGroupRequest {
                key,
                start,
                policy,
                create_stream: true,
                ..Default::default()
            })
            .await?)
    }

    /// Prints how much more memory `work` leaves in use, for each of `count` things.
    async fn cost<T>(
        &self,
        what: &str,
        count: u64,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.checkpoint().await?;
        let before = self.memory()?.0;
        let kept = work.await?;
        self.checkpoint().await?;
        // The allocator gives freed pages back after about a second.
        tokio::time::sleep(Duration::from_secs(2)).await;
        self.checkpoint().await?;
        println!("{count} {what}: {} bytes each", self.memory()?.0.saturating_sub(before) / count);
        Ok(kept)
    }

    async fn restart(self) -> Result<Self> {
        let started = Instant::now();
        let restarted = Self::of(self.server.restart()).await?;
        restarted.remote.call(KeyServiceCountRequest {}).await?;
        restarted
            .report(&format!("  answers {:.2?} after kill -9", started.elapsed()))
            .map(|()| restarted)
    }
}

async fn replay(remote: &Remote) -> Result<Streaming<ReadResponse>> {
    let streams = vec![Cursor { key: KEY.into(), after: "0".into() }];
    Ok(remote.open("StreamService/Read", ReadRequest { streams, ..Default::default() }).await?)
}

async fn backlog(entries: usize) -> Result<()> {
    let subject = Subject::of(Standalone::start(&["--max-memory", "256MiB"])).await?;
    let calls = entries.div_ceil(BATCH);
    let key = |_| KEY.to_owned();
    let rate = subject.append(key, calls, BATCH).await?;
    subject.report(&format!("{entries} entries at {rate}/s"))?;
    let subject = subject.restart().await?;
    let length =
        subject.remote.call(StreamServiceLengthRequest { key: KEY.into() }).await?.length();
    ensure!(length as usize == calls * BATCH, "entries were lost");

    let reader =
        Remote::connect(&subject.server.address("grpc").to_string(), &Dial::default()).await?;
    let stalled = replay(&reader).await?;
    let rate = subject.append(key, 8000, BATCH).await?;
    subject.report(&format!("  appends at {rate}/s beside a reader that never reads"))?;
    drop(stalled);
    let read_all = tokio::spawn(async move {
        let mut frames = replay(&reader).await?;
        let mut read = 0;
        while read < entries
            && let Some(frame) = frames.message().await?
        {
            read += frame.batches.iter().map(|batch| batch.entries.len()).sum::<usize>();
        }
        anyhow::Ok(read)
    });
    let rate = subject.append(key, 8000, BATCH).await?;
    ensure!(read_all.await?? >= entries, "the replay ended early");
    subject.report(&format!("  appends at {rate}/s beside a replay from the start"))?;

    let trim = Some(TrimRule {
        threshold: Some(trim_rule::Threshold::MaxLength(1000)),
        ..Default::default()
    });
    subject.remote.call(TrimRequest { key: KEY.into(), trim, ..Default::default() }).await?;
    for _ in 0..3 {
        subject.checkpoint().await?;
    }
    subject.report("  trimmed to 1000")
}

async fn pending(what: &str, policy: Option<GroupPolicy>) -> Result<()> {
    let subject = Subject::of(Standalone::start(&["--max-memory", "400MiB"])).await?;
    let count = 1 << 20;
    subject.append(|_| KEY.into(), count / BATCH, BATCH).await?;
    subject.create_group(policy).await?;
    let read_all = async {
        let streams = vec![Cursor { key: KEY.into(), after: ">".into() }];
        let fetch = FetchGroupRequest { streams, ..Default::default() };
        while !subject.remote.call(fetch.clone()).await?.batches.is_empty() {}
        Ok(())
    };
    subject.cost(what, count as u64, read_all).await?;
    let subject = subject.restart().await?;
    let summary = subject
        .remote
        .call(PendingSummaryRequest { key: KEY.into(), ..Default::default() })
        .await?;
    ensure!(summary.pending() == count as u64, "pending entries were lost");
    Ok(())
}

async fn small_streams() -> Result<()> {
    let subject = Subject::of(Standalone::start(&[])).await?;
    let count = 100_000;
    subject
        .cost(
            "streams of one entry",
            count,
            subject.append(|it| format!("s:{it}"), count as usize, 1),
        )
        .await?;
    let keys = subject.restart().await?.remote.call(KeyServiceCountRequest {}).await?.count();
    ensure!(keys == count, "streams were lost");
    Ok(())
}

async fn idle_subscriptions() -> Result<()> {
    let subject = Subject::of(Standalone::start(&[])).await?;
    let count = 10_000;
    subject.create_group(None).await?;
    let address = subject.server.address("grpc").to_string();
    let readers: Vec<Remote> = stream::iter(0..100)
        .then(async |_| Remote::connect(&address, &Dial::default()).await)
        .try_collect()
        .await?;
    let subscribe = |number: u64| {
        let request = ReadGroupRequest {
            keys: vec![KEY.into()],
            consumer: number.to_string(),
            ..Default::default()
        };
        readers[number as usize % readers.len()]
            .open::<_, ReadGroupResponse>("StreamService/ReadGroup", request)
    };
    let subscribe_all = stream::iter(0..count)
        .map(subscribe)
        .buffer_unordered(64)
        .err_into()
        .try_collect::<Vec<_>>();
    let _open = subject.cost("idle group subscriptions", count, subscribe_all).await?;
    let ticks = || {
        procfs::process::Process::new(subject.server.id() as i32)?
            .stat()
            .map(|it| it.utime + it.stime)
    };
    let before = ticks()?;
    tokio::time::sleep(Duration::from_secs(10)).await;
    println!(
        "  their heartbeats take {:.1}% of a core",
        (ticks()? - before) as f64 * 10.0 / procfs::ticks_per_second() as f64
    );
    Ok(())
}

async fn small_things() -> Result<()> {
    pending("pending entries", None).await?;
    let ack_deadline = Some(time::duration(3_600_000));
    let order_by_field = "v".into();
    let policy = GroupPolicy {
        ack_deadline,
        order_by_field,
        max_held_back: 1_000_000,
        ..Default::default()
    };
    pending("pending entries with a deadline and an order", Some(policy)).await?;
    small_streams().await?;
    idle_subscriptions().await
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { parts, entries, nodes, .. } = Options::parse();
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|it| it == part);
    if wants("backlog") {
        backlog(entries).await?;
    }
    if wants("things") {
        small_things().await?;
    }
    if wants("ids") {
        ids::run(entries as u64).await?;
    }
    if wants("dispatch") {
        dispatch::run().await?;
    }
    if wants("cluster") {
        cluster::run(entries).await?;
    }
    if wants("partitions") {
        partitions::throughput(&nodes).await?;
    }
    if wants("moves") {
        partitions::moves().await?;
    }
    Ok(())
}
