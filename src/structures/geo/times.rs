//! When members expire, and when their positions were observed.
//!
//! **Layout.** Most sets have neither, so times lie beside the members and not in them: in chunks
//! that match the slab's, shared with checkpoints in the same way, with a B-tree by expiry.
//!
//! **Costs.** 32 bytes for each slot of a chunk that has any, and about 25 more for an expiry.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::structures::slab::CHUNK_SLOTS;
use crate::structures::undo::{Journal, Undo};

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Times {
    pub expires_ms: Option<u64>,
    pub observed_ms: Option<u64>,
}

/// The times of a chunk's first slots. The rest have none.
pub type TimesChunk = Arc<Vec<Times>>;

#[derive(Clone, Debug, Default)]
pub struct Timetable {
    chunks: Vec<TimesChunk>,
    by_expiry: BTreeSet<(u64, u32)>,
    slots: usize,
    journal: Journal<u32, Times>,
}

impl Timetable {
    pub fn get(&self, slot: u32) -> Times {
        let chunk = self.chunks.get(slot as usize / CHUNK_SLOTS);
        chunk.and_then(|it| it.get(slot as usize % CHUNK_SLOTS)).copied().unwrap_or_default()
    }

    /// Returns whether they changed.
    pub fn set(&mut self, slot: u32, times: Times) -> bool {
        let old = self.get(slot);
        let number = slot as usize / CHUNK_SLOTS;
        let offset = slot as usize % CHUNK_SLOTS;
        if old == times {
            return false;
        }
        self.journal.note(slot, || old);
        old.expires_ms.map(|ms| self.by_expiry.remove(&(ms, slot)));
        self.by_expiry.extend(times.expires_ms.map(|ms| (ms, slot)));
        self.chunks.resize(self.chunks.len().max(number + 1), TimesChunk::default());
        let chunk = Arc::make_mut(&mut self.chunks[number]);
        self.slots += (offset + 1).saturating_sub(chunk.len());
        chunk.resize(chunk.len().max(offset + 1), Times::default());
        chunk[offset] = times;
        while chunk.pop_if(|last| *last == Times::default()).is_some() {
            self.slots -= 1;
        }
        if chunk.is_empty() {
            chunk.shrink_to_fit();
        }
        true
    }

    /// The earliest expiry, and its slot.
    pub(super) fn first_expiry(&self) -> Option<(u64, u32)> {
        self.by_expiry.first().copied()
    }

    pub(super) fn chunk(&self, number: u32) -> Option<TimesChunk> {
        self.chunks.get(number as usize).cloned()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.slots * size_of::<Times>() + self.by_expiry.len() * 25
    }
}

impl Undo for Timetable {
    type Mark = ();

    fn begin(&mut self) {
        self.journal.open();
    }

    fn keep(&mut self) {
        self.journal.close();
    }

    fn undo(&mut self, (): ()) {
        self.journal.close().into_iter().for_each(|(slot, times)| _ = self.set(slot, times));
    }
}
