//! What a delivery would find, so that one is logged only when it has something to deliver.
//!
//! The answers take no I/O and may be too high. But none is above zero unless a delivery would
//! make progress, or a waiting subscriber would spin.

use super::delivery::capacity;
use crate::api::Result;
use crate::engine::Context;
use crate::format::Delivery;
use crate::structures::stream::{Group, Stream};

/// One group of one stream.
pub struct GroupView<'a> {
    stream: &'a Stream,
    group: &'a Group,
}

impl<'a> GroupView<'a> {
    pub fn new(context: &'a Context, key: &str, group: &str) -> Result<Self> {
        context.group(key, group).map(|(stream, group)| Self { stream, group })
    }

    /// How many new entries any consumer could be given. Counting stops once past `enough`.
    pub fn backlog(&self, enough: u64) -> u64 {
        let after = self.group.progress().last_delivered;
        let intake = self.group.intake();
        self.stream.entries().estimate_after(after, enough.min(intake)).min(intake)
    }

    /// How many pending entries wait for any consumer.
    pub fn retries(&self) -> u64 {
        self.group.pending().ready()
    }

    pub fn has_lapsed(&self, consumer: &str) -> bool {
        self.group.slot_of(consumer).is_some_and(|slot| self.group.consumer(slot).has_lapsed)
    }

    /// When a waiting consumer must next be seen, so that it is not removed as idle.
    pub fn keepalive_ms(&self, consumer: &str) -> Option<u64> {
        let timeout_ms = self.group.policy()?.consumer_timeout_ms?;
        let seen_ms = self.group.slot_of(consumer).map(|slot| self.group.consumer(slot).seen_ms);
        Some(seen_ms.map_or(0, |ms| ms + timeout_ms / 2))
    }

    /// Whether the consumer holds less than the delivery's limits.
    pub fn has_capacity(&self, consumer: &str, delivery: &Delivery) -> bool {
        !capacity(self.group, consumer, delivery.in_flight()).is_spent()
    }

    /// When the first pending entry will have been idle this long.
    pub fn claimable_at_ms(&self, min_idle_ms: u64) -> Option<u64> {
        let longest_idle = self.group.pending().by_idleness().next()?;
        Some(
            longest_idle
                .owner()
                .map_or(0, |_| longest_idle.delivered_ms.saturating_add(min_idle_ms)),
        )
    }
}
