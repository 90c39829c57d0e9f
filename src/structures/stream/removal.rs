//! Deleting and trimming entries, with regard to the groups that still need them.

use std::io;
use std::ops::RangeInclusive;

use super::entries::TrimFilter;
use super::{EntryId, Group, Groups, Stream};

/// What removing an entry does about the groups that have it pending or have yet to read it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum References {
    Keep,
    Delete,
    /// The entry is removed only if there are none.
    Respect,
}

#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    MaxLength(u64),
    MinId(EntryId),
}

#[derive(Clone, Copy, Debug)]
pub struct Trim {
    pub threshold: Threshold,
    /// The most entries to remove.
    pub limit: u64,
    pub references: References,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Deletion {
    Deleted,
    Missing,
    Referenced,
}

impl Stream {
    pub fn delete(&mut self, id: EntryId, references: References) -> io::Result<Deletion> {
        let groups = &mut self.groups;
        if !(GroupFilter { groups, references }).allows_removal(id) {
            return Ok(Deletion::Referenced);
        }
        if !self.entries.remove(id)? {
            return Ok(Deletion::Missing);
        }
        self.marks.max_deleted_id = self.marks.max_deleted_id.max(id);
        Ok(Deletion::Deleted)
    }

    /// Returns how many entries were removed.
    pub fn trim(&mut self, trim: Trim) -> io::Result<u64> {
        let len_before = self.entries.len();
        let (mut through, excess) = match trim.threshold {
            Threshold::MaxLength(len) => (EntryId::MAX, len_before.saturating_sub(len)),
            Threshold::MinId(id) => (id.previous().unwrap_or(EntryId::MIN), len_before),
        };
        let groups = &mut self.groups;
        let references = trim.references;
        if references == References::Respect {
            let cursors = groups.iter().map(|group| group.progress.last_delivered);
            through = cursors.fold(through, EntryId::min);
        }
        let filter = &mut GroupFilter { groups, references };
        if let Some(last) = self.entries.trim(through, excess.min(trim.limit), filter)? {
            self.marks.trimmed_through = self.marks.trimmed_through.max(last);
        }
        Ok(len_before - self.entries.len())
    }
}

struct GroupFilter<'a> {
    groups: &'a mut Groups,
    references: References,
}

impl TrimFilter for GroupFilter<'_> {
    fn cares_about(&self, ids: RangeInclusive<EntryId>) -> bool {
        let has_pending = |group: &Group| group.pending.range(ids.clone()).next().is_some();
        self.references != References::Keep && self.groups.iter().any(has_pending)
    }

    fn allows_removal(&mut self, id: EntryId) -> bool {
        if self.references == References::Delete {
            let has_it = |group: &Group| group.pending.get(id).is_some();
            self.groups.change_where(has_it, |group| _ = group.acknowledge(id));
        }
        self.references != References::Respect || !self.groups.need(id)
    }
}
