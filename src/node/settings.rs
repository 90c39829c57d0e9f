use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::Clock;
use crate::access::Gate;

const MIB: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Settings {
    pub data_dir: PathBuf,
    /// With this, the node writes nothing by itself: a cluster must be started on it.
    pub node_id: Option<u64>,
    pub shards: NonZeroUsize,
    pub fsync: Fsync,
    /// Writes that need memory are refused while keys and values hold this much.
    pub max_memory: Option<u64>,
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
    /// Writes that need space are refused below this. `None` goes by the size of the disk.
    pub min_free_disk: Option<u64>,
    pub max_subscriptions: u64,
    /// How long a subscription may stay silent. Proxies do not forward pings, and cut silent streams.
    pub heartbeat: Duration,
    pub gate: Gate,
    pub clock: Clock,
}

impl Settings {
    /// The defaults. Under a memory limit, the standing buffers take at most a quarter more.
    pub fn new(data_dir: PathBuf, max_memory: Option<u64>) -> Self {
        let sixteenth = |most: u64| max_memory.map_or(most, |max| (max / 16).clamp(MIB, most));
        Self {
            data_dir,
            node_id: None,
            shards: const { NonZeroUsize::new(16).unwrap() },
            fsync: Fsync::Always,
            max_memory,
            cache_bytes: sixteenth(64 * MIB),
            checkpoint_bytes: sixteenth(32 * MIB),
            queue_bytes: (4 * sixteenth(32 * MIB)).max(32 * MIB),
            request_window: Duration::from_secs(600),
            request_window_bytes: sixteenth(64 * MIB),
            unpaged_reply_bytes: (2 * sixteenth(128 * MIB)).max(32 * MIB),
            request_bytes: (4 * sixteenth(64 * MIB)).max(40 * MIB),
            min_free_disk: None,
            max_subscriptions: 100_000,
            heartbeat: Duration::from_secs(10),
            gate: Gate::default(),
            clock: Clock::default(),
        }
    }

    /// How many long replies with no pages may be made at once.
    pub(super) fn unpaged_turns(&self) -> usize {
        if self.max_memory.is_some() { 1 } else { 4 }
    }

    /// The log is cut by whole segments, so they are as long as the gap between checkpoints.
    pub(super) fn segment_bytes(&self) -> u64 {
        self.checkpoint_bytes.max(MIB)
    }
}

/// When the log is made durable.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Fsync {
    /// Before every reply.
    Always,
    /// In the background, so a power cut can take this much of what was acknowledged.
    Every(Duration),
}

impl FromStr for Fsync {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match humantime::parse_duration(text) {
            Ok(interval) if !interval.is_zero() => Ok(Self::Every(interval)),
            _ if text.eq_ignore_ascii_case("always") => Ok(Self::Always),
            _ => Err("expected \"always\", or an interval such as \"1s\""),
        }
    }
}
