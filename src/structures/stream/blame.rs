//! Whether an entry that comes back unacknowledged has failed, or only shared another's fate.
//!
//! A nack says so. A missed deadline, a break or a claim does not: the worker may have died of another
//! entry, or never have got to this one. Such a *return* counts as a failure only with evidence.
//! An entry that returns twice without any is a *suspect*, and is delivered alone, to get some.

use super::EntryId;
use super::cause::MISSED_DEADLINE;
use super::consumer::Settlement;
use super::delivery::Dispatcher;
use super::pending::{ConsumerSlot, Pending, Stage};

/// How long a suspect waits for an idle consumer before it goes with other entries. This bounds what
/// it can hold up. It doubles with each delivery, so that in the end a consumer does run dry.
const TRIAL_WAIT_MS: u64 = 10_000;
const TRIAL_WAIT_DOUBLINGS_MAX: u64 = 8;

impl Dispatcher<'_> {
    /// Whether the group counts failures apart from deliveries.
    pub(super) fn assigns_blame(&self) -> bool {
        self.now.is_current() && self.group.policy().is_some()
    }

    /// The consumer has done something that a hung one would not.
    pub fn note_alive(&mut self, consumer: ConsumerSlot) {
        if self.group.consumer(consumer).stuck_on.is_some() {
            self.group.consumer_mut(consumer).stuck_on = None;
        }
    }

    pub(super) fn note_settled(&mut self, item: &Pending) {
        if let Some(owner) = item.owner().filter(|_| self.now.is_current()) {
            let settlement =
                Settlement { id: item.id, delivered_ms: item.assigned_ms(), time_ms: self.now.ms };
            // The entry that it seemed stuck on has neither hung nor crashed it, so need not go alone.
            let stuck_on =
                self.group.consumer(owner).stuck_on.and_then(|id| self.group.pending.get(id));
            if let Some(mut harmless) = stuck_on.filter(|it| it.owner().is_none()).cloned() {
                harmless.clear_suspicion();
                self.group.pending.put(harmless);
            }
            self.group.consumer_mut(owner).note_settled(settlement);
        }
    }

    /// Follows a delivery to this consumer.
    pub(super) fn note_company(&mut self, owner: ConsumerSlot) {
        let is_alone = self.assigns_blame() && self.group.pending.held_by(owner).count() == 1;
        if self.group.consumer(owner).holds_lone_entry != is_alone {
            self.group.consumer_mut(owner).holds_lone_entry = is_alone;
        }
    }

    /// For a consumer that holds entries of other streams too.
    pub fn note_company_elsewhere(&mut self, owner: ConsumerSlot) {
        self.group.consumer_mut(owner).holds_lone_entry = false;
    }

    /// Deals with a delivered entry whose deadline has come.
    pub(super) fn lapse(&mut self, mut item: Pending, owner: ConsumerSlot) {
        if !self.assigns_blame() {
            return self.retry(item, None, MISSED_DEADLINE);
        }
        let deadline_ms = self.group.policy().and_then(|policy| policy.ack_deadline_ms);
        if deadline_ms.is_none() && item.is_suspect() {
            // It has done its consumer no harm, which may now be given others.
            return self.group.pending.put(Pending { returns: 0, due_ms: None, ..item });
        }
        let mut was_passed_over = false;
        if let Some((settled, deadline_ms)) =
            self.group.consumer(owner).last_settled.zip(deadline_ms)
        {
            let was_behind = (settled.delivered_ms, settled.id) < (item.assigned_ms(), item.id);
            let due_ms = settled.time_ms + deadline_ms;
            if was_behind && settled.time_ms > item.delivered_ms && due_ms > self.now.ms {
                // Its consumer is still working through the entries before it.
                return self.group.pending.put(Pending { due_ms: Some(due_ms), ..item });
            }
            // Its consumer took and settled a later entry, well after it could have got to this one.
            was_passed_over =
                !was_behind && Some(settled.delivered_ms + deadline_ms / 2) > item.due_ms;
        }
        // A hung consumer misses every deadline. That says something only of the first, if it was alone.
        let consumer = self.group.consumer_mut(owner);
        let cause = if consumer.holds_lone_entry { item.id } else { EntryId::MIN };
        let is_lone_cause =
            *consumer.stuck_on.get_or_insert(cause) == item.id && consumer.holds_lone_entry;
        self.note_return(&mut item, was_passed_over || is_lone_cause);
        if was_passed_over {
            item.returns = 0;
            self.note_alive(owner);
        }
        self.retry(item, None, MISSED_DEADLINE);
    }

    /// Counts an entry that is taken from its owner, or read by it again. Returns whether it failed.
    ///
    /// The first time is free even for a lone entry, since a node may have died a moment ago.
    pub(super) fn note_break(&mut self, item: &mut Pending) -> bool {
        let Some(owner) = item.owner() else { return false };
        let has_failed = item.returns > 0 && self.group.consumer(owner).holds_lone_entry;
        self.note_return(item, has_failed)
    }

    /// As `note_break`. Gives the entry back if it may go out again at once, and with others.
    pub(super) fn take_back(&mut self, mut item: Pending, reason: &str) -> Option<Pending> {
        let has_failed = self.note_break(&mut item);
        if has_failed || item.is_suspect() {
            self.retry(item, (!has_failed).then_some(0), reason);
            return None;
        }
        Some(item)
    }

    /// Returns whether a failure was counted.
    pub(super) fn note_return(&self, item: &mut Pending, has_failed: bool) -> bool {
        if !self.assigns_blame() || item.delivered_ms < self.now.outage_ms {
            return false;
        }
        if has_failed {
            item.failures += 1;
        } else {
            item.returns = item.returns.saturating_add(1);
        }
        has_failed
    }

    /// When a suspect that now waits for a consumer, or has one with no deadline, stops being one.
    pub(super) fn trial_end_ms(&self, item: &Pending) -> Option<u64> {
        let doublings = item.deliveries.saturating_sub(2).min(TRIAL_WAIT_DOUBLINGS_MAX);
        item.is_suspect().then(|| self.now.ms + (TRIAL_WAIT_MS << doublings))
    }

    /// Lets a suspect that has waited too long go with other entries. One more return makes it a
    /// suspect again.
    pub(super) fn end_wait_for_trial(&mut self, item: Pending) {
        self.group.pending.put(Pending { returns: 1, ..item.unowned(Stage::Ready, None) });
    }
}
