//! Numbered slots that a checkpoint can save a piece at a time.
//!
//! **Layout.** Slot `n` is at `n % CHUNK_SLOTS` in chunk `n / CHUNK_SLOTS`. Each chunk sits behind
//! an `Arc` and is copied by the first write that finds it shared, so a checkpoint keeps the chunks
//! it took while writes go on. Chunks grow as they fill, which keeps a small slab small.
//!
//! **Invariants.** An insert takes the lowest free slot, so the numbers handed out depend on the
//! contents alone and a reloaded slab goes on exactly as the original would. An empty chunk holds
//! no memory. Every chunk changed since the last `take_dirty` is listed once in `dirty`.
//!
//! **Costs.** Reads and writes are O(1), plus one chunk copy after a checkpoint. An insert that
//! fills a hole scans one chunk, and one bit for each chunk before it.

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

use smallvec::SmallVec;

use super::undo::Journal;

pub const CHUNK_SLOTS: usize = 256;

/// Up to [`CHUNK_SLOTS`] slots. Those past its end are free.
pub type Chunk<T> = Arc<Vec<Option<T>>>;

const WORD_BITS: usize = u64::BITS as usize;

/// Items in slots whose numbers never change. Naming a free slot is a bug in the caller, and panics.
#[derive(Clone, Debug)]
pub struct Slab<T> {
    chunks: SmallVec<[ChunkState<T>; 1]>,
    /// One bit per chunk, set when it has no free slot.
    full: SmallVec<[u64; 1]>,
    dirty: SmallVec<[u32; 2]>,
    len: usize,
    journal: Journal<u32, Option<T>>,
}

#[derive(Clone, Debug)]
struct ChunkState<T> {
    slots: Option<Chunk<T>>,
    used: u16,
    is_dirty: bool,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self {
            chunks: SmallVec::new(),
            full: SmallVec::new(),
            dirty: SmallVec::new(),
            len: 0,
            journal: Journal::default(),
        }
    }
}

