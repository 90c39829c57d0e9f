//! What a group does by itself about entries that are not acknowledged.

use std::num::NonZeroU64;

use bytes::Bytes;
use compact_str::CompactString;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::EntryId;

const DEFAULT_BACKOFF: Backoff = Backoff { initial_ms: 1000, max_ms: 64_000 };

/// A hash of the value that entries are ordered by. Two values that collide only wait for each other.
pub type Lane = NonZeroU64;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub ack_deadline_ms: Option<u64>,
    pub backoff: Option<Backoff>,
    /// The most that may fail. Set only with `dead_letter_key`.
    pub max_deliveries: Option<u64>,
    pub dead_letter_key: Option<CompactString>,
    pub order: Option<Order>,
    /// The most that the consumers may hold together.
    pub max_pending: Option<u64>,
    pub consumer_timeout_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub initial_ms: u64,
    pub max_ms: u64,
}

#[derive(Clone, Debug)]
pub struct Order {
    pub field: CompactString,
    pub max_held_back: u64,
    /// Finds the field in a payload, which is opaque here.
    pub lane_of: fn(Bytes, &str) -> Option<Lane>,
}

impl Backoff {
    /// The wait after this many failures, which doubles each time.
    pub(super) fn after(self, failures: u64) -> u64 {
        self.initial_ms.saturating_mul(1 << failures.saturating_sub(1).min(63)).min(self.max_ms)
    }

    /// For a policy that gives none. It is moved by up to a quarter either way, so that entries which
    /// failed together come back apart. That goes by a hash, so every replica moves it alike.
    pub(super) fn default_after(failures: u64, id: EntryId) -> u64 {
        let wait_ms = DEFAULT_BACKOFF.after(failures);
        let hash =
            xxh3_64_with_seed([id.ms, id.seq].map(u64::to_le_bytes).as_flattened(), failures);
        wait_ms * 3 / 4 + hash % (wait_ms / 2)
    }
}

impl Policy {
    pub(super) fn order_field(&self) -> Option<&str> {
        Some(&self.order.as_ref()?.field)
    }
}
