//! Streams: entries in ID order, and the consumer groups that read them.
//!
//! - `entries`, `segment` and `block`: the entries, most of which are on disk. A payload is opaque
//!   here. Disk access goes through the [`Stored`] trait, which is why methods return `io::Result`.
//! - `groups`, `group`, `consumer` and `pending`: what each group has read, and has yet to acknowledge.
//!   `group_index` orders them for appends and timers.
//! - `receipts`: what producers added lately, to tell their repeats. `timeline`: when they did.
//! - `delivery`, `seek`, `removal` and `lag`: Redis's rules, which involve both entries and groups.
//! - `policy`, `retry`, `retention` and `delayed`: what a stream does by itself, as time passes.
//! - `blame` and `cause`: which returns of an entry count as its failures. `flow`: who is given how much.
//! - `rewind`: bringing all of those times back, when the log's was ahead.
//! - `undo`: taking back a transaction's changes.

mod blame;
mod block;
mod cause;
mod consumer;
mod delayed;
mod delivery;
mod entries;
mod flow;
mod group;
mod group_index;
mod groups;
mod id;
mod lag;
mod moment;
mod paging;
mod pending;
mod policy;
mod receipts;
mod removal;
mod retention;
mod retry;
mod rewind;
mod seek;
mod segment;
#[cfg(test)]
mod tests;
mod timeline;
mod undo;

use std::io;
use std::sync::{Arc, LazyLock};

use xxhash_rust::xxh3::xxh3_64;

pub use block::{BLOCK_ENTRIES, Block, Directory, Loader, Pinned, Stored};
pub use consumer::{Consumer, Settlement, Subscription, Window};
pub use delayed::{Delayed, DelayedChange, Handle};
pub use delivery::{Claim, Claimed, DELIVERIES_MAX, Delivered, Dispatcher, Recount};
pub use entries::{Entries, SegmentChange, Selection};
pub use flow::Share;
pub use group::{Group, GroupChanges, PolicyState, Progress};
pub use groups::Groups;
pub use id::{EntryId, IdChoice};
use lag::Counts;
pub use lag::Marks;
pub use moment::{Moment, Rules};
pub use paging::{Allowance, Direction, ENTRY_OVERHEAD};
pub use pending::{ConsumerSlot, Notes, Pending, Stage};
pub use policy::{Backoff, Lane, Order, Policy};
pub use receipts::{Receipt, ReceiptTerms, Receipts};
pub use removal::{Deletion, References, Threshold, Trim};
pub use retention::Retention;
pub use retry::{DeadLetter, Failure, Nack};
pub use segment::{Mask, Summary};
pub use timeline::{Span, Timeline};

use super::slab::Chunk;

#[derive(Clone, Debug, Default)]
pub struct Stream {
    marks: Marks,
    entries: Entries,
    timeline: Timeline,
    groups: Groups,
    /// Most streams never need these.
    receipts: Option<Box<Receipts>>,
    retention: Option<Box<Retention>>,
    delayed: Option<Box<Delayed>>,
}

/// What a stream has besides its collections.
#[derive(Debug)]
pub struct Header {
    pub marks: Marks,
    pub timeline: Timeline,
    pub retention: Option<Retention>,
    pub receipt_terms: Option<ReceiptTerms>,
    pub next_delayed: u64,
}

/// What changed in a stream since the last checkpoint. `None` is a part that is gone.
#[derive(Debug)]
pub struct StreamChanges {
    pub header: Header,
    pub segments: Vec<SegmentChange>,
    pub groups: Vec<(u32, Option<GroupChanges>)>,
    pub delayed: Vec<DelayedChange>,
    pub receipts: Vec<(u32, Option<Chunk<Receipt>>)>,
}

impl Stream {
    pub fn marks(&self) -> Marks {
        self.marks
    }

    /// Differs after any change to the entries or the settings. The groups do not count.
    pub fn edition(&self) -> u64 {
        let Marks { last_id, max_deleted_id, entries_added, .. } = self.marks;
        let Retention { max_age_ms, max_length, max_bytes, only_acknowledged, refuse_when_full } =
            self.retention().unwrap_or_default();
        let terms = self.receipts().terms();
        let numbers = [
            [last_id.ms, last_id.seq, max_deleted_id.ms, max_deleted_id.seq],
            [entries_added, self.entries.len(), self.delayed().len(), self.delayed().next_sequence],
            [terms.keep_ms, terms.keep_count, only_acknowledged.into(), refuse_when_full.into()],
            [max_age_ms, max_length, max_bytes, None].map(|limit| limit.unwrap_or(u64::MAX)),
        ];
        xxh3_64(numbers.map(|row| row.map(u64::to_le_bytes)).as_flattened().as_flattened())
    }

    pub fn header(&self) -> Header {
        Header {
            marks: self.marks,
            timeline: self.timeline.clone(),
            retention: self.retention(),
            receipt_terms: self.receipts.as_deref().map(Receipts::terms),
            next_delayed: self.delayed().next_sequence,
        }
    }

    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    pub fn entries(&self) -> &Entries {
        &self.entries
    }

    pub fn groups(&self) -> &Groups {
        &self.groups
    }

    pub fn receipts(&self) -> &Receipts {
        static NONE: LazyLock<Receipts> = LazyLock::new(Receipts::default);
        self.receipts.as_deref().unwrap_or(&NONE)
    }

    pub fn receipts_mut(&mut self) -> &mut Receipts {
        self.receipts.get_or_insert_default()
    }

    pub fn delayed(&self) -> &Delayed {
        static NONE: LazyLock<Delayed> = LazyLock::new(Delayed::default);
        self.delayed.as_deref().unwrap_or(&NONE)
    }

