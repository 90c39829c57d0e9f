//! A dictionary that gives each ID the next dense offset, for good.
//!
//! # Layout
//!
//! [`List`] has the IDs by offset, and [`Index`] has the offsets by a hash of the ID. Both are in
//! pieces of a few KiB, which clones share. Only the list is stored: loading builds the index again.
//!
//! # Invariants
//!
//! - The offsets in use are `0..len()`, and each has one entry in the index.
//! - No ID is in the list twice. IDs are compared byte for byte.
//! - The hash has a random seed, and reaches no result except `heap_bytes`.
//!
//! # Costs
//!
//! An ID takes its own bytes, about 11 in the index, and 4 more if its neighbours differ in length.
//! Looking up either way and adding are O(1), with no pause to grow. `clone` is O(1). While a clone
//! is there, the next new ID copies a pointer for each piece, and each new ID at most one piece.

mod index;
mod list;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;
use std::sync::Arc;

use foldhash::quality::RandomState;

use index::Index;
pub use list::Chunk;
use list::{CHUNK_IDS, List};

/// As many as a bitmap has offsets.
pub const IDS_MAX: u64 = 1 << 32;

/// About the most that an ID takes besides its own bytes.
const OVERHEAD_BYTES: u64 = 16;

/// This many lookups wait for memory together.
const BATCH_IDS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct IdMap {
    contents: Arc<Contents>,
    /// How many IDs checkpoints have taken. It is not in `contents`, so that taking copies nothing.
    saved_len: u64,
}

#[derive(Clone, Debug, Default)]
struct Contents {
    list: List,
    index: Index,
    seed: RandomState,
}

impl IdMap {
    pub fn len(&self) -> u64 {
        self.contents.list.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The length of all the IDs together.
    pub fn id_bytes(&self) -> u64 {
        self.contents.list.id_bytes()
    }

    pub fn id(&self, offset: u64) -> Option<&[u8]> {
        (offset < self.len()).then(|| self.contents.list.get(offset as u32))
    }

    /// The IDs from this offset on, each with its offset.
    pub fn iter_from(&self, start: u64) -> impl Iterator<Item = (u64, &[u8])> {
        (start..self.len()).map(|offset| (offset, self.contents.list.get(offset as u32)))
    }

    /// The offset of each ID that has one.
    ///
    /// In a large map a lookup misses the cache twice, in the index and in the list. Each of those
    /// reads is first made for a whole batch, in a loop with no other work, so that the misses overlap.
    pub fn offsets<'a>(&self, ids: impl IntoIterator<Item = &'a [u8]>) -> Vec<Option<u32>> {
        if self.is_empty() {
            return ids.into_iter().map(|_| None).collect();
        }
        let contents = &*self.contents;
        let mut ids = ids.into_iter().map(|id| (id, contents.hash(id))).fuse();
        let mut offsets = Vec::new();
        let mut batch = Vec::new();
        let mut windows = Vec::new();
        let mut guesses = Vec::new();
        loop {
            batch.extend(ids.by_ref().take(BATCH_IDS));
            if batch.is_empty() {
                return offsets;
            }
            windows.extend(batch.iter().map(|&(_, hash)| contents.index.window(hash)));
            black_box(windows.iter().fold(0, |sum, window| sum ^ window.touch()));

            let guessed = windows.drain(..).map(|window| window.guess());
            guesses.extend(guessed.map(|offset| (offset, contents.list.get(offset))));
            black_box(guesses.iter().fold(0, |sum, (_, id)| sum ^ touch(id)));

            let both = batch.drain(..).zip(guesses.drain(..));
            offsets.extend(both.map(|((id, hash), (offset, guessed_id))| {
                if id == guessed_id { Some(offset) } else { contents.find(id, hash) }
            }));
        }
    }

    /// The ID's offset, which is the next if the ID is new. There must be fewer than [`IDS_MAX`] then.
    pub fn assign(&mut self, id: &[u8]) -> u32 {
        let hash = self.contents.hash(id);
        if let Some(offset) = self.contents.find(id, hash) {
            return offset;
        }
        let offset = self.len().try_into().expect("the caller checked for room");
        let contents = Arc::make_mut(&mut self.contents);
        contents.list.push(id);
        contents.index.insert(hash, offset);
        offset
    }

    /// Forgets the IDs from offset `len` on, in O(1) for each. No checkpoint may have taken them.
    pub fn truncate(&mut self, len: u64) {
        if len >= self.len() {
            return;
        }
        assert!(len >= self.saved_len, "an ID that a checkpoint has cannot be forgotten");
        let contents = Arc::make_mut(&mut self.contents);
        for offset in len..contents.list.len() {
            let hash = contents.hash(contents.list.get(offset as u32));
            contents.index.remove(hash, offset as u32);
        }
        contents.list.truncate(len);
    }

    /// The chunks that have gained IDs since the last call, by number.
    pub fn take_dirty(&mut self) -> Vec<(u32, Chunk)> {
        let len = self.len();
        let saved_len = std::mem::replace(&mut self.saved_len, len);
        if saved_len == len {
            return Vec::new();
        }
        let numbers = saved_len / CHUNK_IDS as u64..len.div_ceil(CHUNK_IDS as u64);
        numbers.map(|number| (number as u32, self.contents.list.chunk(number as usize))).collect()
    }

    pub fn mark_all_dirty(&mut self) {
        self.saved_len = 0;
    }

    /// Puts back the next stored chunk. `None` if it is not the next, or repeats an ID.
    pub fn restore_chunk(&mut self, number: u32, ids: &[&[u8]]) -> Option<()> {
        let start = u64::from(number) * CHUNK_IDS as u64;
        if start != self.len() || start >= IDS_MAX || ids.len() > CHUNK_IDS {
            return None;
        }
        // This brings their places in the index into the cache together.
        self.offsets(ids.iter().copied());
        ids.iter().for_each(|id| _ = self.assign(id));
        self.saved_len = self.len();
        (self.len() == start + ids.len() as u64).then_some(())
    }

    /// About what adding so many IDs would copy now, because a clone shares the map.
    pub fn bytes_to_unshare(&self, ids: usize) -> usize {
        if Arc::strong_count(&self.contents) == 1 {
            return 0;
        }
        self.contents.list.bytes_to_clone() + self.contents.index.bytes_to_unshare(ids)
    }

    /// An estimate of the memory held, shared pieces included. O(1).
    pub fn heap_bytes(&self) -> usize {
        size_of::<Contents>() + self.contents.list.heap_bytes() + self.contents.index.heap_bytes()
    }

    /// About what these IDs take, whatever the map's history.
    pub fn nominal_bytes(&self) -> u64 {
        self.id_bytes() + OVERHEAD_BYTES * self.len()
    }
}

/// Reads both ends of an ID, to bring it into the cache.
fn touch(id: &[u8]) -> u8 {
    id.first().zip(id.last()).map_or(0, |(first, last)| first ^ last)
}

impl Contents {
    fn hash(&self, id: &[u8]) -> u32 {
        let mut hasher = self.seed.build_hasher();
        hasher.write(id);
        hasher.finish() as u32
    }

    fn find(&self, id: &[u8], hash: u32) -> Option<u32> {
        self.index.find(hash, |offset| self.list.get(offset) == id)
    }
}
