//! Members' attributes, laid out for filters.
//!
//! **Layout.** A column for each attribute name gives each slot the number of its value, in chunks that
//! match the slab's and are shared with checkpoints in the same way. Each distinct value is stored once,
//! with the number that it spells. So a filter reads 4 bytes for a member, and compares no text.
//!
//! **Invariants.** No chunk, column or value is kept once nothing uses it, so the memory estimate follows
//! from the contents. The numbers of values depend on history, and reach no result.
//!
//! **Costs.** O(1) to set or test an attribute, and O(columns) to list a member's. A column takes 4 bytes
//! for each slot of a chunk that has any, and a distinct value about 50.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::structures::slab::{CHUNK_SLOTS, Slab};
use crate::structures::undo::{Journal, Undo};

pub const ATTRIBUTE_CHUNK_BYTES: usize = size_of::<Cells>() + 24;
const COLUMN_BYTES: usize = 128;
const VALUE_BYTES: usize = size_of::<Option<Value>>() + 10;

/// The cell of a member that lacks the attribute.
const NONE: u32 = u32::MAX;

type Cells = [u32; CHUNK_SLOTS];

#[derive(Clone, Debug)]
struct Value {
    text: CompactString,
    /// NaN if it is not a number.
    number: f64,
    uses: u32,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Column {
    chunks: Vec<Option<Arc<Cells>>>,
    chunks_used: usize,
}

impl Column {
    /// The number of the slot's value.
    pub fn get(&self, slot: u32) -> Option<u32> {
        let cells = self.chunks.get(slot as usize / CHUNK_SLOTS)?.as_ref()?;
        Some(cells[slot as usize % CHUNK_SLOTS]).filter(|&it| it != NONE)
    }