    pub fn delayed_mut(&mut self) -> &mut Delayed {
        self.delayed.get_or_insert_default()
    }

    /// When time alone will next change the stream.
    pub fn next_due_ms(&self) -> Option<u64> {
        let times = [
            self.retention_due_ms(),
            self.delayed.as_deref().and_then(Delayed::next_due_ms).filter(|_| self.has_ids_left()),
            // Receipts are also checked at each use, so here they can go many at a time.
            self.receipts
                .as_deref()
                .and_then(Receipts::next_expiry_ms)
                .map(|ms| ms.next_multiple_of(1000)),
            self.groups.index.by_due_time().next().map(|(due_ms, _)| due_ms),
        ];
        times.into_iter().flatten().min()
    }

    /// Whether `append_next` is sure to find an ID, however often it is called.
    pub fn has_ids_left(&self) -> bool {
        self.marks.last_id.ms < u64::MAX
    }

    /// Adds an entry under an ID from the clock.
    pub fn append_next(&mut self, payload: &[u8], now: Moment) {
        let id = IdChoice::Automatic.after(self.marks.last_id, now.ms);
        self.append(id.expect("the stream has IDs left"), payload, now);
    }

    /// Does what is due, but for the work of groups, while the allowance lasts.
    pub fn run_due(&mut self, now: Moment, allowance: &mut Allowance) -> io::Result<()> {
        self.receipts.iter_mut().for_each(|receipts| receipts.expire(now.ms));
        while !allowance.is_spent()
            && self.has_ids_left()
            && let Some(payload) = self.delayed.as_mut().and_then(|it| it.pop_due(now.ms))
        {
            allowance.spend(payload.len() as u32);
            self.append_next(&payload, now);
        }
        self.enforce_retention(now)
    }

    /// Adds an entry, whose ID must be above `marks().last_id`.
    pub fn append(&mut self, id: EntryId, payload: &[u8], now: Moment) {
        debug_assert!(id > self.marks.last_id);
        if now.is_current() {
            self.timeline.note(self.marks.last_id, id, now.ms);
        }
        self.entries.push(id, payload);
        self.marks.last_id = id;
        self.marks.entries_added += 1;
    }

    /// The marks must not contradict the entries.
    pub fn set_marks(&mut self, marks: Marks) {
        let counts_fewer = marks.entries_added < self.marks.entries_added;
        self.marks = marks;
        self.marks.trimmed_through = marks.trimmed_through.min(marks.last_id);
        self.groups.change_where(
            |group| counts_fewer && group.progress.entries_read > Some(marks.entries_added),
            |group| group.progress = marks.clamp(group.progress),
        );
    }

    /// Returns false if the name is taken.
    pub fn create_group(&mut self, name: &str, progress: Progress) -> bool {
        self.groups.create(name, self.marks.clamp(progress))
    }

    pub fn remove_group(&mut self, name: &str) -> bool {
        self.groups.remove(name)
    }

    pub fn dispatcher(&mut self, group: &str, now: Moment) -> Option<Dispatcher<'_>> {
        let marks = &self.marks;
        let entries = &self.entries;
        Some(Dispatcher {
            group: self.groups.get_mut(group)?,
            counts: Counts { marks, entries },
            now,
        })
    }

    /// How many entries the group has yet to be given.
    pub fn lag(&self, group: &Group) -> io::Result<u64> {
        let marks = &self.marks;
        let entries = &self.entries;
        Counts { marks, entries }.lag(group.progress)
    }

    pub fn take_dirty(&mut self) -> StreamChanges {
        StreamChanges {
            header: self.header(),
            segments: self.entries.take_dirty(),
            groups: self.groups.take_dirty(),
            delayed: self.delayed.as_deref_mut().map(Delayed::take_dirty).unwrap_or_default(),
            receipts: self.receipts.as_deref_mut().map(Receipts::take_dirty).unwrap_or_default(),
        }
    }

    pub fn mark_all_dirty(&mut self) {
        self.entries.mark_all_dirty();
        self.groups.mark_all_dirty();
        self.receipts.iter_mut().for_each(|receipts| receipts.mark_all_dirty());
        self.delayed.iter_mut().for_each(|delayed| delayed.mark_all_dirty());
    }

    pub fn restore_timeline(&mut self, timeline: Timeline) {
        self.timeline = timeline;
    }

    /// Puts back a saved segment. They must come in order of number.
    pub fn restore_segment(&mut self, summary: Summary, block: Arc<Block>) {
        self.entries.restore(summary, block);
    }

    /// Swaps each block for its twin, which `by_number` finds. All must be on disk.
    pub fn rebind_blocks(&mut self, by_number: impl Fn(u64) -> Option<Arc<Block>>) -> Option<()> {
        self.entries.rebind_blocks(by_number)
    }

    /// Puts back a saved group. They must come in order of number.
    pub fn restore_group(&mut self, number: u32, name: &str, group: Group) {
        self.groups.restore(number, name, group);
    }

    /// An estimate that leaves out unsaved payloads, which checkpoints bound. O(1).
    pub fn heap_bytes(&self) -> usize {
        let entries = self.entries.heap_bytes() + self.timeline.heap_bytes();
        size_of::<Self>() + entries + self.bytes_beside_entries()
    }

    /// This part of the estimate follows from the contents alone, and so is the same on every replica.
    pub fn bytes_beside_entries(&self) -> usize {
        self.groups.heap_bytes()
            + self.receipts.as_deref().map_or(0, Receipts::heap_bytes)
            + self.delayed.as_deref().map_or(0, Delayed::heap_bytes)
    }
}
