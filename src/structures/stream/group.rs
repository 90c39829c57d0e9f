//! Consumer groups and their consumers.
//!
//! **Layout.** A group is a cursor, a slab of consumers with an index by name, and a pending list.
//! Groups are kept by name, and known to a checkpoint by a number that is never reused.
//!
//! **Invariants.** Every pending item's owner is a consumer of its group. A group is changed only
//! through [`GroupMut`], which marks it as dirty and keeps the memory estimate current.

use std::collections::BTreeMap;
use std::ops::{Bound, Deref, DerefMut};
use std::sync::Arc;

use compact_str::CompactString;

use super::pending::{ConsumerSlot, Pending, PendingList};
use super::{EntryId, Policy};
use crate::structures::slab::{Chunk, Slab};

/// What a group takes with the first nodes of its indexes, and what each consumer adds.
const GROUP_BYTES: usize = 1400;
const CONSUMER_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Consumer {
    pub name: CompactString,
    /// When it last tried to read or claim.
    pub seen_ms: u64,
    /// When it last got an entry.
    pub active_ms: Option<u64>,
    /// It let a deadline pass, and has acknowledged nothing since. A hint, which is not saved.
    pub has_lapsed: bool,
}

/// A group's policy, and what carrying it out has to remember.
#[derive(Clone, Debug, Default)]
pub struct PolicyState {
    pub policy: Option<Arc<Policy>>,
    pub dead_letters: u64,
    /// No consumer will have been idle for too long before this.
    pub consumer_review_ms: Option<u64>,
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
    consumers: Slab<Consumer>,
    by_name: BTreeMap<CompactString, ConsumerSlot>,
    name_bytes: usize,
    number: u32,
    is_dirty: bool,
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
        let named = || consumers.iter_from(0).map(|(slot, it)| (it.name.clone(), slot));
        Self {
            progress,
            policy_state,
            pending: PendingList::from_slab(pending),
            by_name: named().collect(),
            name_bytes: named().map(|(name, _)| name.len()).sum(),
            consumers,
            ..Self::default()
        }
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

    /// How many more entries the policy lets the cursor pass, whatever becomes of them.
    pub fn intake(&self) -> u64 {
        let Some(policy) = self.policy() else { return u64::MAX };
        let held_back = self.pending.held_back();
        let left =
            |most: Option<u64>, used: u64| most.map_or(u64::MAX, |it| it.saturating_sub(used));
        let to_deliver = left(policy.max_pending, self.pending.len() - held_back);
        to_deliver.min(left(policy.order.as_ref().map(|order| order.max_held_back), held_back))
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
        let consumer =
            Consumer { name: name.into(), seen_ms: now_ms, active_ms: None, has_lapsed: false };
        let slot = self.consumers.insert(consumer);
        self.by_name.insert(name.into(), slot);
        self.name_bytes += name.len();
        let timeout_ms = self.policy().and_then(|policy| policy.consumer_timeout_ms);
        let review_ms = timeout_ms.map(|ms| now_ms.saturating_add(ms));
        self.policy_state.consumer_review_ms =
            review_ms.into_iter().chain(self.policy_state.consumer_review_ms).min();
        slot
    }

    /// Returns whether the entry was pending.
    pub fn acknowledge(&mut self, id: EntryId) -> bool {
        let Some(item) = self.pending.remove(id) else { return false };
        if let Some(owner) = item.owner().filter(|&owner| self.consumers[owner].has_lapsed) {
            self.consumers.get_mut(owner).has_lapsed = false;
        }
        true
    }

    /// Every entry up to this ID has been read and acknowledged.
    pub(super) fn acknowledged_through(&self) -> EntryId {
        let before_pending =
            self.pending.first_from(EntryId::MIN).map(|id| id.previous().unwrap_or(id));
        self.progress.last_delivered.min(before_pending.unwrap_or(EntryId::MAX))
    }

    /// The consumer must hold nothing.
    pub(super) fn forget_consumer(&mut self, slot: ConsumerSlot) {
        let name = self.consumers.remove(slot).name;
        self.by_name.remove(&name);
        self.name_bytes -= name.len();
    }

