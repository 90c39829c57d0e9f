//! When members that have gone were last observed, so that a late position does not bring one back.
//!
//! **Layout.** A slab, which is what a checkpoint saves, with a hash table by name and a B-tree by expiry.
//!
//! **Invariants.** No name has both a tombstone and a member. One that has expired may still be here,
//! and counts for nothing.
//!
//! **Costs.** O(log n), and about 72 bytes for each. That is less than the member took, so removing frees memory.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use compact_str::CompactString;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::structures::rewind::Rewind;
use crate::structures::slab::{Indexed, Slab};

pub const TOMBSTONE_BYTES: usize = 72;

#[derive(Clone, Debug, PartialEq)]
pub struct Tombstone {
    pub name: CompactString,
    pub observed_ms: u64,
    pub expires_ms: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Tombstones {
    items: Slab<Tombstone>,
    by_name: HashTable<u32>,
    hasher: RandomState,
    by_expiry: BTreeSet<(u64, u32)>,
    long_name_bytes: usize,
}

impl Tombstones {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn observed_ms(&self, name: &str, now_ms: u64) -> Option<u64> {
        let tombstone = &self.items[self.slot_of(name)?];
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
        if let Some(slot) = self.slot_of(name) {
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
        self.items.len() * TOMBSTONE_BYTES + self.long_name_bytes
    }

    pub(super) fn may_rehash_within(&self, changes: usize) -> bool {
        super::may_rehash(&self.by_name, changes)
    }

    fn slot_of(&self, name: &str) -> Option<u32> {
        self.by_name.find(self.hasher.hash_one(name), |&it| self.items[it].name == name).copied()
    }
}

impl Indexed for Tombstones {
    type Item = Tombstone;

    fn slab(&mut self) -> &mut Slab<Tombstone> {
        &mut self.items
    }

    fn index(&mut self, slot: u32) {
        let Tombstone { name, expires_ms, .. } = &self.items[slot];
        let hash_of = |&it: &u32| self.hasher.hash_one(self.items[it].name.as_str());
        self.by_name.insert_unique(hash_of(&slot), slot, hash_of);
        self.by_expiry.insert((*expires_ms, slot));
        self.long_name_bytes += super::heap_bytes(name);
    }

    fn release(&mut self, slot: u32) -> Tombstone {
        let hash_of = |&it: &u32| self.hasher.hash_one(self.items[it].name.as_str());
        let found = self.by_name.find_entry(hash_of(&slot), |&it| it == slot);
        found.expect("a tombstone is in the table").remove();
        super::shrink_if_sparse(&mut self.by_name, hash_of);
        let tombstone = self.items.remove(slot);
        self.by_expiry.remove(&(tombstone.expires_ms, slot));
        self.long_name_bytes -= super::heap_bytes(&tombstone.name);
        tombstone
    }
}

crate::structures::slab::undo_by_slots!(Tombstones);
