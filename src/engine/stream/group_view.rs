//! What a delivery would find, so that one is logged only when it has something to deliver.
//!
//! The answers take no I/O and may be too high. But none is above zero unless a delivery would
//! make progress, or a waiting subscriber would spin.

use crate::api::Result;
use crate::engine::Context;
use crate::format::Delivery;
use crate::structures::stream::{Consumer, Group, Moment, Share, Stream};

/// One group of one stream.
pub struct GroupView<'a> {
    stream: &'a Stream,
    group: &'a Group,
    now: Moment,
}

impl<'a> GroupView<'a> {
    pub fn new(context: &'a Context, key: &str, group: &str) -> Result<Self> {
        context.group(key, group).map(|(stream, group)| Self { stream, group, now: context.now() })
    }

    /// How many new entries any consumer could be given. Counting stops once past `enough`.
    pub fn backlog(&self, enough: u64) -> u64 {
        let after = self.group.progress().last_delivered;
        let intake = self.group.intake(self.now);
        self.stream.entries().estimate_after(after, enough.min(intake)).min(intake)
    }

    /// How many pending entries wait for any consumer.
    pub fn retries(&self) -> u64 {
        self.group.pending().ready().min(self.group.openings(self.now))
    }

    /// How many wait for a consumer that holds nothing.
    pub fn suspects(&self) -> u64 {
        self.group.pending().suspects().min(self.group.openings(self.now))
    }

    pub fn ack_deadline_ms(&self) -> Option<u64> {
        self.group.policy()?.ack_deadline_ms
    }

    pub fn is_stuck(&self, consumer: &str) -> bool {
        self.consumer(consumer).is_some_and(|it| it.stuck_on.is_some())
    }

    pub fn holds_nothing(&self, consumer: &str) -> bool {
        self.held_by(consumer) == 0
    }

    pub fn held_by(&self, consumer: &str) -> u64 {
        self.group.slot_of(consumer).map_or(0, |slot| self.group.pending().held_by(slot).count())
    }

    /// Whether a subscriber to all of these must be given nothing until it holds nothing, so that a
    /// suspect of one stream has no company from another.
    pub fn must_run_dry<'b>(
        views: impl Iterator<Item = &'b Self> + Clone,
        consumer: &str,
        holds_elsewhere: bool,
    ) -> bool
    where
        Self: 'b,
    {
        let has_suspect = |view: &Self| {
            view.group.pending().suspects() > 0
                || view
                    .group
                    .slot_of(consumer)
                    .is_some_and(|slot| view.group.is_trying_suspect(slot))
        };
        views.clone().any(has_suspect)
            && (holds_elsewhere || views.clone().any(|view| !view.holds_nothing(consumer)))
    }

    /// Whether the consumer holds one entry, and has held nothing else in any stream since it got that.
    pub fn holds_lone_entry(&self, consumer: &str) -> bool {
        self.consumer(consumer).is_some_and(|it| it.holds_lone_entry)
            && !self.holds_nothing(consumer)
    }

    /// Whether other nodes know that the consumer waits.
    pub fn is_subscribed(&self, consumer: &str) -> bool {
        self.consumer(consumer).is_some_and(|it| it.subscription.is_some())
    }

    pub fn has_subscribers_beyond(&self, node: u64) -> bool {
        self.group.has_subscribers_beyond(node)
    }

    /// What the subscribers at all nodes should be given of this many entries.
    pub fn shares(&self, backlog: u64) -> impl Iterator<Item = (&Consumer, Share)> {
        self.group
            .shares(backlog, self.now)
            .into_iter()
            .map(|share| (self.group.consumer(share.consumer), share))
    }

    fn consumer(&self, name: &str) -> Option<&Consumer> {
        self.group.slot_of(name).map(|slot| self.group.consumer(slot))
    }

    /// When a waiting consumer must next be seen, so that it is not removed as idle.
    pub fn keepalive_ms(&self, consumer: &str) -> Option<u64> {
        let timeout_ms = self.group.policy()?.consumer_timeout_ms?;
        Some(self.consumer(consumer).map_or(0, |it| it.seen_ms + timeout_ms / 2))
    }

    /// Whether the consumer holds less than the delivery's limits.
    pub fn has_capacity(&self, consumer: &str, delivery: &Delivery) -> bool {
        !self.group.capacity(self.group.slot_of(consumer), delivery.window(), self.now).is_spent()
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
