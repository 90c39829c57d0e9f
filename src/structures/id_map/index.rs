//! The offsets by a 32-bit hash of their IDs.
//!
//! **Layout.** Litwin's linear hashing over small tables. The hash's low bits pick a table, and one
//! table is split, in turn, for each 512 entries. Within a table the high bits pick a slot, and
//! probing is linear. A slot holds the hash above the offset, so growing reads no ID.
//!
//! **Invariants.** A table is at most four fifths full. No empty slot lies between an entry and the
//! slot that its hash picks.
//!
//! **Costs.** A table grows by about a fifth, so an entry takes about 11 bytes at every size. An insert
//! rebuilds at most two tables, of about 1,000 entries at most.

use std::hint::select_unpredictable;
use std::sync::Arc;

use super::list::SHARE_BYTES;

const ENTRIES_PER_TABLE: usize = 512;
const EMPTY: u64 = 0;
/// No table has fewer.
const WINDOW_SLOTS: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct Index {
    tables: Vec<Table>,
    /// These two are sums over `tables`.
    len: usize,
    slots: usize,
}

impl Default for Index {
    fn default() -> Self {
        let table = Table::of(&[]);
        Self { slots: table.slots.len(), tables: vec![table], len: 0 }
    }
}

impl Index {
    /// The first offset with this hash that `is_wanted` accepts.
    pub fn find(&self, hash: u32, is_wanted: impl Fn(u32) -> bool) -> Option<u32> {
        let hash = nonzero(hash);
        let slots = &self.tables[self.table_of(hash)].slots;
        let place = probe(slots, hash, |slot| hash_in(slot) == hash && is_wanted(slot as u32));
        (slots[place] != EMPTY).then_some(slots[place] as u32)
    }

    pub fn window(&self, hash: u32) -> Window<'_> {
        let hash = nonzero(hash);
        let slots = &self.tables[self.table_of(hash)].slots;
        let start = home(slots, hash).min(slots.len() - WINDOW_SLOTS);
        Window { slots: slots[start..].first_chunk().expect("it ends within the table"), hash }
    }

    pub fn insert(&mut self, hash: u32, offset: u32) {
        let entry = entry(hash, offset);
        let number = self.table_of(hash_in(entry));
        let table = &mut self.tables[number];
        if (table.len + 1) * 5 <= table.slots.len() * 4 {
            put(Arc::make_mut(&mut table.slots), entry);
            table.len += 1;
        } else {
            let entries = Vec::from_iter(table.entries().chain([entry]));
            self.rebuild(number, &entries);
        }
        self.len += 1;
        if self.len > self.tables.len() * ENTRIES_PER_TABLE {
            self.split_next();
        }
    }

    /// The entry must be there.
    pub fn remove(&mut self, hash: u32, offset: u32) {
        let entry = entry(hash, offset);
        let number = self.table_of(hash_in(entry));
        let table = &mut self.tables[number];
        let slots = Arc::make_mut(&mut table.slots);
        let mut place = probe(slots, hash_in(entry), |slot| slot == entry);
        assert_eq!(std::mem::replace(&mut slots[place], EMPTY), entry, "the index lacks an ID");
        // The entries that follow may have passed over that slot, so they are placed again.
        loop {
            place = next(slots, place);
            match std::mem::replace(&mut slots[place], EMPTY) {
                EMPTY => break,
                moved => put(slots, moved),
            }
        }
        table.len -= 1;
        self.len -= 1;
    }

    /// What a clone of the index and then so many inserts copy.
    pub fn bytes_to_unshare(&self, inserts: usize) -> usize {
        let table_bytes = self.slots * size_of::<u64>() / self.tables.len();
        self.tables.len() * SHARE_BYTES + inserts.min(self.tables.len()) * table_bytes
    }

    pub fn heap_bytes(&self) -> usize {
        self.slots * size_of::<u64>() + self.tables.capacity() * size_of::<Table>()
    }

    /// The tables that have been split in this round go by one more bit than the others.
    fn table_of(&self, hash: u32) -> usize {
        let mask = self.tables.len().next_power_of_two() - 1;
        let number = hash as usize & mask;
        // With no branch, which would be mispredicted half of the time.
        number & (mask >> usize::from(number >= self.tables.len()))
    }

    fn split_next(&mut self) {
        let bit = 1 << self.tables.len().ilog2();
        let number = self.tables.len() - bit;
        let entries = self.tables[number].entries();
        let (moved, kept): (Vec<_>, Vec<_>) =
            entries.partition(|&entry| hash_in(entry) as usize & bit != 0);
        self.rebuild(number, &kept);
        let table = Table::of(&moved);
        self.slots += table.slots.len();
        self.tables.push(table);
    }

    fn rebuild(&mut self, number: usize, entries: &[u64]) {
        let old = std::mem::replace(&mut self.tables[number], Table::of(entries));
        self.slots = self.slots + self.tables[number].slots.len() - old.slots.len();
    }
}

/// The slots among which a hash's entry nearly always is.
pub(super) struct Window<'a> {
    slots: &'a [u64; WINDOW_SLOTS],
    hash: u32,
}

impl Window<'_> {
    /// Reads both ends, to bring the slots into the cache.
    pub fn touch(&self) -> u64 {
        self.slots[0] ^ self.slots[WINDOW_SLOTS - 1]
    }

    /// The offset of an entry with the hash, or else 0. It takes no branch.
    pub fn guess(&self) -> u32 {
        let pick =
            |guess, &slot| select_unpredictable(hash_in(slot) == self.hash, slot as u32, guess);
        self.slots.iter().fold(0, pick)
    }
}

#[derive(Clone, Debug)]
struct Table {
    slots: Arc<[u64]>,
    len: usize,
}

impl Table {
    /// It has room for at least a tenth more. The allocator has four sizes for each power of two,
    /// and the table fills one of those, together with its two counters.
    fn of(entries: &[u64]) -> Self {
        let words = entries.len() * 11 / 8 + WINDOW_SLOTS + 2;
        let count = words.next_multiple_of(1 << (words.ilog2() - 2)) - 2;
        let mut slots: Arc<[u64]> = std::iter::repeat_n(EMPTY, count).collect();
        let unshared = Arc::make_mut(&mut slots);
        entries.iter().for_each(|&entry| put(unshared, entry));
        Self { slots, len: entries.len() }
    }

    fn entries(&self) -> impl Iterator<Item = u64> {
        self.slots.iter().copied().filter(|&slot| slot != EMPTY)
    }
}

/// Keeps an entry from looking like an empty slot.
fn nonzero(hash: u32) -> u32 {
    hash.max(1)
}

fn entry(hash: u32, offset: u32) -> u64 {
    u64::from(nonzero(hash)) << 32 | u64::from(offset)
}

fn hash_in(entry: u64) -> u32 {
    (entry >> 32) as u32
}

fn home(slots: &[u64], hash: u32) -> usize {
    ((u64::from(hash) * slots.len() as u64) >> 32) as usize
}

fn next(slots: &[u64], place: usize) -> usize {
    if place + 1 == slots.len() { 0 } else { place + 1 }
}

/// The first slot from the hash's own that is empty or wanted.
fn probe(slots: &[u64], hash: u32, is_wanted: impl Fn(u64) -> bool) -> usize {
    let mut place = home(slots, hash);
    while slots[place] != EMPTY && !is_wanted(slots[place]) {
        place = next(slots, place);
    }
    place
}

fn put(slots: &mut [u64], entry: u64) {
    slots[probe(slots, hash_in(entry), |_| false)] = entry;
}
