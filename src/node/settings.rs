//! What the flags of `fourfold serve` decide, and their defaults.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::memory::Memory;
use crate::access::Gate;
use crate::api::REQUEST_BYTES_MAX;
use crate::engine::Effort;
use crate::format::SharedSettings;
use crate::partition::{self, Clock};
use crate::replication::{self, ClusterOptions, Fsync, Limits};
use crate::storage::Caches;

const MIB: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Settings {
    pub data_dir: PathBuf,
    /// `None` for a single node.
    pub cluster: Option<ClusterOptions>,
    /// No partition has two replicas in one zone while another is free.
    pub zone: String,
    pub shards: NonZeroUsize,
    pub fsync: Fsync,
    /// What the whole process must stay within. The sizes below are shares of it.
    pub memory: Memory,
    /// Writes that need memory are refused while keys and values hold this much.
    pub max_memory: u64,
    /// For stream blocks that were read from disk.
    pub cache_bytes: u64,
    /// A checkpoint starts after this much log. Writes wait if twice as much is unsaved.
    pub checkpoint_bytes: u64,
    /// Writes are refused while this much waits for the log.
    pub queue_bytes: u64,
    /// How long replies are kept for repeated requests, and how many bytes of them.
    pub request_window: Duration,
    pub request_window_bytes: u64,
    /// The most that a reply may take in a protocol that has no pages.
    pub unpaged_reply_bytes: u64,
    /// Calls are refused while this much of requests is being served.
    pub request_bytes: u64,
    /// One request, or one transaction.
    pub largest_request_bytes: usize,
    /// For replies that have not been sent.
    pub reply_bytes: u64,
    /// For the values that calls across partitions have copied here.
    pub copy_bytes: u64,
    /// Writes that need space are refused below this. `None` goes by the size of the disk.
    pub min_free_disk: Option<u64>,
    pub max_subscriptions: u64,
    /// For the names that subscriptions to many streams keep.
    pub subscription_bytes: u64,
    /// How long a subscription may stay silent. Proxies do not forward pings, and cut silent streams.
    pub heartbeat: Duration,
    /// Calls that take this long are logged.
    pub slow_call: Duration,
    pub gate: Gate,
    pub clock: Clock,
}

impl Settings {
    /// The defaults for the memory that this process has.
    pub fn new(data_dir: PathBuf, max_memory: Option<u64>) -> Self {
        Self::within(Memory::available(), data_dir, max_memory)
    }

    /// A `max_memory` that does not fit is lowered. A low one shrinks the buffers too.
    pub fn within(memory: Memory, data_dir: PathBuf, max_memory: Option<u64>) -> Self {
        let max_memory = max_memory.unwrap_or(memory.data_bytes()).min(memory.data_bytes_max());
        let sixteenth = |most: u64| (max_memory / 16).clamp(MIB, most);
        let fitted = |bytes: u64| bytes.min(memory.buffer_bytes());
        let request_bytes = fitted((4 * sixteenth(64 * MIB)).max(40 * MIB)) + MIB;
        let reply_bytes = fitted((4 * sixteenth(128 * MIB)).max(64 * MIB));
        Self {
            data_dir,
            cluster: None,
            zone: String::new(),
            shards: const { NonZeroUsize::new(16).unwrap() },
            fsync: Fsync::Always,
            memory,
            max_memory,
            cache_bytes: sixteenth(64 * MIB),
            checkpoint_bytes: sixteenth(32 * MIB),
            queue_bytes: fitted((4 * sixteenth(32 * MIB)).max(32 * MIB)),
            request_window: Duration::from_secs(600),
            request_window_bytes: sixteenth(64 * MIB),
            unpaged_reply_bytes: reply_bytes / 2,
            request_bytes,
            largest_request_bytes: fitted(REQUEST_BYTES_MAX as u64) as usize,
            reply_bytes,
            copy_bytes: fitted((max_memory / 4).max(16 * MIB)),
            min_free_disk: None,
            max_subscriptions: memory.clients_max().min(100_000),
            // A blocked read keeps its request in flight too, and must leave room for others.
            subscription_bytes: (memory.buffer_bytes() / 2).min(4 * request_bytes),
            heartbeat: Duration::from_secs(10),
            slow_call: Duration::from_millis(250),
            gate: Gate::default(),
            clock: Clock::default(),
        }
    }

    pub fn replica(&self) -> replication::Options {
        let settings = SharedSettings {
            request_window_ms: self.request_window.as_millis().try_into().unwrap_or(u64::MAX),
        };
        replication::Options {
            data_dir: self.data_dir.clone(),
            partition: partition::Options {
                shards: self.shards,
                short_write: Effort::SHORT_WRITE,
                queue_bytes: self.queue_bytes,
                checkpoint_bytes: self.checkpoint_bytes,
                settings,
                request_window_bytes: self.request_window_bytes,
            },
            clock: self.clock.clone(),
            fsync: self.fsync,
            caches: Caches {
                block_bytes: self.cache_bytes,
                filter_bytes: self.request_window_bytes,
            },
            min_free_disk: self.min_free_disk,
            limits: Limits::own(self.max_memory, self.largest_request_bytes as u64),
            cluster: self.cluster.clone(),
        }
    }

    /// 0 for a single node.
    pub(super) fn node_id(&self) -> u64 {
        self.cluster.as_ref().map_or(0, |cluster| cluster.node_id)
    }

    /// How many long replies with no pages may be made at once.
    pub(super) fn unpaged_replies_max(&self) -> usize {
        if self.max_memory < 4096 * MIB { 1 } else { 4 }
    }

    pub(super) fn subscriptions_max(&self) -> usize {
        self.max_subscriptions.min(Semaphore::MAX_PERMITS as u64) as usize
    }
}