impl<T: Clone> Slab<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Stores `item` in the lowest free slot, and returns that slot.
    pub fn insert(&mut self, item: T) -> u32 {
        let number = self.first_chunk_with_room();
        self.ensure_chunk(number);
        let used = usize::from(self.chunks[number].used);
        let slots = self.slots_mut(number);
        let hole = if used < slots.len() { slots.iter().position(Option::is_none) } else { None };
        let offset = hole.unwrap_or_else(|| {
            // A copied or restored chunk has an odd capacity, which doubling would overshoot.
            slots.reserve_exact((used + 1).next_power_of_two() - used);
            slots.push(None);
            used
        });
        slots[offset] = Some(item);
        self.set_used(number, used + 1);
        let slot = number * CHUNK_SLOTS + offset;
        let slot = u32::try_from(slot).expect("a slab holds at most 2^32 items");
        self.journal.note(slot, || None);
        slot
    }

    pub fn remove(&mut self, slot: u32) -> T {
        self.note(slot);
        let (number, offset) = locate(slot);
        let item = self.slots_mut(number)[offset].take();
        let item = item.expect("the slot is in use");
        self.set_used(number, usize::from(self.chunks[number].used) - 1);
        item
    }

    pub fn get(&self, slot: u32) -> Option<&T> {
        let (number, offset) = locate(slot);
        let slots = self.chunks.get(number)?.slots.as_ref()?;
        slots.get(offset)?.as_ref()
    }

    /// Marks the slot's chunk as changed.
    pub fn get_mut(&mut self, slot: u32) -> &mut T {
        self.note(slot);
        let (number, offset) = locate(slot);
        let item = self.slots_mut(number)[offset].as_mut();
        item.expect("the slot is in use")
    }

    /// The items in slot `first` and above, in slot order.
    pub fn iter_from(&self, first: u32) -> impl Iterator<Item = (u32, &T)> {
        let chunks = self.chunks.iter().enumerate().skip(locate(first).0);
        chunks
            .filter_map(|(number, chunk)| Some((number * CHUNK_SLOTS, chunk.slots.as_ref()?)))
            .flat_map(|(base, slots)| (base..).zip(slots.iter()))
            .filter_map(|(slot, item)| Some((slot as u32, item.as_ref()?)))
            .skip_while(move |&(slot, _)| slot < first)
    }

    /// The chunks changed since the last call, by rising number. `None` is a chunk now empty.
    pub fn take_dirty(&mut self) -> Vec<(u32, Option<Chunk<T>>)> {
        let mut numbers = std::mem::take(&mut self.dirty);
        numbers.sort_unstable();
        let take = |number: u32| {
            let chunk = &mut self.chunks[number as usize];
            chunk.is_dirty = false;
            (number, chunk.slots.clone())
        };
        let changed = numbers.into_iter().map(take).collect();

        // Empty chunks at the end were kept only so that their removal would be reported.
        let last_used = self.chunks.iter().rposition(|chunk| chunk.used > 0);
        self.chunks.truncate(last_used.map_or(0, |last| last + 1));
        if self.chunks.len() < self.chunks.capacity() / 4 {
            self.chunks.shrink_to_fit();
        }
        changed
    }

    /// Makes the next `take_dirty` return every chunk that holds an item.
    pub fn mark_all_dirty(&mut self) {
        for number in 0..self.chunks.len() {
            if self.chunks[number].used > 0 {
                self.mark_dirty(number);
            }
        }
    }

    /// Puts back a saved chunk, without marking it as changed.
    pub fn restore_chunk(&mut self, number: u32, mut slots: Vec<Option<T>>) {
        assert!(slots.len() <= CHUNK_SLOTS, "the chunk is too long");
        let number = number as usize;
        let used = slots.iter().flatten().count();
        slots.shrink_to_fit();
        self.ensure_chunk(number);
        self.chunks[number].slots = Some(Arc::new(slots));
        self.set_used(number, used);
    }

    /// One more than the highest slot that may be in use. It depends on the contents alone.
    pub fn end(&self) -> usize {
        self.chunks.iter().rposition(|chunk| chunk.used > 0).map_or(0, |last| last + 1)
            * CHUNK_SLOTS
    }

    pub fn open_journal(&mut self) {
        self.journal.open();
    }

    /// What the changed slots held.
    pub fn close_journal(&mut self) -> BTreeMap<u32, Option<T>> {
        self.journal.close()
    }

    /// The slot must be free.
    fn put_back(&mut self, slot: u32, item: T) {
        let (number, offset) = locate(slot);
        self.ensure_chunk(number);
        let slots = self.slots_mut(number);
        slots.resize_with(slots.len().max(offset + 1), || None);
        assert!(slots[offset].replace(item).is_none(), "the slot is free");
        self.set_used(number, usize::from(self.chunks[number].used) + 1);
    }

    fn note(&mut self, slot: u32) {
        let (number, offset) = locate(slot);
        self.journal.note(slot, || self.chunks[number].slots.as_ref()?[offset].clone());
    }

    fn first_chunk_with_room(&self) -> usize {
        match self.full.iter().position(|&word| word != u64::MAX) {
            Some(index) => index * WORD_BITS + self.full[index].trailing_ones() as usize,
            None => self.full.len() * WORD_BITS,
        }
    }

    fn ensure_chunk(&mut self, number: usize) {
        while self.chunks.len() <= number {
            self.chunks.push(ChunkState { slots: None, used: 0, is_dirty: false });
        }
        while self.full.len() <= number / WORD_BITS {
            self.full.push(0);
        }
    }

    fn set_used(&mut self, number: usize, used: usize) {
        let chunk = &mut self.chunks[number];
        self.len = self.len + used - usize::from(chunk.used);
        chunk.used = used as u16;
        if used == 0 {
            chunk.slots = None;
        }
        let bit = 1 << (number % WORD_BITS);
        if used == CHUNK_SLOTS {
            self.full[number / WORD_BITS] |= bit;
        } else {
            self.full[number / WORD_BITS] &= !bit;
        }
    }

    fn mark_dirty(&mut self, number: usize) {
        if !std::mem::replace(&mut self.chunks[number].is_dirty, true) {
            self.dirty.push(number as u32);
        }
    }

    fn slots_mut(&mut self, number: usize) -> &mut Vec<Option<T>> {
        self.mark_dirty(number);
        Arc::make_mut(self.chunks[number].slots.get_or_insert_default())
    }
}

impl<T: Clone> Index<u32> for Slab<T> {
    type Output = T;

    fn index(&self, slot: u32) -> &T {
        self.get(slot).expect("the slot is in use")
    }
}

/// A slab with indexes over it.
pub trait Indexed {
    type Item: Clone;

    fn slab(&mut self) -> &mut Slab<Self::Item>;
    /// Enters the item in this slot in every index.
    fn index(&mut self, slot: u32);
    /// Takes the item in this slot out of every index, and out of the slab.
    fn release(&mut self, slot: u32) -> Self::Item;

    /// Indexes items that were loaded.
    fn from_slab(items: Slab<Self::Item>) -> Self
    where
        Self: Default,
    {
        let slots = Vec::from_iter(items.iter_from(0).map(|(slot, _)| slot));
        let mut indexed = Self::default();
        *indexed.slab() = items;
        slots.into_iter().for_each(|slot| indexed.index(slot));
        indexed
    }

