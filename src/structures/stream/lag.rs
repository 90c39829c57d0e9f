//! A group's `entries_read` and lag.
//!
//! Both count from the first entry ever added, which removals can make impossible. The rules for
//! when `entries_read` is known are Redis's. Where Redis then has no lag, we count it.

use std::io;

use super::{Entries, EntryId, Progress};

/// What a stream remembers of entries that it may no longer have.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Marks {
    pub last_id: EntryId,
    pub max_deleted_id: EntryId,
    /// The highest ID that a trim removed.
    pub trimmed_through: EntryId,
    /// Never less than the stream's length.
    pub entries_added: u64,
}

impl Marks {
    /// No group can have read more than was added.
    pub(super) fn clamp(&self, progress: Progress) -> Progress {
        let entries_read = progress.entries_read.map(|it| it.min(self.entries_added));
        Progress { entries_read, ..progress }
    }
}

/// What the counts are worked out from.
#[derive(Clone, Copy)]
pub(super) struct Counts<'a> {
    pub marks: &'a Marks,
    pub entries: &'a Entries,
}

impl Counts<'_> {
    /// A group's progress once it has been given `id`.
    pub fn advance(self, from: Progress, id: EntryId) -> Progress {
        let is_next_ever_added =
            from.last_delivered >= self.first_id() && !self.has_deletions_from(from.last_delivered);
        let entries_read = match from.entries_read {
            Some(read) if is_next_ever_added => Some(read + 1),
            _ => self.added_through(id),
        };
        Progress { last_delivered: id, entries_read }
    }

    pub fn lag(self, progress: Progress) -> io::Result<u64> {
        let last = progress.last_delivered;
        if self.entries.is_empty() || last.max(self.marks.max_deleted_id) < self.first_id() {
            return Ok(self.entries.len());
        }
        let trusted = progress.entries_read.filter(|_| !self.has_deletions_from(last));
        match trusted.or_else(|| self.added_through(last)) {
            Some(read) => Ok(self.marks.entries_added.saturating_sub(read)),
            None => self.entries.count_after(last),
        }
    }

    fn first_id(self) -> EntryId {
        self.entries.first_id().unwrap_or(EntryId::MIN)
    }

    fn has_deletions_from(self, id: EntryId) -> bool {
        let deleted = self.marks.max_deleted_id;
        !self.entries.is_empty() && deleted != EntryId::MIN && id <= deleted
    }

    /// How many entries were ever added up to `id`. It can be told only at the stream's ends.
    fn added_through(self, id: EntryId) -> Option<u64> {
        let added = self.marks.entries_added;
        let deleted = self.marks.max_deleted_id;
        if added == 0 || (self.entries.is_empty() && id <= self.marks.last_id) {
            return Some(added);
        }
        if id != EntryId::MIN && id < deleted {
            return None;
        }
        if id == self.marks.last_id {
            return Some(added);
        }
        let first = self.entries.first_id()?;
        let before_first = added - self.entries.len();
        (deleted < first && id <= first).then(|| before_first + u64::from(id == first))
    }
}
