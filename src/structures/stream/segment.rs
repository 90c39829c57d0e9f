//! The part of one block that a stream still has.
//!
//! **Invariants.** `summary` is exact for the entries that are not marked as removed, so lengths,
//! ends and whole-segment trims need no I/O. A segment in a stream has at least one entry.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;

use super::block::{BLOCK_BYTES, BLOCK_ENTRIES, Block, Directory, Draft, Parts, Pinned, Place};
use super::{Direction, ENTRY_OVERHEAD, EntryId};

/// One bit for each entry of a block.
pub type Mask = [u64; BLOCK_ENTRIES / 64];

#[derive(Clone, Debug)]
pub struct Summary {
    /// Rises through the stream, and names the segment in a checkpoint.
    pub number: u64,
    pub first: EntryId,
    pub last: EntryId,
    pub len: u32,
    pub bytes: u32,
    pub removed: Option<Box<Mask>>,
    pub removed_bytes: u32,
}

impl Summary {
    fn has(&self, position: usize) -> bool {
        let is_marked = |mask: &Mask| mask[position / 64] >> (position % 64) & 1 == 1;
        !self.removed.as_deref().is_some_and(is_marked)
    }

    pub(super) fn weight(&self) -> u64 {
        u64::from(self.bytes + self.len * ENTRY_OVERHEAD)
    }
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub(super) summary: Summary,
    body: Body,
}

#[derive(Clone, Debug)]
enum Body {
    Open(Box<Draft>),
    Sealed(Arc<Block>),
}

impl Segment {
    pub(super) fn sealed(summary: Summary, block: Arc<Block>) -> Self {
        let body = Body::Sealed(block);
        Self { summary, body }
    }

    pub(super) fn starting_with(number: u64, id: EntryId, payload: &[u8]) -> Self {
        let mut draft = Box::<Draft>::default();
        draft.push(id, payload);
        let summary = Summary {
            number,
            first: id,
            last: id,
            len: 1,
            bytes: payload.len() as u32,
            removed: None,
            removed_bytes: 0,
        };
        let body = Body::Open(draft);
        Self { summary, body }
    }

    /// One segment with the entries of `parts`, which must be adjacent and fit a block.
    pub(super) fn merged(parts: Vec<Segment>) -> Self {
        let summary = Summary {
            number: parts[0].summary.number,
            first: parts[0].summary.first,
            last: parts[parts.len() - 1].summary.last,
            len: parts.iter().map(|part| part.summary.len).sum(),
            bytes: parts.iter().map(|part| part.summary.bytes).sum(),
            removed: None,
            removed_bytes: 0,
        };
        Self::sealed(summary, Block::from_parts(parts))
    }

    pub(super) fn fits_a_block(len: u32, bytes: u32) -> bool {
        len as usize <= BLOCK_ENTRIES && bytes as usize <= BLOCK_BYTES
    }

    /// Appends an entry, unless the segment is sealed or full.
    pub(super) fn try_push(&mut self, id: EntryId, payload: &[u8]) -> bool {
        let Body::Open(draft) = &mut self.body else {
            return false;
        };
        if !draft.has_room_for(id, payload.len()) {
            return false;
        }
        draft.push(id, payload);
        self.summary.last = id;
        self.summary.len += 1;
        self.summary.bytes += payload.len() as u32;
        true
    }

    /// Ends appends, and returns the block.
    pub(super) fn seal(&mut self) -> Arc<Block> {
        let block = match &mut self.body {
            Body::Sealed(block) => return block.clone(),
            Body::Open(draft) => Block::from_draft(std::mem::take(draft)),
        };
        self.body = Body::Sealed(block.clone());
        block
    }

    /// The block, if reading its directory would wait for the disk.
    pub(super) fn is_directory_at_hand(&self) -> bool {
        !matches!(&self.body, Body::Sealed(block) if !block.is_directory_at_hand())
    }

    pub(super) fn is_in_memory(&self) -> bool {
        !matches!(&self.body, Body::Sealed(block) if !block.is_in_memory())
    }

