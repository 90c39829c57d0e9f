//! A consumer group.
//!
//! **Layout.** A cursor, a pending list, and a slab of consumers. Those are indexed by name, and the
//! ones with a subscription by how long they have waited.
//!
//! **Invariants.** Every pending item's owner is a consumer of its group.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use compact_str::CompactString;

use super::consumer::{Consumer, Subscription, Window};
use super::pending::{ConsumerSlot, Pending, PendingList};
use super::{EntryId, Policy};
use crate::structures::slab::{Chunk, Indexed, Slab};
use crate::structures::undo::Undo;

/// What a group takes with the first nodes of its indexes, and what each consumer adds.
/// It decides whether a COPY fits, so it is part of what a record means.
const GROUP_BYTES: usize = 1700;
const CONSUMER_BYTES: usize = 350;

/// A group's policy, and what it has to remember that Redis does not.
#[derive(Clone, Debug, Default)]
pub struct PolicyState {
    pub policy: Option<Arc<Policy>>,
    pub dead_letters: u64,
    /// Deliveries that raised an entry's count of them above 1.
    pub redeliveries: u64,
    /// No consumer will have been idle for too long before this.
    pub consumer_review_ms: Option<u64>,
    /// Entries that were trimmed while the group still needed them.
    pub lost: u64,
    /// The last of those, until a consumer has been told.
    pub untold_loss: Option<EntryId>,
}

/// How far a group has read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub last_delivered: EntryId,
    pub entries_read: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub(super) progress: Progress,
    pub(super) pending: PendingList,
    pub(super) policy_state: PolicyState,
    pub(super) consumers: Slab<Consumer>,
    by_wait: BTreeSet<(u64, ConsumerSlot)>,
    by_name: BTreeMap<CompactString, ConsumerSlot>,
    name_bytes: usize,
    pub(super) number: u32,
    pub(super) is_dirty: bool,
}

/// What changed in a group since the last checkpoint.
#[derive(Debug)]
pub struct GroupChanges {
    pub name: CompactString,
    pub progress: Progress,
    pub policy_state: PolicyState,
    pub consumers: Vec<(u32, Option<Chunk<Consumer>>)>,
    pub pending: Vec<(u32, Option<Chunk<Pending>>)>,
}

impl Group {
    /// Indexes a group loaded from disk.
    pub fn restored(
        progress: Progress,
        policy_state: PolicyState,
        consumers: Slab<Consumer>,
        pending: Slab<Pending>,
    ) -> Self {
        let pending = PendingList::from_slab(pending);
        Self { progress, policy_state, pending, ..Self::from_slab(consumers) }
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }

    pub fn pending(&self) -> &PendingList {
        &self.pending
    }

    pub fn policy(&self) -> Option<&Policy> {
        self.policy_state.policy.as_deref()
    }

    pub fn policy_state(&self) -> &PolicyState {
        &self.policy_state
    }

    pub fn dead_letters(&self) -> u64 {
        self.policy_state.dead_letters
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        let due_ms = self.pending.first_due().map(|(due_ms, _)| due_ms);
        due_ms.into_iter().chain(self.policy_state.consumer_review_ms).min()
    }

    pub fn consumer_count(&self) -> u64 {
        self.consumers.len() as u64
    }

    pub fn slot_of(&self, name: &str) -> Option<ConsumerSlot> {
        self.by_name.get(name).copied()
    }

    pub fn consumer(&self, slot: ConsumerSlot) -> &Consumer {
        &self.consumers[slot]
    }

    /// The consumers from this name on, by name.
    pub fn consumers_from(&self, name: &str) -> impl Iterator<Item = (ConsumerSlot, &Consumer)> {
        let slots = self.by_name.range::<str, _>((Bound::Included(name), Bound::Unbounded));
        slots.map(|(_, &slot)| (slot, &self.consumers[slot]))
    }

    /// Notes that a consumer was here, creating it if needed.
    pub fn see(&mut self, name: &str, now_ms: u64) -> ConsumerSlot {
        if let Some(slot) = self.slot_of(name) {
            self.consumers.get_mut(slot).seen_ms = now_ms;
            return slot;
        }
        let consumer = Consumer { name: name.into(), seen_ms: now_ms, ..Consumer::default() };
        let slot = self.consumers.insert(consumer);
        self.index(slot);
        let timeout_ms = self.policy().and_then(|policy| policy.consumer_timeout_ms);
        let review_ms = timeout_ms.map(|ms| now_ms.saturating_add(ms));
        self.policy_state.consumer_review_ms =
            review_ms.into_iter().chain(self.policy_state.consumer_review_ms).min();
        slot
    }

    /// Longest waiting first.
    pub(super) fn subscribers(&self) -> impl Iterator<Item = (ConsumerSlot, Subscription)> {
        self.by_wait
            .iter()
            .filter_map(|&(_, slot)| Some((slot, self.consumers[slot].subscription?)))
    }

    /// Notes where a consumer waits. It keeps its place in line unless it `was_served`.
    pub fn subscribe(&mut self, slot: ConsumerSlot, node: u64, window: Window, was_served: bool) {
        let last = self.by_wait.last().map_or(0, |&(sequence, _)| sequence);
        let kept = self.unsubscribe(slot).filter(|_| !was_served);
        let sequence = kept.map_or(last + 1, |it| it.sequence);
        self.consumers.get_mut(slot).subscription = Some(Subscription { node, window, sequence });
        self.by_wait.insert((sequence, slot));
    }

