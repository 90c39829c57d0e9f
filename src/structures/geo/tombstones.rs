//! When members that have gone were last observed, so that a late position does not bring one back.
//!
//! **Layout.** A slab, which is what a checkpoint saves, with B-trees by name and by expiry.
//!
//! **Invariants.** No name has both a tombstone and a member. One that has expired may still be here,
//! and counts for nothing.
//!
//! **Costs.** O(log n), and about 130 bytes for each.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;

use crate::structures::rewind::Rewind;
use crate::structures::slab::{Indexed, Slab};

pub const TOMBSTONE_BYTES: usize = 130;

#[derive(Clone, Debug, PartialEq)]
pub struct Tombstone {
    pub name: CompactString,
    pub observed_ms: u64,
    pub expires_ms: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Tombstones {
    items: Slab<Tombstone>,
    by_name: BTreeMap<CompactString, u32>,
    by_expiry: BTreeSet<(u64, u32)>,
    name_bytes: usize,
}

impl Tombstones {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn observed_ms(&self, name: &str, now_ms: u64) -> Option<u64> {
        let tombstone = &self.items[*self.by_name.get(name)?];
        (tombstone.expires_ms > now_ms).then_some(tombstone.observed_ms)
    }

    pub fn iter_from(&self, slot: u32) -> impl Iterator<Item = (u32, &Tombstone)> {
        self.items.iter_from(slot)
    }

    pub fn next_expiry_ms(&self) -> Option<u64> {
        Some(self.by_expiry.first()?.0)
    }

    /// Replaces any of the same name.
    pub(super) fn put(&mut self, tombstone: Tombstone) {
        self.remove(&tombstone.name);
        let slot = self.items.insert(tombstone);
        self.index(slot);
    }

    pub(super) fn remove(&mut self, name: &str) {
        if let Some(&slot) = self.by_name.get(name) {
            self.release(slot);
        }
    }

    pub(super) fn remove_first_to_expire(&mut self) {
        if let Some(&(_, slot)) = self.by_expiry.first() {
            self.release(slot);
        }
    }

    pub(super) fn rewind(&mut self, rewind: Rewind) {
        for (_, slot) in Vec::from_iter(self.by_expiry.range((rewind.to_ms, 0)..).copied()) {
            let old = self.release(slot);
            self.put(Tombstone { expires_ms: rewind.due(old.expires_ms), ..old });
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.items.len() * TOMBSTONE_BYTES + 2 * self.name_bytes
    }
}

impl Indexed for Tombstones {
    type Item = Tombstone;

    fn slab(&mut self) -> &mut Slab<Tombstone> {
        &mut self.items
    }

    fn index(&mut self, slot: u32) {
        let Tombstone { name, expires_ms, .. } = &self.items[slot];
        self.by_name.insert(name.clone(), slot);
        self.by_expiry.insert((*expires_ms, slot));
        self.name_bytes += name.len();
    }

    fn release(&mut self, slot: u32) -> Tombstone {
        let tombstone = self.items.remove(slot);
        self.by_name.remove(&tombstone.name);
        self.by_expiry.remove(&(tombstone.expires_ms, slot));
        self.name_bytes -= tombstone.name.len();
        tombstone
    }
}

crate::structures::slab::undo_by_slots!(Tombstones);