    /// Gives every slot what it held when the slab's journal was opened.
    fn undo_slots(&mut self) {
        let before = self.slab().close_journal();
        for &slot in before.keys() {
            if self.slab().get(slot).is_some() {
                self.release(slot);
            }
        }
        for (slot, item) in before {
            if let Some(item) = item {
                self.slab().put_back(slot, item);
                self.index(slot);
            }
        }
    }
}

/// Implements `Undo` for a type that has nothing but a slab and its indexes.
macro_rules! undo_by_slots {
    ($type:ty) => {
        impl crate::structures::undo::Undo for $type {
            type Mark = ();

            fn begin(&mut self) {
                self.slab().open_journal();
            }

            fn keep(&mut self) {
                self.slab().close_journal();
            }

            fn undo(&mut self, (): ()) {
                self.undo_slots();
            }
        }
    };
}
pub(super) use undo_by_slots;

/// A slot's chunk number, and its offset in that chunk.
fn locate(slot: u32) -> (usize, usize) {
    (slot as usize / CHUNK_SLOTS, slot as usize % CHUNK_SLOTS)
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    type Disk = BTreeMap<u32, Chunk<u64>>;

    fn save(slab: &mut Slab<u64>, disk: &mut Disk) {
        for (number, chunk) in slab.take_dirty() {
            match chunk {
                Some(chunk) => disk.insert(number, chunk),
                None => disk.remove(&number),
            };
        }
    }

    fn load(disk: &Disk) -> Slab<u64> {
        let mut slab = Slab::default();
        for (&number, chunk) in disk {
            slab.restore_chunk(number, chunk.to_vec());
        }
        slab
    }

    fn filled(len: usize) -> Slab<u64> {
        let mut slab = Slab::default();
        for item in 0..len {
            assert_eq!(slab.insert(item as u64) as usize, item);
        }
        slab
    }

    fn contents(slab: &Slab<u64>, first: u32) -> Vec<(u32, u64)> {
        let items = slab.iter_from(first);
        items.map(|(slot, &item)| (slot, item)).collect()
    }

    #[test]
    fn matches_a_map_through_checkpoints_and_reloads() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut slab = Slab::default();
        let mut disk = Disk::new();
        let mut model = BTreeMap::new();
        let mut free: BTreeSet<u32> = (0..100_000).collect();
        for _ in 0..300 {
            let first = rng.random_range(0..1500);
            let run = model.range(first..).take(rng.random_range(0..600));
            let run: Vec<u32> = run.map(|(&slot, _)| slot).collect();
            match rng.random_range(0..5) {
                0 => (0..rng.random_range(0..600)).for_each(|_| {
                    let slot = free.pop_first().unwrap();
                    let item = rng.random();
                    assert_eq!(slab.insert(item), slot);
                    model.insert(slot, item);
                }),
                1 => run.into_iter().for_each(|slot| {
                    assert_eq!(Some(slab.remove(slot)), model.remove(&slot));
                    free.insert(slot);
                }),
                2 => run.into_iter().for_each(|slot| {
                    *slab.get_mut(slot) = rng.random();
                    model.insert(slot, slab[slot]);
                }),
                3 => save(&mut slab, &mut disk),
                _ => {
                    save(&mut slab, &mut disk);
                    slab = load(&disk);
                    assert!(slab.take_dirty().is_empty());
                }
            }
            let expected: Vec<_> = model.range(first..).map(|(&s, &i)| (s, i)).collect();
            assert_eq!(contents(&slab, first), expected);
            assert_eq!(slab.len(), model.len());
        }
    }

    #[test]
    fn a_checkpoint_does_not_see_later_writes() {
        let mut slab = filled(3);
        let mut disk = Disk::new();
        save(&mut slab, &mut disk);
        *slab.get_mut(0) = 9;
        slab.remove(1);
        assert_eq!(contents(&load(&disk), 0), [(0, 0), (1, 1), (2, 2)]);
    }

    #[test]
    fn only_changed_chunks_are_taken() {
        let mut slab = filled(70 * CHUNK_SLOTS + 1);
        slab.take_dirty();
        slab.remove(70 * CHUNK_SLOTS as u32);
        *slab.get_mut(CHUNK_SLOTS as u32) = 0;
        let changed = slab.take_dirty();
        assert!(matches!(changed[..], [(1, Some(_)), (70, None)]));
        slab.mark_all_dirty();
        assert_eq!(slab.take_dirty().len(), 70);
    }

    #[test]
    fn memory_follows_the_items() {
        let mut slab = filled(3);
        assert_eq!(slab.chunks[0].slots.as_ref().unwrap().capacity(), 4);
        for slot in 0..3 {
            slab.remove(slot);
        }
        assert!(slab.chunks[0].slots.is_none());
    }
}