    pub fn unsubscribe(&mut self, slot: ConsumerSlot) -> Option<Subscription> {
        let subscription = self.consumers.get_mut(slot).subscription.take()?;
        self.by_wait.remove(&(subscription.sequence, slot));
        Some(subscription)
    }

    /// The last entry that was lost to a trim, if no consumer has been told of it.
    pub fn take_untold_loss(&mut self) -> Option<EntryId> {
        self.policy_state.untold_loss.take()
    }

    /// Whether the consumer holds a suspect, and has held nothing else since it got that.
    pub fn is_trying_suspect(&self, slot: ConsumerSlot) -> bool {
        let mut held = self.pending.range_of(slot, EntryId::MIN..=EntryId::MAX);
        self.consumers[slot].holds_lone_entry && held.next().is_some_and(Pending::is_suspect)
    }

    /// Every entry up to this ID has been read and acknowledged.
    pub(super) fn acknowledged_through(&self) -> EntryId {
        let before_pending =
            self.pending.first_from(EntryId::MIN).map(|id| id.previous().unwrap_or(id));
        self.progress.last_delivered.min(before_pending.unwrap_or(EntryId::MAX))
    }

    /// The consumer must hold nothing.
    pub(super) fn forget_consumer(&mut self, slot: ConsumerSlot) {
        self.release(slot);
    }

    /// Its name and subscription must stay as they are.
    pub(super) fn consumer_mut(&mut self, slot: ConsumerSlot) -> &mut Consumer {
        self.consumers.get_mut(slot)
    }

    /// What consumers did under other deadlines is held against none of them.
    pub(super) fn forget_conduct(&mut self) {
        for slot in Vec::from_iter(self.by_name.values().copied()) {
            let consumer = self.consumers.get_mut(slot);
            consumer.stuck_on = None;
            consumer.holds_lone_entry = false;
        }
    }

    pub(super) fn replace_policy(
        &mut self,
        policy: Option<Arc<Policy>>,
        now_ms: u64,
    ) -> Option<Arc<Policy>> {
        self.policy_state.consumer_review_ms =
            policy.as_ref().and_then(|it| it.consumer_timeout_ms).map(|_| now_ms);
        std::mem::replace(&mut self.policy_state.policy, policy)
    }

    /// Removes the consumers that hold nothing and have been idle for too long, if that is due.
    pub(super) fn review_consumers(&mut self, now_ms: u64) {
        let is_due =
            self.policy_state.consumer_review_ms.is_some_and(|review_ms| review_ms <= now_ms);
        let Some(timeout_ms) =
            self.policy().and_then(|it| it.consumer_timeout_ms).filter(|_| is_due)
        else {
            return;
        };
        let ends = self
            .consumers
            .iter_from(0)
            .map(|(slot, it)| (slot, it.seen_ms.saturating_add(timeout_ms)));
        let mut next_ms = None::<u64>;
        for (slot, mut end_ms) in ends.collect::<Vec<_>>() {
            if end_ms <= now_ms && self.pending.held_by(slot).count() == 0 {
                self.forget_consumer(slot);
                continue;
            } else if end_ms <= now_ms {
                end_ms = now_ms.saturating_add(timeout_ms);
            }
            next_ms = Some(next_ms.map_or(end_ms, |ms| ms.min(end_ms)));
        }
        // A review looks at every consumer, so those whose times are close share one.
        self.policy_state.consumer_review_ms = next_ms.map(|ms| ms.max(now_ms + timeout_ms / 16));
    }

    pub fn mark_active(&mut self, slot: ConsumerSlot, now_ms: u64) {
        self.consumers.get_mut(slot).active_ms = Some(now_ms);
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let consumers = self.consumers.len() * CONSUMER_BYTES + 2 * self.name_bytes;
        GROUP_BYTES + consumers + self.pending.heap_bytes()
    }
}

impl Indexed for Group {
    type Item = Consumer;

    fn slab(&mut self) -> &mut Slab<Consumer> {
        &mut self.consumers
    }

    fn index(&mut self, slot: ConsumerSlot) {
        let consumer = &self.consumers[slot];
        self.by_wait.extend(consumer.subscription.map(|it| (it.sequence, slot)));
        self.by_name.insert(consumer.name.clone(), slot);
        self.name_bytes += consumer.name.len();
    }

    fn release(&mut self, slot: ConsumerSlot) -> Consumer {
        self.unsubscribe(slot);
        let consumer = self.consumers.remove(slot);
        self.by_name.remove(&consumer.name);
        self.name_bytes -= consumer.name.len();
        consumer
    }
}

impl Undo for Group {
    type Mark = (Progress, PolicyState);

    fn begin(&mut self) -> Self::Mark {
        self.consumers.open_journal();
        self.pending.slab().open_journal();
        (self.progress, self.policy_state.clone())
    }

    fn keep(&mut self) {
        self.consumers.close_journal();
        self.pending.slab().close_journal();
    }

    fn undo(&mut self, mark: Self::Mark) {
        self.undo_slots();
        self.pending.undo_slots();
        (self.progress, self.policy_state) = mark;
    }
}
