//! What a fence must remember of a member, because it does not follow from the member's position.
//!
//! **Layout.** A slab, which is what a checkpoint saves, with B-trees by fence and member and by time.
//!
//! **Invariants.** A stay is of a member that its fence counts as inside. There is none unless the
//! member is in the margin or has yet to be reported as dwelling, so plain fences have none at all.
//!
//! **Costs.** O(log n), and about 160 bytes for each.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;

use crate::structures::rewind::Rewind;
use crate::structures::slab::{Indexed, Slab};

const STAY_BYTES: usize = 160;

#[derive(Clone, Debug, PartialEq)]
pub struct Stay {
    pub fence: CompactString,
    /// The member's slot.
    pub member: u32,
    /// It has left the area, but not the margin around it.
    pub is_in_margin: bool,
    /// When it will have stayed for long enough to be reported.
    pub dwell_ms: Option<u64>,
}

impl Stay {
    /// What one takes in a fence of this name.
    pub fn bytes(fence: &str) -> usize {
        STAY_BYTES + 2 * fence.len()
    }

    pub(super) fn says_anything(&self) -> bool {
        self.is_in_margin || self.dwell_ms.is_some()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Stays {
    items: Slab<Stay>,
    by_fence: BTreeMap<(CompactString, u32), u32>,
    by_dwell: BTreeSet<(u64, u32)>,
    name_bytes: usize,
}

impl Stays {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn iter_from(&self, slot: u32) -> impl Iterator<Item = (u32, &Stay)> {
        self.items.iter_from(slot)
    }

    pub(super) fn get(&self, fence: &CompactString, member: u32) -> Option<&Stay> {
        Some(&self.items[self.slot_of(fence, member)?])
    }

    /// By the member's slot.
    pub(super) fn within(&self, fence: &CompactString) -> impl Iterator<Item = &Stay> {
        let slots = self.by_fence.range((fence.clone(), 0)..=(fence.clone(), u32::MAX));
        slots.map(|(_, &slot)| &self.items[slot])
    }

    pub(super) fn first_to_dwell(&self) -> Option<&Stay> {
        Some(&self.items[self.by_dwell.first()?.1])
    }

    /// Replaces that of the same fence and member. One that says nothing is not kept.
    pub(super) fn put(&mut self, stay: Stay) {
        if let Some(slot) = self.slot_of(&stay.fence, stay.member) {
            self.release(slot);
        }
        if stay.says_anything() {
            let slot = self.items.insert(stay);
            self.index(slot);
        }
    }

    pub(super) fn rewind(&mut self, rewind: Rewind) {
        for (dwell_ms, slot) in Vec::from_iter(self.by_dwell.range((rewind.to_ms, 0)..).copied()) {
            let stay = self.release(slot);
            self.put(Stay { dwell_ms: Some(rewind.due(dwell_ms)), ..stay });
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.items.len() * STAY_BYTES + 2 * self.name_bytes
    }

    fn slot_of(&self, fence: &CompactString, member: u32) -> Option<u32> {
        self.by_fence.get(&(fence.clone(), member)).copied()
    }
}

impl Indexed for Stays {
    type Item = Stay;

    fn slab(&mut self) -> &mut Slab<Stay> {
        &mut self.items
    }

    fn index(&mut self, slot: u32) {
        let stay = &self.items[slot];
        self.by_fence.insert((stay.fence.clone(), stay.member), slot);
        self.by_dwell.extend(stay.dwell_ms.map(|ms| (ms, slot)));
        self.name_bytes += stay.fence.len();
    }

    fn release(&mut self, slot: u32) -> Stay {
        let stay = self.items.remove(slot);
        self.by_fence.remove(&(stay.fence.clone(), stay.member));
        stay.dwell_ms.map(|ms| self.by_dwell.remove(&(ms, slot)));
        self.name_bytes -= stay.fence.len();
        stay
    }
}

crate::structures::slab::undo_by_slots!(Stays);
