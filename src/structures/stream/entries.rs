//! A stream's entries, in ID order.
//!
//! **Layout.** A queue of segments, each a block of up to 64 KiB with a mask of removed entries.
//! Only the last can be open for appends. Memory holds about 250 bytes for each segment, and the
//! blocks that no checkpoint has saved yet.
//!
//! **Invariants.** Segments are in order of both ID and number, and none is empty. Where blocks
//! begin and end depends on when checkpoints came, so it must never reach a result.
//!
//! **Costs.** An append is O(1). Finding an ID is O(log n) and reads one directory. A trim drops
//! whole segments without reading them.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::block::{Block, Pinned};
use super::segment::{Found, Segment, Summary};
use super::{Allowance, Direction, EntryId};
use crate::structures::undo::{Journal, Undo};

/// What a segment, its block and the block's handle on disk take together.
const SEGMENT_BYTES: usize = 256;
const SURVEYED_SEGMENTS_MAX: usize = 128;

#[derive(Clone, Debug, Default)]
pub struct Entries {
    segments: VecDeque<Segment>,
    len: u64,
    bytes: u64,
    next_number: u64,
    /// The numbers of the segments added, altered or dropped since the last checkpoint.
    changed: BTreeSet<u64>,
    /// By number. Noting an open segment copies it, which is 64 KiB at most.
    journal: Journal<u64, Option<Segment>>,
}

/// A segment's number, and what it now is. `None` is one that was dropped.
pub type SegmentChange = (u64, Option<(Summary, Arc<Block>)>);

/// A page of entries.
#[derive(Debug, Default)]
pub struct Selection {
    pub entries: Vec<Pinned>,
    /// The first entry of the range that the allowance did not cover.
    pub next: Option<EntryId>,
}

/// What a read of some entries would meet.
#[derive(Clone, Copy, Debug)]
pub struct Survey {
    pub entries: u64,
    /// Their payloads are.
    pub are_in_memory: bool,
}

/// Decides which entries a trim may remove.
pub(super) trait TrimFilter {
    /// Whether any of these IDs may need a decision. If not, they go without being read.
    fn cares_about(&self, ids: RangeInclusive<EntryId>) -> bool;
    fn allows_removal(&mut self, id: EntryId) -> bool;
    /// Follows the removal, with no decision, of so many entries from this ID on.
    fn note_removal(&mut self, first: EntryId, count: u64);
}

impl Entries {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size of all payloads.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn first_id(&self) -> Option<EntryId> {
        Some(self.segments.front()?.summary.first)
    }

    pub fn last_id(&self) -> Option<EntryId> {
        Some(self.segments.back()?.summary.last)
    }

