//! A partition with its files, as either kind of replication is given them.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::sync::mpsc::UnboundedSender;

use super::limits::Limits;
use crate::engine::Handover;
use crate::format::{Record, Slots};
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
    /// The calls that this replica has taken.
    pub calls: Counter,
    node_limits: Limits,
    /// The memory that the node's other partitions hold.
    neighbours_bytes: AtomicU64,
    pub(super) births: UnboundedSender<Birth>,
    pub(super) directory: DataDir,
    pub(super) log: PoisonLock<Log>,
    pub(super) segments: Arc<Segments>,
    pub(super) meters: Meters,
    last_sync_nanos: AtomicU64,
    pub(super) clock_offset_seconds: Gauge<f64, AtomicU64>,
}

/// The new half of a split, which has its directory and is yet to be started.
pub struct Birth {
    pub parent: Option<u32>,
    pub slots: Slots,
    pub handover: Handover,
}

/// What the replicas of a node share.
#[derive(Clone)]
pub struct Surroundings {
    pub directory: DataDir,
    pub disk: Arc<Disk>,
    pub births: UnboundedSender<Birth>,
    pub limits: Limits,
    pub meters: Meters,
}

#[derive(Clone)]
pub struct Meters {
    pub mends: Counter,
    pub sync_seconds: Histogram,
    pub checkpoint_seconds: Histogram,
}

impl Default for Meters {
    fn default() -> Self {
        Self {
            mends: Counter::default(),
            sync_seconds: histogram::seconds(),
            checkpoint_seconds: histogram::seconds(),
        }
    }
}

impl Resources {
    pub(super) fn new(
        partition: Arc<Partition>,
        checkpointer: Checkpointer,
        room: Arc<Room>,
        log: Log,
        Surroundings { directory, disk, births, limits, meters }: Surroundings,
    ) -> Self {
        Self {
            partition,
            checkpointer,
            disk,
            room,
            logged_bytes: Counter::default(),
            calls: Counter::default(),
            node_limits: limits,
            neighbours_bytes: AtomicU64::new(0),
            births,
            directory,
            segments: log.segments(),
            log: PoisonLock::new(log),
            meters,
            last_sync_nanos: AtomicU64::new(0),
            clock_offset_seconds: Gauge::default(),
        }
    }

    /// Its memory is what the node's other partitions leave.
    pub(super) fn own_limits(&self) -> Limits {
        let mut limits = self.node_limits;
        limits.memory.bytes =
            limits.memory.bytes.saturating_sub(self.neighbours_bytes.load(Relaxed));
        limits
    }

    pub(super) fn note_neighbours(&self, data_bytes: u64) {
        self.neighbours_bytes.store(data_bytes, Relaxed);
    }

    pub(super) fn register_metrics(&self, registry: &mut Registry) {
        registry.register(
            "sync_seconds",
            "Time of a sync of the log",
            self.meters.sync_seconds.clone(),
        );
        registry.register(
            "checkpoint_seconds",
            "Time to save a checkpoint",
            self.meters.checkpoint_seconds.clone(),
        );
        registry.register(
            "mends",
            "Times that it was mended from a peer",
            self.meters.mends.clone(),
        );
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
        self.meters.sync_seconds.observe(time.as_secs_f64());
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
