//! Deleting and trimming entries, with regard to the groups that still need them.

use std::io;
use std::ops::RangeInclusive;

use compact_str::CompactString;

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
        if !GroupFilter::new(&mut self.groups, references, false).allows_removal(id) {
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
        if trim.references == References::Respect {
            let slowest = self.groups.index.delivered_within(EntryId::MIN..through).next();
            through = slowest.map_or(through, |(cursor, _)| cursor);
        }
        let mut filter = GroupFilter::new(&mut self.groups, trim.references, now.is_current());
        if let Some(last) = self.entries.trim(through, excess.min(trim.limit), &mut filter)? {
            self.marks.trimmed_through = self.marks.trimmed_through.max(last);
            filter.count_losses(last);
            self.timeline.forget_below(self.entries.first_id().unwrap_or(EntryId::MAX));
        }
        Ok(len_before - self.entries.len())
    }

    /// Whether a trim of even one entry would have to note a loss in very many groups.
    pub fn has_many_groups_behind(&self) -> bool {
        const MANY: usize = 1024;
        let first = self.entries.first_id().unwrap_or(EntryId::MAX);
        self.groups.index.delivered_within(EntryId::MIN..first).nth(MANY).is_some()
    }
}

struct GroupFilter<'a> {
    groups: &'a mut Groups,
    references: References,
    counts_losses: bool,
    /// How many entries have been removed, and the first of the last run. They go in order.
    removed: u64,
    reached: EntryId,
    /// The groups that the trim has overtaken, each with what `removed` was then.
    overtaken: Vec<(CompactString, u64)>,
}

impl<'a> GroupFilter<'a> {
    fn new(groups: &'a mut Groups, references: References, counts_losses: bool) -> Self {
        let overtaken = Vec::new();
        Self { groups, references, counts_losses, removed: 0, reached: EntryId::MIN, overtaken }
    }

    fn count_losses(self, last_removed: EntryId) {
        for (name, removed_before) in self.overtaken {
            let mut group = self.groups.get_mut(&name).expect("a trim removes no group");
            group.policy_state.lost += self.removed - removed_before;
            group.policy_state.untold_loss = Some(last_removed);
        }
    }
}

impl TrimFilter for GroupFilter<'_> {
    fn cares_about(&self, ids: RangeInclusive<EntryId>) -> bool {
        let has_pending = |group: &Group| group.pending.range(ids.clone()).next().is_some();
        let has_cursor = self.counts_losses
            && self.groups.index.delivered_within(*ids.start()..*ids.end()).next().is_some();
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
        if self.counts_losses && count > 0 {
            let passed = self.groups.index.delivered_within(self.reached..first);
            self.overtaken.extend(passed.map(|(_, name)| (name.into(), self.removed)));
            self.reached = first;
            self.removed += count;
        }
    }
}
