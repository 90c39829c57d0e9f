//! Deleting and trimming entries, with regard to the groups that still need them.

use std::io;
use std::ops::RangeInclusive;

use smallvec::SmallVec;

use super::entries::TrimFilter;
use super::{EntryId, Group, Groups, Moment, Stream};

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
        if !(GroupFilter { groups, references, unread: SmallVec::new() }).allows_removal(id) {
            return Ok(Deletion::Referenced);
        }
        if !self.entries.remove(id)? {
            return Ok(Deletion::Missing);
        }
        self.marks.max_deleted_id = self.marks.max_deleted_id.max(id);
        Ok(Deletion::Deleted)
    }

    /// Returns how many entries were removed.
    pub fn trim(&mut self, trim: Trim, now: Moment) -> io::Result<u64> {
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
        let cursors =
            groups.iter().filter(|_| now.is_current()).map(|group| group.progress.last_delivered);
        let mut unread = SmallVec::from_iter(cursors.filter(|&it| it < through).map(|it| (it, 0)));
        unread.sort_unstable();
        unread.dedup();
        let mut filter = GroupFilter { groups, references, unread };
        if let Some(last) = self.entries.trim(through, excess.min(trim.limit), &mut filter)? {
            self.marks.trimmed_through = self.marks.trimmed_through.max(last);
            filter.count_losses(last);
            self.timeline.forget_below(self.entries.first_id().unwrap_or(EntryId::MAX));
        }
        Ok(len_before - self.entries.len())
    }
}

struct GroupFilter<'a> {
    groups: &'a mut Groups,
    references: References,
    /// Groups' cursors, rising, each with how many entries above it have been removed.
    unread: SmallVec<[(EntryId, u64); 4]>,
}

impl GroupFilter<'_> {
    fn count_losses(self, last_removed: EntryId) {
        let lost_by = |group: &Group| {
            let found = self.unread.binary_search_by_key(&group.progress.last_delivered, |it| it.0);
            found.map_or(0, |at| self.unread[at].1)
        };
        self.groups.change_where(
            |group| lost_by(group) > 0,
            |group| {
                group.policy_state.lost += lost_by(group);
                group.policy_state.untold_loss = Some(last_removed);
            },
        );
    }
}

impl TrimFilter for GroupFilter<'_> {
    fn cares_about(&self, ids: RangeInclusive<EntryId>) -> bool {
        let has_pending = |group: &Group| group.pending.range(ids.clone()).next().is_some();
        let has_cursor =
            self.unread.iter().any(|(cursor, _)| (ids.start()..ids.end()).contains(&cursor));
        has_cursor || self.references != References::Keep && self.groups.iter().any(has_pending)
    }

    fn allows_removal(&mut self, id: EntryId) -> bool {
        if self.references == References::Delete {
            let has_it = |group: &Group| group.pending.get(id).is_some();
            self.groups.change_where(has_it, |group| _ = group.pending.remove(id));
        }
        let is_allowed = self.references != References::Respect || !self.groups.need(id);
        self.note_removal(id, is_allowed.into());
        is_allowed
    }

    fn note_removal(&mut self, first: EntryId, count: u64) {
        self.unread
            .iter_mut()
            .filter(|(cursor, _)| *cursor < first)
            .for_each(|(_, removed)| *removed += count);
    }
}
