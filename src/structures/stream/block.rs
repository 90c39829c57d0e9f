//! Immutable runs of entries, wherever they happen to be.
//!
//! **Layout.** A block is a directory of IDs and a payload of the entries' bytes, end to end. The
//! two load separately, since deciding what a command does takes only the directory.
//!
//! **Invariants.** A block's contents never change; only its location does, from memory to disk. So a
//! holder of the `Arc` can read it with no lock on its stream, whatever is trimmed meanwhile.

use std::fmt::Debug;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::EntryId;

/// The most entries in a block.
pub const BLOCK_ENTRIES: usize = 1024;

/// The most payload in a block, unless it has a single entry.
pub(super) const BLOCK_BYTES: usize = 64 << 10;

/// The rising IDs of a block's entries, and where each ends in the payload.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Directory {
    ids: Vec<EntryId>,
    ends: Vec<u32>,
}

impl Directory {
    pub fn with_capacity(entries: usize) -> Self {
        Self { ids: Vec::with_capacity(entries), ends: Vec::with_capacity(entries) }
    }

    pub fn push(&mut self, id: EntryId, bytes: u32) {
        self.ends.push(self.payload_bytes() + bytes);
        self.ids.push(id);
    }

    pub fn ids(&self) -> &[EntryId] {
        &self.ids
    }

    /// Where the entry at `position` lies in the payload.
    pub fn span(&self, position: usize) -> Range<usize> {
        let start = position.checked_sub(1).map_or(0, |before| self.ends[before]);
        start as usize..self.ends[position] as usize
    }

    pub fn payload_bytes(&self) -> u32 {
        self.ends.last().copied().unwrap_or(0)
    }

    pub fn heap_bytes(&self) -> usize {
        self.ids.capacity() * (size_of::<EntryId>() + size_of::<u32>())
    }

    pub(super) fn positions(&self, ids: &RangeInclusive<EntryId>) -> Range<usize> {
        let start = self.ids.partition_point(|id| id < ids.start());
        start..start + self.ids[start..].partition_point(|id| id <= ids.end())
    }
}

/// A block that is still being filled.
#[derive(Clone, Debug, Default)]
pub(super) struct Draft {
    /// Readers hold this only under the stream's lock, so `push` never has to copy it.
    pub directory: Arc<Directory>,
    pub payload: Vec<u8>,
}

impl Draft {
    pub fn has_room_for(&self, id: EntryId, bytes: usize) -> bool {
        let ids = self.directory.ids();
        // A removed entry can have a higher ID, if the stream's last ID was set back since.
        ids.last() < Some(&id)
            && ids.len() < BLOCK_ENTRIES
            && self.payload.len() + bytes <= BLOCK_BYTES
    }

    pub fn push(&mut self, id: EntryId, payload: &[u8]) {
        Arc::make_mut(&mut self.directory).push(id, payload.len() as u32);
        self.payload.extend_from_slice(payload);
    }

    fn finish(self) -> Location {
        Location::Memory(self.directory, self.payload.into())
    }
}

/// A block on disk. Dropping the last handle lets its space be reclaimed.
pub trait Stored: Debug + Send + Sync {
    fn number(&self) -> u64;
    fn directory(&self) -> io::Result<Arc<Directory>>;
    fn payload(&self) -> io::Result<Bytes>;
    fn is_directory_cached(&self) -> bool;
}

/// Parts of other blocks that are to become one.
pub(super) trait Parts: Debug + Send + Sync {
    fn copy(&self) -> io::Result<Draft>;
}

#[derive(Debug)]
pub struct Block {
    location: Mutex<Location>,
}

#[derive(Clone, Debug)]
enum Location {
    Memory(Arc<Directory>, Bytes),
    /// The entries are still in other blocks, and are copied when first needed.
    Parts(Arc<dyn Parts>),
    Disk(Arc<dyn Stored>),
}

impl Block {
    pub fn on_disk(stored: Arc<dyn Stored>) -> Arc<Self> {
        Self::at(Location::Disk(stored))
    }

    pub fn in_memory(directory: Directory, payload: Bytes) -> Arc<Self> {
        Self::at(Location::Memory(directory.into(), payload))
    }

    pub(super) fn from_draft(draft: Draft) -> Arc<Self> {
        Self::at(draft.finish())
    }

