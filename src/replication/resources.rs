//! A partition with its files, as either kind of replication is given them.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::limits::Limits;
use crate::format::Record;
use crate::histogram;
use crate::partition::{Checkpointer, Partition, Room};
use crate::poison::PoisonLock;
use crate::storage::log::{Log, Position, Segments};
use crate::storage::{DataDir, Disk};

pub struct Resources {
    pub partition: Arc<Partition>,
    pub checkpointer: Checkpointer,
    pub disk: Arc<Disk>,
    pub room: Arc<Room>,
    pub logged_bytes: Counter,
    pub(super) own_limits: Limits,
    pub(super) directory: DataDir,
    pub(super) log: PoisonLock<Log>,
    pub(super) segments: Arc<Segments>,
    pub(super) mends: Counter,
    sync_seconds: Histogram,
    last_sync_nanos: AtomicU64,
    pub(super) checkpoint_seconds: Histogram,
    pub(super) clock_offset_seconds: Gauge<f64, AtomicU64>,
}

impl Resources {
    pub(super) fn new(
        partition: Arc<Partition>,
        checkpointer: Checkpointer,
        directory: DataDir,
        disk: Arc<Disk>,
        room: Arc<Room>,
        log: Log,
        own_limits: Limits,
    ) -> Self {
        Self {
            partition,
            checkpointer,
            disk,
            room,
            logged_bytes: Counter::default(),
            own_limits,
            directory,
            segments: log.segments(),
            log: PoisonLock::new(log),
            mends: Counter::default(),
            sync_seconds: histogram::seconds(),
            last_sync_nanos: AtomicU64::new(0),
            checkpoint_seconds: histogram::seconds(),
            clock_offset_seconds: Gauge::default(),
        }
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register("sync_seconds", "Time of a sync of the log", self.sync_seconds.clone());
        registry.register(
            "checkpoint_seconds",
            "Time to save a checkpoint",
            self.checkpoint_seconds.clone(),
        );
        registry.register("logged_bytes", "Bytes written to the log", self.logged_bytes.clone());
        registry.register(
            "damaged",
            "1 while this replica is known to be damaged",
            ConstGauge::new(i64::from(self.checkpointer.is_damaged())),
        );
        registry.register("mends", "Times that it was mended from a peer", self.mends.clone());
        registry.register(
            "clock_offset_seconds",
            "How far this node's clock is ahead of the time in use",
            self.clock_offset_seconds.clone(),
        );
    }

    /// Appends a record that needs no other node's agreement. Returns its place and size.
    pub(super) fn append(&self, record: &Record, syncs: bool) -> io::Result<(Position, usize)> {
        self.log.with(|log| {
            let (position, bytes) = log.append(log.last().term, record)?;
            if syncs {
                self.time_sync(|| log.sync())?;
            }
            self.logged_bytes.inc_by(bytes as u64);
            Ok((position, bytes))
        })
    }

    pub(super) fn time_sync<T>(&self, sync: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let synced = sync();
        let time = started.elapsed();
        self.sync_seconds.observe(time.as_secs_f64());
        self.last_sync_nanos.store(time.as_nanos() as u64, Relaxed);
        synced
    }

    pub(super) fn last_sync_time(&self) -> Duration {
        Duration::from_nanos(self.last_sync_nanos.load(Relaxed))
    }

    /// A thread whose error or panic is the partition's failure.
    pub(super) fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Self) -> io::Result<()> + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let resources = self.clone();
        std::thread::Builder::new().name(name.into()).spawn(move || {
            let ended = catch_unwind(AssertUnwindSafe(|| work(&resources)));
            if let Err(error) = ended.unwrap_or_else(|_| Err(io::Error::other("a thread panicked")))
            {
                resources.partition.fail(&error);
            }
        })
    }
}
