//! Moving a group's cursor.
//!
//! As in Redis, the pending list stays as it is, unless the group is ordered. There the cursor runs
//! ahead of what has been delivered, so the entries that it has passed must move with it.

use std::io;

use super::delivery::Dispatcher;
use super::pending::{Pending, Stage};
use super::{EntryId, Progress};

/// The cursor has passed it, and no consumer has seen it.
fn is_unread(item: &Pending) -> bool {
    item.deliveries == 0 && item.owner().is_none() && item.own_payload().is_none()
}

impl Dispatcher<'_> {
    /// O(pending) in an ordered group.
    pub fn seek(&mut self, progress: Progress) -> io::Result<()> {
        let to = progress.last_delivered;
        let is_ordered = self.group.policy().is_some_and(|policy| policy.order.is_some());
        if is_ordered && self.now.is_current() {
            let is_forward = self.has_delivered_nothing_above(to)?;
            let items =
                Vec::from_iter(self.group.pending.range(EntryId::MIN..=EntryId::MAX).cloned());
            for item in items {
                if item.owner().is_some() {
                    let is_superseded =
                        item.lane.is_some() && (item.id > to || item.is_superseded && !is_forward);
                    self.group.pending.put(Pending { is_superseded, ..item });
                } else if self.will_read_again(&item, to)? || is_forward && is_unread(&item) {
                    self.group.pending.remove(item.id);
                }
            }
        }
        self.group.progress = self.counts.marks.clamp(progress);
        Ok(())
    }

    /// Ends the delivery of an entry that a seek has superseded, which now takes its turn in the
    /// replay. Returns false for any other.
    pub(super) fn yield_to_replay(&mut self, item: &Pending) -> bool {
        if item.is_superseded && item.id <= self.group.progress.last_delivered {
            self.group
                .pending
                .requeue(Pending { lane: item.lane, ..Pending::new(item.id, item.weight) });
        } else if item.is_superseded {
            self.group.pending.remove(item.id);
        }
        item.is_superseded
    }

    fn has_delivered_nothing_above(&self, id: EntryId) -> io::Result<bool> {
        let cursor = self.group.progress.last_delivered;
        let Some(next) = id.next().filter(|&next| next <= cursor) else { return Ok(true) };
        let passed =
            self.counts.entries.count_after(id)? - self.counts.entries.count_after(cursor)?;
        let mut unread = 0;
        for item in self.group.pending.range(next..=cursor).filter(|item| is_unread(item)) {
            unread += u64::from(self.counts.entries.find(item.id)?.is_some());
        }
        Ok(unread == passed)
    }

    fn will_read_again(&self, item: &Pending, cursor: EntryId) -> io::Result<bool> {
        Ok(item.id > cursor
            && item.stage != Stage::Doomed
            && self.counts.entries.find(item.id)?.is_some())
    }
}
