//! A stream's standing limits.
//!
//! Retention only ever removes the oldest entries, so it costs O(1) to see that it has nothing to
//! do, even when a backlog is far over a limit and must be kept.

use std::io;

use super::{Allowance, Direction};
use super::{EntryId, Moment, References, Stream, Threshold, Trim};

/// Entries age out in steps of this, so that a steady stream does not need a sync for each.
const AGE_STEP_MS: u64 = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Retention {
    /// Since the append.
    pub max_age_ms: Option<u64>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    /// Nothing is removed from the first entry on that a group has yet to acknowledge.
    pub only_acknowledged: bool,
    /// Length and bytes refuse appends, and remove only what has been acknowledged, if anything.
    pub refuse_when_full: bool,
}

impl Retention {
    /// How many entries and bytes are over the limits.
    fn excess(&self, length: u64, bytes: u64) -> (u64, u64) {
        let over = |amount: u64, most: Option<u64>| most.map_or(0, |it| amount.saturating_sub(it));
        (over(length, self.max_length), over(bytes, self.max_bytes))
    }

    fn removes_excess(&self) -> bool {
        self.only_acknowledged || !self.refuse_when_full
    }
}

impl Stream {
    pub fn retention(&self) -> Option<Retention> {
        self.retention.as_deref().copied()
    }

    pub fn set_retention(&mut self, retention: Option<Retention>) {
        self.retention = retention.map(Box::new);
    }

    /// Whether so much more may be added. Delayed entries have their room already.
    pub fn has_room_for(&self, length: u64, bytes: u64) -> io::Result<bool> {
        let Some(retention) = self.retention().filter(|it| it.refuse_when_full) else {
            return Ok(true);
        };
        let entries = &self.entries;
        let delayed = self.delayed();
        let total =
            (entries.len() + delayed.len() + length, entries.bytes() + delayed.bytes() + bytes);
        Ok(match retention.excess(total.0, total.1) {
            (0, 0) => true,
            _ if !retention.removes_excess() => false,
            (length, bytes) => {
                entries.end_of_oldest(length, bytes, self.removable_through())?.is_some()
            }
        })
    }

    pub fn enforce_retention(&mut self, now: Moment) -> io::Result<()> {
        let Some(retention) = self.retention() else { return Ok(()) };
        let removable = self.removable_through();
        let old_ms = retention.max_age_ms.and_then(|age_ms| now.ms.checked_sub(age_ms));
        let mut through = old_ms.map_or(EntryId::MIN, |ms| self.timeline.added_by(ms));
        if let Some((length, bytes)) = self.excess(retention) {
            through = through
                .max(self.entries.end_of_oldest(length, bytes, removable)?.unwrap_or(removable));
        }
        let threshold =
            through.min(removable).next().map_or(Threshold::MaxLength(0), Threshold::MinId);
        self.trim(Trim { threshold, limit: u64::MAX, references: References::Keep }, now).map(drop)
    }

    /// Whether `enforce_retention` would be quick and read no disk, once so much more is added.
    pub fn is_retention_at_hand(&self, added: Allowance, now_ms: u64) -> bool {
        let Some(retention) = self.retention() else { return true };
        let removable = self.removable_through();
        let is_at_hand = |through: EntryId, allowance| {
            let ids = EntryId::MIN..=through.min(removable);
            self.entries.survey(ids, Direction::Forward, allowance).is_some()
        };
        let old_ms = retention.max_age_ms.and_then(|age_ms| now_ms.checked_sub(age_ms));
        let (length, bytes) = retention
            .excess(self.entries.len() + added.entries, self.entries.bytes() + added.bytes);
        // An allowance counts more than the payloads, by about so much for small ones.
        let bytes = bytes.saturating_mul(4);
        let is_old = |ms| self.entries.first_id() <= Some(self.timeline.added_by(ms));
        let may_remove = (length, bytes) != (0, 0) || old_ms.is_some_and(is_old);
        if may_remove && !retention.only_acknowledged && self.has_many_groups_behind() {
            return false;
        }
        old_ms.is_none_or(|ms| is_at_hand(self.timeline.added_by(ms), Allowance::UNLIMITED))
            && is_at_hand(EntryId::MAX, Allowance { entries: length, ..Allowance::UNLIMITED })
            && is_at_hand(EntryId::MAX, Allowance { bytes, ..Allowance::UNLIMITED })
    }

    /// When `enforce_retention` will next remove something.
    pub(super) fn retention_due_ms(&self) -> Option<u64> {
        let retention = self.retention()?;
        let oldest = self.entries.first_id().filter(|&id| id <= self.removable_through())?;
        if self.excess(retention).is_some() {
            return Some(0);
        }
        self.timeline
            .time_of(oldest)
            .checked_add(retention.max_age_ms?)?
            .checked_next_multiple_of(AGE_STEP_MS)
    }

    fn excess(&self, retention: Retention) -> Option<(u64, u64)> {
        let excess = retention.excess(self.entries.len(), self.entries.bytes());
        (excess != (0, 0) && retention.removes_excess()).then_some(excess)
    }

    /// With no group, nothing counts as acknowledged: the consumers may have yet to start.
    fn removable_through(&self) -> EntryId {
        if !self.retention().is_some_and(|it| it.only_acknowledged) {
            return EntryId::MAX;
        }
        self.groups.index.acknowledged_through().unwrap_or(EntryId::MIN)
    }
}