    /// Costs no I/O now, so that blocks can be merged while their stream is locked.
    pub(super) fn from_parts(parts: impl Parts + 'static) -> Arc<Self> {
        Self::at(Location::Parts(Arc::new(parts)))
    }

    pub fn directory(&self) -> io::Result<Arc<Directory>> {
        match self.location() {
            Location::Memory(directory, _) => Ok(directory),
            Location::Parts(parts) => self.gather(&*parts).and_then(|()| self.directory()),
            Location::Disk(stored) => stored.directory(),
        }
    }

    pub fn payload(&self) -> io::Result<Bytes> {
        match self.location() {
            Location::Memory(_, payload) => Ok(payload),
            Location::Parts(parts) => self.gather(&*parts).and_then(|()| self.payload()),
            Location::Disk(stored) => stored.payload(),
        }
    }

    /// The block's number on disk, once it is there.
    pub fn number(&self) -> Option<u64> {
        match &*self.location.lock() {
            Location::Disk(stored) => Some(stored.number()),
            Location::Memory(..) | Location::Parts(_) => None,
        }
    }

    /// Frees the block's memory. `stored` must have the same contents.
    pub fn move_to_disk(&self, stored: Arc<dyn Stored>) {
        *self.location.lock() = Location::Disk(stored);
    }

    pub(super) fn is_in_memory(&self) -> bool {
        matches!(*self.location.lock(), Location::Memory(..))
    }

    pub(super) fn is_directory_at_hand(&self) -> bool {
        match &*self.location.lock() {
            Location::Memory(..) => true,
            Location::Parts(_) => false,
            Location::Disk(stored) => stored.is_directory_cached(),
        }
    }

    fn at(location: Location) -> Arc<Self> {
        let location = Mutex::new(location);
        Arc::new(Self { location })
    }

    /// A copy, so that no I/O happens under the lock.
    fn location(&self) -> Location {
        self.location.lock().clone()
    }

    fn gather(&self, parts: &dyn Parts) -> io::Result<()> {
        let draft = parts.copy()?;
        let mut location = self.location.lock();
        if matches!(*location, Location::Parts(_)) {
            *location = draft.finish();
        }
        Ok(())
    }
}

/// An entry that can be read after its stream is unlocked.
#[derive(Clone, Debug)]
pub struct Pinned {
    pub id: EntryId,
    pub(super) place: Place,
}

#[derive(Clone, Debug)]
pub(super) enum Place {
    Copied(Bytes),
    InBlock(Arc<Block>, Range<usize>),
}

impl Pinned {
    /// An entry that is in no block.
    pub(super) fn loose(id: EntryId, payload: Bytes) -> Self {
        Self { id, place: Place::Copied(payload) }
    }

    /// About what the entry takes in a reply.
    pub fn weight(&self) -> u32 {
        let bytes = match &self.place {
            Place::Copied(payload) => payload.len(),
            Place::InBlock(_, span) => span.len(),
        };
        bytes as u32 + super::ENTRY_OVERHEAD
    }
}

/// Reads pinned entries, fetching a block once for each run of entries that share it.
#[derive(Default)]
pub struct Loader {
    current: Option<(Arc<Block>, Bytes)>,
}

impl Loader {
    pub fn load(&mut self, entry: Pinned) -> io::Result<Bytes> {
        match (entry.place, &self.current) {
            (Place::Copied(payload), _) => Ok(payload),
            (Place::InBlock(block, span), Some((current, payload)))
                if Arc::ptr_eq(&block, current) =>
            {
                Ok(payload.slice(span))
            }
            (Place::InBlock(block, span), _) => {
                let payload = block.payload()?;
                Ok(self.current.insert((block, payload)).1.slice(span))
            }
        }
    }

    /// Whether loading these entries may wait for the disk.
    pub fn needs_disk<'a>(entries: impl IntoIterator<Item = &'a Pinned>) -> bool {
        let mut checked = None;
        entries.into_iter().any(|entry| match &entry.place {
            Place::Copied(_) => false,
            Place::InBlock(block, _) => {
                let address = Arc::as_ptr(block);
                checked.replace(address) != Some(address) && !block.is_in_memory()
            }
        })
    }
}
