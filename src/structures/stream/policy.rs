//! What a group does by itself about entries that are not acknowledged.

use std::num::NonZeroU64;

use bytes::Bytes;
use compact_str::CompactString;

/// A hash of the value that entries are ordered by. Two values that collide only wait for each other.
pub type Lane = NonZeroU64;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub ack_deadline_ms: Option<u64>,
    pub backoff: Option<Backoff>,
    /// Set only with `dead_letter_key`.
    pub max_deliveries: Option<u64>,
    pub dead_letter_key: Option<CompactString>,
    pub order: Option<Order>,
    /// Does not count entries that are held back.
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

impl Policy {
    pub(super) fn is_exhausted(&self, deliveries: u64) -> bool {
        self.max_deliveries.is_some_and(|most| deliveries >= most)
    }

    /// The wait after this many failed deliveries, which doubles each time.
    pub(super) fn backoff_ms(&self, deliveries: u64) -> u64 {
        self.backoff.map_or(0, |Backoff { initial_ms, max_ms }| {
            initial_ms.saturating_mul(1 << deliveries.saturating_sub(1).min(63)).min(max_ms)
        })
    }

    pub(super) fn order_field(&self) -> Option<&str> {
        Some(&self.order.as_ref()?.field)
    }
}
