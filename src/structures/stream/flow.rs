//! How much a group may deliver, and to whom.
//!
//! A node knows only the consumers that wait at it. So in a cluster each delivery also notes where its
//! consumer waits, and every node works out the same shares from that, and takes only its own.

use super::consumer::{Subscription, Window};
use super::group::Group;
use super::pending::ConsumerSlot;
use super::{Allowance, Moment};

/// Entries are shared among this many of the subscribers that have waited longest.
const SHARERS_MAX: usize = 256;

/// What one subscriber should be given of a backlog.
pub struct Share {
    pub consumer: ConsumerSlot,
    pub node: u64,
    pub entries: u64,
}

impl Group {
    /// How many more entries the policy lets the consumers hold together.
    pub fn openings(&self, now: Moment) -> u64 {
        match self.policy().and_then(|policy| policy.max_pending) {
            Some(most) if now.is_current() => most.saturating_sub(self.pending.delivered()),
            _ => u64::MAX,
        }
    }

    /// How many more entries the policy lets the cursor pass, whatever becomes of them.
    pub fn intake(&self, now: Moment) -> u64 {
        let Some(policy) = self.policy() else { return u64::MAX };
        let held_back = self.pending.held_back();
        let counted = if now.is_current() {
            self.pending.delivered()
        } else {
            self.pending.len() - held_back
        };
        let left =
            |most: Option<u64>, used: u64| most.map_or(u64::MAX, |it| it.saturating_sub(used));
        let max_held_back = policy.order.as_ref().map(|order| order.max_held_back);
        left(policy.max_pending, counted).min(left(max_held_back, held_back))
    }

    /// How much more a consumer may be given.
    pub fn capacity(&self, slot: Option<ConsumerSlot>, window: Window, now: Moment) -> Allowance {
        let held = slot.map(|slot| self.pending.held_by(slot));
        let count = held.map_or(0, |held| held.count());
        let limit = match slot {
            _ if window == Window::UNLIMITED => u64::MAX,
            // A suspect is tried alone, so busy subscribers run dry until one is free for it.
            Some(_) if count > 0 && self.pending.suspects() > 0 => 0,
            Some(slot) if self.is_trying_suspect(slot) => 0,
            _ => self.window_of(slot, window, now),
        };
        Allowance {
            entries: limit.saturating_sub(count),
            bytes: window.bytes_max.saturating_sub(held.map_or(0, |held| held.weight())),
        }
    }

    fn window_of(&self, slot: Option<ConsumerSlot>, window: Window, now: Moment) -> u64 {
        let consumer = slot.map(|slot| self.consumer(slot));
        match window.entries_min {
            _ if consumer.is_some_and(|it| it.stuck_on.is_some()) => 1,
            0 => window.entries_max,
            least => window
                .entries_max
                .min(least.saturating_add(consumer.map_or(0, |it| it.rate(now.ms)))),
        }
    }

    /// Whether any consumer is thought to wait at a node other than this one.
    pub fn has_subscribers_beyond(&self, node: u64) -> bool {
        self.subscribers().take(SHARERS_MAX).any(|(_, subscription)| subscription.node != node)
    }

    /// Divides a backlog so that the subscribers come to hold as nearly the same as they can. So a
    /// share stays the same while the other nodes' deliveries are on their way.
    pub fn shares(&self, mut backlog: u64, now: Moment) -> Vec<Share> {
        struct Sharer {
            share: Share,
            held: u64,
            most: u64,
        }
        let sharer = |(consumer, Subscription { node, window, .. })| {
            let held = self.pending.held_by(consumer).count();
            let most = held + self.capacity(Some(consumer), window, now).entries.min(backlog);
            Sharer { share: Share { consumer, node, entries: 0 }, held, most }
        };
        let mut sharers = Vec::from_iter(self.subscribers().take(SHARERS_MAX).map(sharer));

        // Find the highest level to which the backlog can bring them all.
        let to_reach = |it: &Sharer, level: u64| level.clamp(it.held, it.most) - it.held;
        let mut level = 0;
        let mut too_high = sharers.iter().map(|it| it.most + 1).max().unwrap_or(1);
        while level + 1 < too_high {
            let middle = level.midpoint(too_high);
            if sharers.iter().map(|it| to_reach(it, middle)).sum::<u64>() <= backlog {
                level = middle;
            } else {
                too_high = middle;
            }
        }
        backlog -= sharers.iter().map(|it| to_reach(it, level)).sum::<u64>();
        for sharer in &mut sharers {
            // What is left goes to those that have waited longest.
            let extra = (to_reach(sharer, level + 1) - to_reach(sharer, level)).min(backlog);
            backlog -= extra;
            sharer.share.entries = to_reach(sharer, level) + extra;
        }
        sharers.into_iter().map(|it| it.share).filter(|share| share.entries > 0).collect()
    }
}
