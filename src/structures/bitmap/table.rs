//! The pages of one bitmap by index, and which of them a checkpoint has yet to see.
//!
//! Page 0 is inline, so a short string allocates no tree; the others are in a B-tree, which clones
//! share until one is written to. A page that loses its last bit keeps its slot until `take_dirty` has
//! reported it. The totals are kept in step by `update`, which is the only way to change a page.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use super::page::{ABSENT, Page};
use crate::structures::undo::{Journal, Undo};

/// The standard B-tree's leaf: eleven entries and a header.
const TREE_NODE_BYTES: usize = 11 * (size_of::<u16>() + size_of::<Slot>()) + 18;
/// Its nodes are a little over half full.
const SLOTS_PER_NODE: usize = 7;

#[derive(Clone, Debug)]
struct Slot {
    page: Page,
    dirty: bool,
}

impl Default for Slot {
    fn default() -> Self {
        Self { page: ABSENT.clone(), dirty: false }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct PageTable {
    first: Slot,
    later: Option<Arc<BTreeMap<u16, Slot>>>,
    totals: Totals,
    journal: Journal<u16, Page>,
}

#[derive(Clone, Debug, Default)]
struct Totals {
    present: u32,
    page_bytes: u32,
    edits: u64,
}

impl Totals {
    fn update(&mut self, slot: &mut Slot, change: impl FnOnce(&mut Page) -> bool) -> bool {
        self.present -= u32::from(!slot.page.is_absent());
        self.page_bytes -= slot.page.heap_bytes() as u32;
        let changed = change(&mut slot.page);
        self.present += u32::from(!slot.page.is_absent());
        self.page_bytes += slot.page.heap_bytes() as u32;
        self.edits += u64::from(changed);
        slot.dirty |= changed;
        changed
    }
}

impl PageTable {
    pub fn present(&self) -> usize {
        self.totals.present as usize
    }

    pub fn heap_bytes(&self) -> usize {
        self.totals.page_bytes as usize
            + self.later().len().div_ceil(SLOTS_PER_NODE) * TREE_NODE_BYTES
    }

    pub fn edits(&self) -> u64 {
        self.totals.edits
    }

    pub fn get(&self, index: u16) -> &Page {
        match index {
            0 => &self.first.page,
            _ => self.later().get(&index).map_or(&ABSENT, |slot| &slot.page),
        }
    }

    /// The present pages among `indexes`, which end at 2^16 at most.
    pub fn range(&self, indexes: Range<u32>) -> impl Iterator<Item = (u16, &Page)> {
        let first = indexes.contains(&0).then_some((&0, &self.first));
        let later = (!indexes.is_empty())
            .then(|| self.later().range(indexes.start as u16..=(indexes.end - 1) as u16));
        first
            .into_iter()
            .chain(later.into_iter().flatten())
            .filter(|(_, slot)| !slot.page.is_absent())
            .map(|(&index, slot)| (index, &slot.page))
    }

    /// Runs `change` on a page, which becomes dirty if `change` returns true.
    pub fn update(&mut self, index: u16, change: impl FnOnce(&mut Page) -> bool) -> bool {
        let journal = &mut self.journal;
        let change = |page: &mut Page| {
            journal.note(index, || page.clone());
            change(page)
        };
        if index == 0 {
            return self.totals.update(&mut self.first, change);
        }
        match Arc::make_mut(self.later.get_or_insert_default()).entry(index) {
            Entry::Occupied(entry) => self.totals.update(entry.into_mut(), change),
            Entry::Vacant(entry) => {
                let mut slot = Slot::default();
                let changed = self.totals.update(&mut slot, change);
                if !slot.page.is_absent() {
                    entry.insert(slot);
                }
                changed
            }
        }
    }

    pub fn insert(&mut self, index: u16, page: Page) {
        self.update(index, |old| {
            *old = page;
            true
        });
    }

    pub fn restore(&mut self, index: u16, page: Page) {
        self.update(index, |old| {
            *old = page;
            false
        });
    }

    pub fn mark_all_dirty(&mut self) {
        for (_, slot) in self.slots_mut() {
            slot.dirty |= !slot.page.is_absent();
        }
    }

    pub fn take_dirty(&mut self) -> Vec<(u16, Option<Page>)> {
        let mut dirty = Vec::new();
        for (index, slot) in self.slots_mut().filter(|(_, slot)| slot.dirty) {
            slot.dirty = false;
            dirty.push((index, (!slot.page.is_absent()).then(|| slot.page.clone())));
        }
        for (index, _) in dirty.iter().filter(|(_, page)| page.is_none()) {
            self.later.as_mut().map(|later| Arc::make_mut(later).remove(index));
        }
        dirty
    }

    fn later(&self) -> &BTreeMap<u16, Slot> {
        static NONE: BTreeMap<u16, Slot> = BTreeMap::new();
        self.later.as_deref().unwrap_or(&NONE)
    }

    fn slots_mut(&mut self) -> impl Iterator<Item = (u16, &mut Slot)> {
        let later =
            self.later.iter_mut().flat_map(Arc::make_mut).map(|(&index, slot)| (index, slot));
        std::iter::once((0, &mut self.first)).chain(later)
    }
}

impl Undo for PageTable {
    type Mark = u64;

    fn begin(&mut self) -> u64 {
        self.journal.open();
        self.totals.edits
    }

    fn keep(&mut self) {
        self.journal.close();
    }

    fn undo(&mut self, edits: u64) {
        self.journal.close().into_iter().for_each(|(index, page)| self.insert(index, page));
        self.totals.edits = edits;
    }
}
