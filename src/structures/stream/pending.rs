//! The entries that a group has delivered and that nobody has acknowledged.
//!
//! **Layout.** Items live in a slab, which is all that a checkpoint saves. Three indexes are
//! rebuilt on loading: by ID, by owner, and by time of delivery.
//!
//! **Invariants.** Every item is in `by_id`; in `by_owner` unless it was nacked; and in `by_time`
//! unless its entry is known to be deleted.
//!
//! **Costs.** Every change is O(log n). An item takes about 170 bytes with its indexes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::EntryId;
use crate::structures::slab::{Chunk, Slab};

const ITEM_BYTES: usize = 170;

/// A consumer's slot in its group.
pub type ConsumerSlot = u32;

#[derive(Clone, Debug, PartialEq)]
pub struct Pending {
    pub id: EntryId,
    /// `None` after a nack.
    pub owner: Option<ConsumerSlot>,
    pub delivered_ms: u64,
    pub deliveries: u64,
    /// Orders items that have the same time. The list assigns it.
    pub turn: u64,
    /// Counts towards the owner's bytes in flight.
    pub weight: u32,
    /// A claiming read found the entry gone, so later ones need not look again.
    pub is_deleted: bool,
}

impl Pending {
    pub fn idle_ms(&self, now_ms: u64) -> u64 {
        now_ms.saturating_sub(self.delivered_ms)
    }

    /// An item with no owner is as idle as can be.
    pub fn is_idle_for(&self, min_idle_ms: u64, now_ms: u64) -> bool {
        self.owner.is_none() || self.idle_ms(now_ms) >= min_idle_ms
    }

    /// Nacked items come first, in the order of their nacks.
    fn time_key(&self) -> (u64, u64) {
        (self.owner.map_or(0, |_| self.delivered_ms + 1), self.turn)
    }
}

/// What one consumer holds.
#[derive(Clone, Debug, Default)]
pub struct Holding {
    ids: BTreeSet<EntryId>,
    weight: u64,
}

impl Holding {
    pub fn count(&self) -> u64 {
        self.ids.len() as u64
    }

    pub fn weight(&self) -> u64 {
        self.weight
    }
}

static NOTHING_HELD: Holding = Holding { ids: BTreeSet::new(), weight: 0 };

#[derive(Clone, Debug, Default)]
pub struct PendingList {
    items: Slab<Pending>,
    by_id: BTreeMap<EntryId, u32>,
    by_owner: Vec<Holding>,
    by_time: BTreeMap<(u64, u64), u32>,
    unowned: u64,
    next_turn: u64,
}

impl PendingList {
    pub fn len(&self) -> u64 {
        self.items.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// How many items were nacked and not claimed since.
    pub fn unowned(&self) -> u64 {
        self.unowned
    }

    pub fn get(&self, id: EntryId) -> Option<&Pending> {
        Some(&self.items[*self.by_id.get(&id)?])
    }

    /// The lowest pending ID from this one on.
    pub fn first_from(&self, id: EntryId) -> Option<EntryId> {
        Some(*self.by_id.range(id..).next()?.0)
    }

    pub fn held_by(&self, owner: ConsumerSlot) -> &Holding {
        self.by_owner.get(owner as usize).unwrap_or(&NOTHING_HELD)
    }

    /// The items within `ids`, in ID order.
    pub fn range(&self, ids: RangeInclusive<EntryId>) -> impl DoubleEndedIterator<Item = &Pending> {
        let slots = (!ids.is_empty()).then(|| self.by_id.range(ids));
        slots.into_iter().flatten().map(|(_, &slot)| &self.items[slot])
    }

    /// One consumer's items within `ids`, in ID order.
    pub fn range_of(
        &self,
        owner: ConsumerSlot,
        ids: RangeInclusive<EntryId>,
    ) -> impl Iterator<Item = &Pending> {
        let held = (!ids.is_empty()).then(|| self.held_by(owner).ids.range(ids));
        held.into_iter().flatten().filter_map(|&id| self.get(id))
    }

    /// Longest idle first, without those known to be deleted.
    pub fn by_idleness(&self) -> impl Iterator<Item = &Pending> {
        self.by_time.values().map(|&slot| &self.items[slot])
    }

    /// Adds an item, or replaces the one with its ID.
    pub(super) fn put(&mut self, mut item: Pending) {
        item.turn = self.next_turn;
        let slot = self.items.insert(item);
        if let Some(replaced) = self.by_id.insert(self.items[slot].id, slot) {
            self.release(replaced);
        }
        self.index(slot);
    }

    pub(super) fn remove(&mut self, id: EntryId) -> Option<Pending> {
        let slot = self.by_id.remove(&id)?;
        Some(self.release(slot))
    }

    pub(super) fn take_dirty(&mut self) -> Vec<(u32, Option<Chunk<Pending>>)> {
        self.items.take_dirty()
    }

    pub(super) fn mark_all_dirty(&mut self) {
        self.items.mark_all_dirty();
    }

    pub(super) fn from_slab(items: Slab<Pending>) -> Self {
        let by_id: BTreeMap<_, _> = items.iter_from(0).map(|(slot, it)| (it.id, slot)).collect();
        let mut list = Self { items, ..Self::default() };
        by_id.values().for_each(|&slot| list.index(slot));
        Self { by_id, ..list }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.items.len() * ITEM_BYTES
    }

    fn index(&mut self, slot: u32) {
        let item = &self.items[slot];
        self.next_turn = self.next_turn.max(item.turn + 1);
        if !item.is_deleted {
            self.by_time.insert(item.time_key(), slot);
        }
        let Some(owner) = item.owner.map(|owner| owner as usize) else {
            self.unowned += 1;
            return;
        };
        if self.by_owner.len() <= owner {
            self.by_owner.resize_with(owner + 1, Holding::default);
        }
        self.by_owner[owner].ids.insert(item.id);
        self.by_owner[owner].weight += u64::from(item.weight);
    }

    /// Frees a slot that `by_id` no longer names.
    fn release(&mut self, slot: u32) -> Pending {
        let item = self.items.remove(slot);
        self.by_time.remove(&item.time_key());
        match item.owner {
            Some(owner) => {
                let holding = &mut self.by_owner[owner as usize];
                holding.ids.remove(&item.id);
                holding.weight -= u64::from(item.weight);
            }
            None => self.unowned -= 1,
        }
        item
    }
}