    fn set(&mut self, slot: u32, value: Option<u32>) {
        let number = slot as usize / CHUNK_SLOTS;
        self.chunks.resize(self.chunks.len().max(number + 1), None);
        let chunk = &mut self.chunks[number];
        self.chunks_used += usize::from(chunk.is_none());
        let cells = Arc::make_mut(chunk.get_or_insert_with(|| Arc::new([NONE; CHUNK_SLOTS])));
        cells[slot as usize % CHUNK_SLOTS] = value.unwrap_or(NONE);
        if value.is_none() && cells.iter().all(|&it| it == NONE) {
            *chunk = None;
            self.chunks_used -= 1;
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Attributes {
    columns: BTreeMap<CompactString, Column>,
    values: Slab<Value>,
    by_text: HashTable<u32>,
    hasher: RandomState,
    text_bytes: usize,
    journal: Journal<(u32, CompactString), Option<CompactString>>,
}

/// The attributes of one chunk of members. Later writes do not alter it.
#[derive(Debug)]
pub struct AttributeChunk {
    columns: Vec<(CompactString, Arc<Cells>)>,
    values: Arc<Slab<Value>>,
}

impl AttributeChunk {
    /// Each attribute's name, with the places in the chunk that have it and their values.
    pub fn columns(&self) -> impl Iterator<Item = (&str, impl Iterator<Item = (u32, &str)>)> {
        self.columns.iter().map(|(name, cells)| {
            let used = (0..).zip(cells.iter()).filter(|(_, value)| **value != NONE);
            (name.as_str(), used.map(|(place, &value)| (place, self.values[value].text.as_str())))
        })
    }
}

impl Attributes {
    /// How many attribute names are in use.
    pub fn names(&self) -> usize {
        self.columns.len()
    }

    pub fn has(&self, name: &str) -> bool {
        self.columns.contains_key(name)
    }

    pub fn get(&self, slot: u32, name: &str) -> Option<&str> {
        Some(&self.values[self.columns.get(name)?.get(slot)?].text)
    }

    /// By name.
    pub fn of(&self, slot: u32) -> impl Iterator<Item = (&str, &str)> {
        self.columns.iter().filter_map(move |(name, column)| {
            Some((name.as_str(), self.values[column.get(slot)?].text.as_str()))
        })
    }

    /// `None` removes the attribute. Returns whether it changed.
    pub fn set(&mut self, slot: u32, name: &str, text: Option<&str>) -> bool {
        let old = self.columns.get(name).and_then(|column| column.get(slot));
        let old_text = old.map(|value| &self.values[value].text);
        if old_text.map(CompactString::as_str) == text {
            return false;
        }
        self.journal.note((slot, name.into()), || old_text.cloned());
        let new = text.map(|text| self.acquire(text));
        let column = self.columns.entry(name.into()).or_default();
        column.set(slot, new);
        if column.chunks_used == 0 {
            self.columns.remove(name);
        }
        old.inspect(|&value| self.release(value));
        true
    }

    pub(super) fn clear(&mut self, slot: u32) {
        for name in Vec::from_iter(self.of(slot).map(|(name, _)| CompactString::from(name))) {
            self.set(slot, &name, None);
        }
    }

    pub(super) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.get(name)
    }

    /// The number of the value that has this text.
    pub(super) fn find(&self, text: &str) -> Option<u32> {
        self.by_text.find(self.hasher.hash_one(text), |&it| self.values[it].text == text).copied()
    }

    /// What a value spells, or NaN.
    pub(super) fn as_number(&self, value: u32) -> f64 {
        self.values[value].number
    }

    /// How many chunks of members have any that has the attribute.
    pub(super) fn chunks_with(&self, name: &str) -> usize {
        self.columns.get(name).map_or(0, |column| column.chunks_used)
    }

    pub(super) fn may_rehash_within(&self, changes: usize) -> bool {
        super::may_rehash(&self.by_text, changes)
    }

    /// Gives the pieces for a checkpoint, by the number of their chunk.
    pub(super) fn chunks(&mut self) -> impl Fn(u32) -> AttributeChunk {
        // Values are saved with the members that use them, so their own changes need no list.
        self.values.take_dirty();
        let values = Arc::new(self.values.clone());
        let columns = &self.columns;
        move |number| {
            let cells = |(name, column): (&CompactString, &Column)| {
                Some((name.clone(), column.chunks.get(number as usize)?.clone()?))
            };
            AttributeChunk {
                columns: columns.iter().filter_map(cells).collect(),
                values: values.clone(),
            }
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let column_bytes = |it: &Column| COLUMN_BYTES + it.chunks_used * ATTRIBUTE_CHUNK_BYTES;
        let columns: usize = self.columns.values().map(column_bytes).sum();
        columns + self.values.len() * VALUE_BYTES + self.text_bytes
    }

    fn acquire(&mut self, text: &str) -> u32 {
        let value = self.find(text).unwrap_or_else(|| {
            let value = Value { text: text.into(), number: decimal(text), uses: 0 };
            self.text_bytes += super::heap_bytes(&value.text);
            let value = self.values.insert(value);
            let hash_of = |&it: &u32| self.hasher.hash_one(self.values[it].text.as_str());
            self.by_text.insert_unique(hash_of(&value), value, hash_of);
            value
        });
        self.values.get_mut(value).uses += 1;
        value
    }

    fn release(&mut self, value: u32) {
        let uses = &mut self.values.get_mut(value).uses;
        *uses -= 1;
        if *uses > 0 {
            return;
        }
        let text = self.values.remove(value).text;
        self.text_bytes -= super::heap_bytes(&text);
        let found = self.by_text.find_entry(self.hasher.hash_one(text.as_str()), |&it| it == value);
        found.expect("a value is in the table").remove();
        let hash_of = |&it: &u32| self.hasher.hash_one(self.values[it].text.as_str());
        super::shrink_if_sparse(&mut self.by_text, hash_of);
    }
}

impl Undo for Attributes {
    type Mark = ();

    fn begin(&mut self) {
        self.journal.open();
    }

    fn keep(&mut self) {
        self.journal.close();
    }

    fn undo(&mut self, (): ()) {
        for ((slot, name), text) in self.journal.close() {
            self.set(slot, &name, text.as_deref());
        }
    }
}

/// NaN for any text but a decimal number. Rust would also read "inf", which is someone's name.
pub(super) fn decimal(text: &str) -> f64 {
    text.trim().parse().ok().filter(|it: &f64| it.is_finite()).unwrap_or(f64::NAN)
}