    pub fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.segments.iter().map(|segment| &segment.summary)
    }

    /// Takes entries from `ids` for as long as the allowance lasts.
    pub fn select(
        &self,
        ids: RangeInclusive<EntryId>,
        direction: Direction,
        allowance: &mut Allowance,
    ) -> io::Result<Selection> {
        let mut selection = Selection::default();
        self.visit(ids, direction, |found| {
            if allowance.is_spent() {
                selection.next = Some(found.id());
                return false;
            }
            let entry = found.pin();
            allowance.spend(entry.weight());
            selection.entries.push(entry);
            true
        })?;
        Ok(selection)
    }

    /// What that same `select` would meet, or more. `None` if it may read a directory from disk, or
    /// there are too many segments to tell quickly.
    pub fn survey(
        &self,
        ids: RangeInclusive<EntryId>,
        direction: Direction,
        mut left: Allowance,
    ) -> Option<Survey> {
        let mut survey = Survey { entries: 0, are_in_memory: true };
        for (seen, segment) in direction.apply(self.overlapping(&ids)).enumerate() {
            if left.is_spent() {
                break;
            }
            if seen == SURVEYED_SEGMENTS_MAX || !segment.is_directory_at_hand() {
                return None;
            }
            let summary = &segment.summary;
            let is_whole = ids.contains(&summary.first) && ids.contains(&summary.last);
            let within =
                ids.start().previous().map_or(summary.len.into(), |id| segment.estimate_after(id));
            survey.entries += within.min(left.entries);
            survey.are_in_memory &= segment.is_in_memory();
            // Going backwards, as little as nothing of a part may lie within the range.
            if is_whole || direction == Direction::Forward {
                left.entries = left.entries.saturating_sub(within);
            }
            left.bytes = left.bytes.saturating_sub(if is_whole { summary.weight() } else { 0 });
        }
        Some(survey)
    }

    pub fn find(&self, id: EntryId) -> io::Result<Option<Pinned>> {
        let mut entry = None;
        self.visit(id..=id, Direction::Forward, |found| {
            entry = Some(found.pin());
            false
        })?;
        Ok(entry)
    }

    /// How many entries are above `id`. Reads one directory, and every later segment's summary.
    pub fn count_after(&self, id: EntryId) -> io::Result<u64> {
        let mut count = 0;
        for segment in self.overlapping(&(id..=EntryId::MAX)) {
            if segment.summary.first > id {
                count += u64::from(segment.summary.len);
            } else {
                segment.visit(&(id..=EntryId::MAX), Direction::Forward, |found| {
                    count += u64::from(found.id() > id);
                    true
                })?;
            }
        }
        Ok(count)
    }

    /// Like `count_after` but with no I/O, so it may count too many. Stops once past `enough`.
    pub fn estimate_after(&self, id: EntryId, enough: u64) -> u64 {
        let mut count = 0;
        for segment in self.overlapping(&(id..=EntryId::MAX)) {
            count += segment.estimate_after(id);
            if count >= enough {
                break;
            }
        }
        count
    }

    /// As `estimate_after`, in O(log n). It takes all but a few segments to be of average length.
    pub fn guess_after(&self, id: EntryId) -> u64 {
        let mut segments = self.overlapping(&(id..=EntryId::MAX));
        let first: u64 = segments.by_ref().take(4).map(|it| it.estimate_after(id)).sum();
        first + self.len * segments.len() as u64 / self.segments.len().max(1) as u64
    }

    /// The last of the fewest oldest entries that come to this length and size. `None` if those up
    /// to `through` do not. Reads one directory.
    pub(super) fn end_of_oldest(
        &self,
        mut length: u64,
        mut bytes: u64,
        through: EntryId,
    ) -> io::Result<Option<EntryId>> {
        let mut end = None;
        for segment in self.overlapping(&(EntryId::MIN..=through)) {
            let own_length = segment.summary.len.into();
            let own_bytes = segment.summary.bytes.into();
            if own_length < length || own_bytes < bytes {
                length = length.saturating_sub(own_length);
                bytes = bytes.saturating_sub(own_bytes);
                continue;
            }
            segment.visit(&(segment.summary.first..=through), Direction::Forward, |found| {
                length = length.saturating_sub(1);
                bytes = bytes.saturating_sub(found.bytes() as u64);
                end = ((length, bytes) == (0, 0)).then(|| found.id());
                end.is_none()
            })?;
            break;
        }
        Ok(end)
    }

    /// Appends an entry, whose ID must be above the last.
    pub(super) fn push(&mut self, id: EntryId, payload: &[u8]) {
        self.len += 1;
        self.bytes += payload.len() as u64;
        if let Some(tail) = self.segments.back_mut() {
            self.journal.note(tail.summary.number, || Some(tail.clone()));
            // An open segment is newer than the last checkpoint, so it is in `changed` already.
            if tail.try_push(id, payload) {
                return;
            }
            tail.seal();
        }
        self.journal.note(self.next_number, || None);
        self.changed.insert(self.next_number);
        self.append_segment(Segment::starting_with(self.next_number, id, payload));
    }

    pub(super) fn remove(&mut self, id: EntryId) -> io::Result<bool> {
        let index = self.segments.partition_point(|it| it.summary.last < id);
        if self.segments.get(index).is_none_or(|it| it.summary.first > id) {
            return Ok(false);
        }
        let removed = self.shrink(index, |segment| segment.remove(&(id..=id), 1, |_| true))?;
        Ok(removed.is_some())
    }

    /// Removes up to `limit` of the oldest entries, none above `through`. Returns the last removed.
    pub(super) fn trim(
        &mut self,
        through: EntryId,
        limit: u64,
        filter: &mut impl TrimFilter,
    ) -> io::Result<Option<EntryId>> {
        let target_len = self.len.saturating_sub(limit);
        let mut index = 0;
        let mut last_removed = None;
        while let Some(Segment { summary, .. }) = self.segments.get(index)
            && summary.first <= through
            && self.len > target_len
        {
            let limit = self.len - target_len;
            let segments_before = self.segments.len();
            let goes_whole = summary.last <= through
                && u64::from(summary.len) <= limit
                && !filter.cares_about(summary.first..=summary.last);
            let removed = self.shrink(index, |segment| {
                if goes_whole {
                    filter.note_removal(segment.summary.first, segment.summary.len.into());
                    segment.summary.len = 0;
                    segment.summary.bytes = 0;
                    return Ok(Some(segment.summary.last));
                }
                let ids = EntryId::MIN..=through;
                segment.remove(&ids, limit, |id| filter.allows_removal(id))
            })?;
            last_removed = removed.or(last_removed);
            index += usize::from(self.segments.len() == segments_before);
        }
        Ok(last_removed)
    }

    /// Seals and tidies the changed segments, and returns them.
    pub(super) fn take_dirty(&mut self) -> Vec<SegmentChange> {
        if let Some(tail) = self.segments.back_mut() {
            tail.seal();
        }
        for number in self.changed.clone() {
            if let Some(index) = self.index_of(number) {
                self.tidy(index);
            }
        }
        if self.segments.len() < self.segments.capacity() / 4 {
            self.segments.shrink_to_fit();
        }
        let changed = std::mem::take(&mut self.changed).into_iter();
        let saved = |number| {
            let segment = self.index_of(number).map(|index| &mut self.segments[index]);
            (number, segment.map(|it| (it.summary.clone(), it.seal())))
        };
        changed.map(saved).collect()
    }

    pub(super) fn mark_all_dirty(&mut self) {
        self.changed = self.segments.iter().map(|it| it.summary.number).collect();
    }

    /// Puts back a saved segment. They must come in order.
    pub(super) fn restore(&mut self, summary: Summary, block: Arc<Block>) {
        self.len += u64::from(summary.len);
        self.bytes += u64::from(summary.bytes);
        self.append_segment(Segment::sealed(summary, block));
    }

    pub(super) fn rebind_blocks(
        &mut self,
        by_number: impl Fn(u64) -> Option<Arc<Block>>,
    ) -> Option<()> {
        for segment in &mut self.segments {
            let twin = by_number(segment.seal().number()?)?;
            *segment = Segment::sealed(segment.summary.clone(), twin);
        }
        Some(())
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.segments.len() * SEGMENT_BYTES
    }

    fn append_segment(&mut self, segment: Segment) {
        if self.segments.is_empty() {
            // Most streams are small, and the default first allocation is for four.
            self.segments.reserve_exact(1);
        }
        self.next_number = segment.summary.number + 1;
        self.segments.push_back(segment);
    }

    fn visit(
        &self,
        ids: RangeInclusive<EntryId>,
        direction: Direction,
        mut visit: impl FnMut(Found<'_>) -> bool,
    ) -> io::Result<()> {
        for segment in direction.apply(self.overlapping(&ids)) {
            if !segment.visit(&ids, direction, &mut visit)? {
                break;
            }
        }
        Ok(())
    }

    fn overlapping<'a>(
        &'a self,
        ids: &RangeInclusive<EntryId>,
    ) -> impl DoubleEndedIterator<Item = &'a Segment> + ExactSizeIterator + use<'a> {
        let segments = &self.segments;
        let start = segments.partition_point(|it| it.summary.last < *ids.start());
        let end = segments.partition_point(|it| it.summary.first <= *ids.end());
        segments.range(start..end.max(start))
    }

    fn index_of(&self, number: u64) -> Option<usize> {
        let found = self.segments.binary_search_by_key(&number, |it| it.summary.number);
        found.ok()
    }

    /// Lets `remove` take entries from a segment, and keeps the totals and invariants.
    fn shrink(
        &mut self,
        index: usize,
        remove: impl FnOnce(&mut Segment) -> io::Result<Option<EntryId>>,
    ) -> io::Result<Option<EntryId>> {
        let segment = &mut self.segments[index];
        self.journal.note(segment.summary.number, || Some(segment.clone()));
        let len_before = segment.summary.len;
        let bytes_before = segment.summary.bytes;
        let last_removed = remove(segment)?;
        self.len -= u64::from(len_before - segment.summary.len);
        self.bytes -= u64::from(bytes_before - segment.summary.bytes);
        if last_removed.is_some() {
            self.changed.insert(segment.summary.number);
        }
        if segment.summary.len == 0 {
            self.segments.remove(index);
        }
        Ok(last_removed)
    }

    /// Merges a segment with the small ones before it, or rewrites it if it is mostly removed.
    ///
    /// A slow stream seals a tiny block at every checkpoint. Merging only with neighbours of at
    /// most twice the size leaves O(log n) small blocks, and copies an entry O(log n) times.
    fn tidy(&mut self, index: usize) {
        let summary = &self.segments[index].summary;
        let mut start = index;
        let mut len = summary.len;
        let mut bytes = summary.bytes;
        let is_mostly_removed = summary.removed_bytes > summary.bytes;
        while let Some(before) = start.checked_sub(1).map(|it| &self.segments[it].summary)
            && before.bytes <= 2 * bytes
            && Segment::fits_a_block(len + before.len, bytes + before.bytes)
        {
            start -= 1;
            len += before.len;
            bytes += before.bytes;
        }
        if start < index || is_mostly_removed {
            let parts: Vec<Segment> = self.segments.drain(start..=index).collect();
            let numbers = parts.iter().map(|part| part.summary.number);
            self.changed.extend(numbers);
            self.segments.insert(start, Segment::merged(parts));
        }
    }
}

impl Undo for Entries {
    /// The length and the bytes.
    type Mark = (u64, u64);

    fn begin(&mut self) -> Self::Mark {
        self.journal.open();
        (self.len, self.bytes)
    }

    fn keep(&mut self) {
        self.journal.close();
    }

    fn undo(&mut self, mark: Self::Mark) {
        // From the newest, so that those which were appended or trimmed move no others.
        for (number, before) in self.journal.close().into_iter().rev() {
            match (self.segments.binary_search_by_key(&number, |it| it.summary.number), before) {
                (Ok(index), Some(segment)) => self.segments[index] = segment,
                (Ok(index), None) => _ = self.segments.remove(index),
                (Err(index), Some(segment)) => self.segments.insert(index, segment),
                (Err(_), None) => {}
            }
        }
        (self.len, self.bytes) = mark;
    }
}