    /// How many entries it has above `id`, or more if telling would take I/O. 0 is always exact.
    pub(super) fn estimate_after(&self, id: EntryId) -> u64 {
        let Summary { first, last, len, .. } = self.summary;
        let Some(next) = id.next().filter(|&next| next <= last) else { return 0 };
        let directory =
            (first < next && self.is_directory_at_hand()).then(|| self.directory().ok()).flatten();
        directory.map_or(len, |it| len.min(it.positions(&(next..=last)).len() as u32)).into()
    }

    /// Offers `visit` the entries within `ids` until it returns false, and returns its last answer.
    pub(super) fn visit(
        &self,
        ids: &RangeInclusive<EntryId>,
        direction: Direction,
        mut visit: impl FnMut(Found<'_>) -> bool,
    ) -> io::Result<bool> {
        let directory = self.directory()?;
        let positions = directory.positions(ids);
        let positions = positions.filter(|&position| self.summary.has(position));
        Ok(direction
            .apply(positions)
            .all(|position| visit(Found { body: &self.body, directory: &directory, position })))
    }

    /// Removes up to `limit` of the entries within `ids` that `may_remove` allows, oldest first.
    pub(super) fn remove(
        &mut self,
        ids: &RangeInclusive<EntryId>,
        limit: u64,
        mut may_remove: impl FnMut(EntryId) -> bool,
    ) -> io::Result<Option<EntryId>> {
        let directory = self.directory()?;
        let summary = &mut self.summary;
        let len_before = summary.len;
        let mut last_removed = None;
        for position in directory.positions(&(summary.first.max(*ids.start())..=*ids.end())) {
            if u64::from(len_before - summary.len) == limit {
                break;
            }
            let id = directory.ids()[position];
            if summary.has(position) && may_remove(id) {
                let bytes = directory.span(position).len() as u32;
                summary.removed.get_or_insert_default()[position / 64] |= 1 << (position % 64);
                summary.len -= 1;
                summary.bytes -= bytes;
                summary.removed_bytes += bytes;
                last_removed = Some(id);
            }
        }
        let span = directory.positions(&(summary.first..=summary.last));
        let mut kept = span.filter(|&position| summary.has(position));
        if let Some(first) = kept.next() {
            let last = kept.next_back().unwrap_or(first);
            summary.first = directory.ids()[first];
            summary.last = directory.ids()[last];
        }
        Ok(last_removed)
    }

    fn copy_into(&self, draft: &mut Draft) -> io::Result<()> {
        let payload = match &self.body {
            Body::Open(open) => Bytes::copy_from_slice(&open.payload),
            Body::Sealed(block) => block.payload()?,
        };
        let everything = EntryId::MIN..=EntryId::MAX;
        self.visit(&everything, Direction::Forward, |found| {
            draft.push(found.id(), &payload[found.directory.span(found.position)]);
            true
        })?;
        Ok(())
    }

    fn directory(&self) -> io::Result<Arc<Directory>> {
        match &self.body {
            Body::Open(draft) => Ok(draft.directory.clone()),
            Body::Sealed(block) => block.directory(),
        }
    }
}

impl Parts for Vec<Segment> {
    fn copy(&self) -> io::Result<Draft> {
        let mut draft = Draft::default();
        for segment in self {
            segment.copy_into(&mut draft)?;
        }
        Ok(draft)
    }
}

/// An entry met in a segment.
pub(super) struct Found<'a> {
    body: &'a Body,
    directory: &'a Directory,
    position: usize,
}

impl Found<'_> {
    pub fn id(&self) -> EntryId {
        self.directory.ids()[self.position]
    }

    pub fn bytes(&self) -> usize {
        self.directory.span(self.position).len()
    }

    pub fn pin(&self) -> Pinned {
        let span = self.directory.span(self.position);
        let place = match self.body {
            Body::Open(draft) => Place::Copied(Bytes::copy_from_slice(&draft.payload[span])),
            Body::Sealed(block) => Place::InBlock(block.clone(), span),
        };
        let id = self.id();
        Pinned { id, place }
    }
}
