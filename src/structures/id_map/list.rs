//! The IDs by offset.
//!
//! **Layout.** Chunks of 900 IDs, each with its IDs end to end. A full chunk never changes, so
//! clones and checkpoints share it. If its IDs have one length, as UUIDs do, it keeps only that, and
//! finding one reads no memory but the ID. The rest are in a tail that grows.
//!
//! **Invariants.** Every chunk in `full` has `CHUNK_IDS` IDs, and the tail has fewer.
//!
//! **Costs.** `get` and `push` are O(1). `truncate` copies at most one chunk.

use std::ops::Range;
use std::sync::Arc;

/// So many UUIDs just fit 32 KiB, which the allocator does not round up. It is part of the stored format.
pub(super) const CHUNK_IDS: usize = 900;

/// A shared piece has its counter changed when a clone is made, which takes a line of the cache.
pub(super) const SHARE_BYTES: usize = 64;

/// Up to `CHUNK_IDS` IDs with consecutive offsets: the unit that is shared and stored.
#[derive(Clone, Debug)]
pub struct Chunk {
    bytes: Arc<[u8]>,
    bounds: Bounds,
}

#[derive(Clone, Debug)]
enum Bounds {
    Even { id_bytes: u32, count: u32 },
    Ends(Arc<[u32]>),
}

impl Chunk {
    fn new(bytes: &[u8], ends: &[u32]) -> Self {
        let id_bytes = ends.first().copied().unwrap_or(0);
        let bounds = if ends.windows(2).all(|pair| pair[1] - pair[0] == id_bytes) {
            Bounds::Even { id_bytes, count: ends.len() as u32 }
        } else {
            Bounds::Ends(ends.into())
        };
        Self { bytes: bytes.into(), bounds }
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let count = match &self.bounds {
            Bounds::Even { count, .. } => *count as usize,
            Bounds::Ends(ends) => ends.len(),
        };
        (0..count).map(|place| self.get(place))
    }

    fn get(&self, place: usize) -> &[u8] {
        match &self.bounds {
            &Bounds::Even { id_bytes, .. } => {
                &self.bytes[place * id_bytes as usize..][..id_bytes as usize]
            }
            Bounds::Ends(ends) => &self.bytes[span(ends, place)],
        }
    }

    fn heap_bytes(&self) -> usize {
        match &self.bounds {
            Bounds::Even { .. } => self.bytes.len(),
            Bounds::Ends(ends) => self.bytes.len() + size_of_val(&**ends),
        }
    }
}

fn span(ends: &[u32], place: usize) -> Range<usize> {
    let start = place.checked_sub(1).map_or(0, |before| ends[before]);
    start as usize..ends[place] as usize
}

#[derive(Clone, Debug, Default)]
pub(super) struct List {
    full: Vec<Chunk>,
    tail_bytes: Vec<u8>,
    tail_ends: Vec<u32>,
    /// These two are sums over `full`.
    full_id_bytes: u64,
    full_heap_bytes: usize,
}

impl List {
    pub fn len(&self) -> u64 {
        (self.full.len() * CHUNK_IDS + self.tail_ends.len()) as u64
    }

    pub fn id_bytes(&self) -> u64 {
        self.full_id_bytes + self.tail_bytes.len() as u64
    }

    /// The offset must be in use.
    pub fn get(&self, offset: u32) -> &[u8] {
        let place = offset as usize % CHUNK_IDS;
        match self.full.get(offset as usize / CHUNK_IDS) {
            Some(chunk) => chunk.get(place),
            None => &self.tail_bytes[span(&self.tail_ends, place)],
        }
    }

    /// The tail is the chunk after the full ones, and is copied.
    pub fn chunk(&self, number: usize) -> Chunk {
        let full = self.full.get(number).cloned();
        full.unwrap_or_else(|| Chunk::new(&self.tail_bytes, &self.tail_ends))
    }

    pub fn push(&mut self, id: &[u8]) {
        self.tail_bytes.extend_from_slice(id);
        self.tail_ends.push(self.tail_bytes.len() as u32);
        if self.tail_ends.len() == CHUNK_IDS {
            let chunk = Chunk::new(&self.tail_bytes, &self.tail_ends);
            self.full_id_bytes += chunk.bytes.len() as u64;
            self.full_heap_bytes += chunk.heap_bytes();
            self.full.push(chunk);
            self.truncate_tail(0);
        }
    }

    /// `len` must be below the present length.
    pub fn truncate(&mut self, len: u64) {
        let number = len as usize / CHUNK_IDS;
        let kept = len as usize % CHUNK_IDS;
        let removed = self.full.split_off(number);
        for chunk in &removed {
            self.full_id_bytes -= chunk.bytes.len() as u64;
            self.full_heap_bytes -= chunk.heap_bytes();
        }
        let Some(new_tail) = removed.first() else { return self.truncate_tail(kept) };
        self.truncate_tail(0);
        new_tail.iter().take(kept).for_each(|id| self.push(id));
    }

    pub fn bytes_to_clone(&self) -> usize {
        self.full.len() * SHARE_BYTES + self.tail_bytes.len()
    }

    pub fn heap_bytes(&self) -> usize {
        self.full_heap_bytes
            + self.full.capacity() * size_of::<Chunk>()
            + self.tail_bytes.capacity()
            + self.tail_ends.capacity() * size_of::<u32>()
    }

    fn truncate_tail(&mut self, count: usize) {
        self.tail_ends.truncate(count);
        self.tail_bytes.truncate(self.tail_ends.last().map_or(0, |&end| end as usize));
    }
}