    pub(super) fn note_lapse(&mut self, slot: ConsumerSlot) {
        self.consumers.get_mut(slot).has_lapsed = true;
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

    fn heap_bytes(&self) -> usize {
        let consumers = self.consumers.len() * CONSUMER_BYTES + 2 * self.name_bytes;
        GROUP_BYTES + consumers + self.pending.heap_bytes()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Groups {
    by_name: BTreeMap<CompactString, Box<Group>>,
    next_number: u32,
    /// The numbers of the groups removed since the last checkpoint.
    removed: Vec<u32>,
    heap_bytes: usize,
}

impl Groups {
    pub fn count(&self) -> u64 {
        self.by_name.len() as u64
    }

    pub fn get(&self, name: &str) -> Option<&Group> {
        self.by_name.get(name).map(Box::as_ref)
    }

    /// The groups from this name on, by name.
    pub fn iter_from(&self, name: &str) -> impl Iterator<Item = (&str, &Group)> {
        let groups = self.by_name.range::<str, _>((Bound::Included(name), Bound::Unbounded));
        groups.map(|(name, group)| (name.as_str(), group.as_ref()))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Group> {
        self.by_name.values().map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, name: &str) -> Option<GroupMut<'_>> {
        Some(GroupMut::new(self.by_name.get_mut(name)?, &mut self.heap_bytes))
    }

    /// Returns false if the name is taken.
    pub(super) fn create(&mut self, name: &str, progress: Progress) -> bool {
        if self.by_name.contains_key(name) {
            return false;
        }
        let group = Group { progress, is_dirty: true, ..Group::default() };
        self.restore(self.next_number, name, group);
        true
    }

    pub(super) fn remove(&mut self, name: &str) -> bool {
        let Some(group) = self.by_name.remove(name) else {
            return false;
        };
        self.heap_bytes -= group.heap_bytes() + name.len();
        self.removed.push(group.number);
        true
    }

    /// Whether any group has yet to read this entry, or to acknowledge it.
    pub(super) fn need(&self, id: EntryId) -> bool {
        let needs = |it: &Group| it.progress.last_delivered < id || it.pending.get(id).is_some();
        self.iter().any(needs)
    }

    /// Lets `change` alter each group that `is_affected`.
    pub(super) fn change_where(
        &mut self,
        is_affected: impl Fn(&Group) -> bool,
        change: impl Fn(&mut Group),
    ) {
        for group in self.by_name.values_mut().filter(|it| is_affected(it)) {
            change(&mut GroupMut::new(group, &mut self.heap_bytes));
        }
    }

    /// The groups changed since the last call, by number. `None` is one that was removed.
    pub(super) fn take_dirty(&mut self) -> Vec<(u32, Option<GroupChanges>)> {
        let mut changed: Vec<_> = self.removed.drain(..).map(|it| (it, None)).collect();
        for (name, group) in &mut self.by_name {
            if std::mem::take(&mut group.is_dirty) {
                let changes = GroupChanges {
                    name: name.clone(),
                    progress: group.progress,
                    policy_state: group.policy_state.clone(),
                    consumers: group.consumers.take_dirty(),
                    pending: group.pending.take_dirty(),
                };
                changed.push((group.number, Some(changes)));
            }
        }
        changed.sort_unstable_by_key(|&(number, _)| number);
        changed
    }

    pub(super) fn mark_all_dirty(&mut self) {
        for group in self.by_name.values_mut() {
            group.is_dirty = true;
            group.consumers.mark_all_dirty();
            group.pending.mark_all_dirty();
        }
    }

    /// Puts back a saved group. They must come in order of number.
    pub(super) fn restore(&mut self, number: u32, name: &str, group: Group) {
        self.next_number = number + 1;
        self.heap_bytes += group.heap_bytes() + name.len();
        self.by_name.insert(name.into(), Box::new(Group { number, ..group }));
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }
}

/// A group that is being changed. Its memory is out of the total until this is dropped.
pub struct GroupMut<'a> {
    group: &'a mut Group,
    total_bytes: &'a mut usize,
}

impl<'a> GroupMut<'a> {
    fn new(group: &'a mut Group, total_bytes: &'a mut usize) -> Self {
        group.is_dirty = true;
        *total_bytes -= group.heap_bytes();
        Self { group, total_bytes }
    }
}

impl Drop for GroupMut<'_> {
    fn drop(&mut self) {
        *self.total_bytes += self.group.heap_bytes();
    }
}

impl Deref for GroupMut<'_> {
    type Target = Group;

    fn deref(&self) -> &Group {
        self.group
    }
}

impl DerefMut for GroupMut<'_> {
    fn deref_mut(&mut self) -> &mut Group {
        self.group
    }
}
