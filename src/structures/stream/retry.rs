//! What becomes of an entry that is not acknowledged: another try, or the dead-letter stream.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::cause::{BROKE_OFF, OVER_LIMIT, WAS_NACKED};
use super::pending::{ConsumerSlot, Notes, Pending, Stage};
use super::{
    Allowance, Backoff, DELIVERIES_MAX, Dispatcher, EntryId, Loader, Pinned, Policy, Recount,
};

/// How long a dead letter waits when its stream cannot take it.
const DEAD_LETTER_RETRY_MS: u64 = 5000;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Failure {
    /// The attempt does not count.
    Excused,
    Counted,
    /// No attempt can succeed.
    Fatal,
}

/// The terms of a nack.
#[derive(Clone, Copy, Debug)]
pub struct Nack<'a> {
    pub failure: Failure,
    /// Sets the count, whatever the failure.
    pub deliveries: Option<u64>,
    /// Takes the place of the policy's back-off.
    pub delay_ms: Option<u64>,
    pub reason: &'a str,
    /// Also makes pending an entry that is not.
    pub force: bool,
}

/// An entry that has left its group's pending list for the dead-letter stream.
#[derive(Debug)]
pub struct DeadLetter {
    pub item: Pending,
    pub payload: Bytes,
}

impl Dispatcher<'_> {
    /// Returns whether the entry was pending.
    pub fn acknowledge(&mut self, id: EntryId) -> bool {
        let is_ordered = self.group.policy().is_some_and(|policy| policy.order.is_some());
        let known = is_ordered.then(|| self.group.pending.get(id).cloned()).flatten();
        let replayed = known.filter(|item| self.yield_to_replay(item));
        let item = replayed.or_else(|| self.group.pending.remove(id));
        item.inspect(|item| self.note_settled(item)).is_some()
    }

    /// Takes a pending entry from its owner. Returns false if there is none to take.
    pub fn nack(&mut self, id: EntryId, nack: Nack) -> io::Result<bool> {
        let mut item = match self.group.pending.get(id) {
            Some(item) if item.is_in_play() => item.clone(),
            None if nack.force
                && let Some(entry) = self.counts.entries.find(id)? =>
            {
                Pending::new(id, entry.weight())
            }
            _ => return Ok(false),
        };
        if !nack.reason.is_empty() {
            Arc::make_mut(item.notes.get_or_insert_default()).reason = nack.reason.into();
        }
        if nack.failure != Failure::Excused {
            self.note_settled(&item);
        } else if let Some(owner) = item.owner() {
            self.note_alive(owner);
        }
        if self.assigns_blame() {
            let has_failed = nack.failure != Failure::Excused;
            item.failures = nack.deliveries.unwrap_or(item.failures + u64::from(has_failed));
            item.returns = if has_failed { 0 } else { item.returns };
        }
        if self.yield_to_replay(&item) {
            return Ok(true);
        }
        let policy = self.group.policy();
        let has_dead_letter_key = policy.is_some_and(|policy| policy.dead_letter_key.is_some());
        let recount = match nack.failure {
            Failure::Excused => Recount::Add(-1),
            Failure::Fatal if !has_dead_letter_key => Recount::Set(DELIVERIES_MAX),
            Failure::Counted | Failure::Fatal => Recount::Keep,
        };
        item.deliveries = nack.deliveries.map_or(recount, Recount::Set).apply(item.deliveries);
        match (nack.failure, nack.delay_ms) {
            (Failure::Fatal, _) if has_dead_letter_key => self.doom(item, WAS_NACKED),
            (Failure::Fatal, _) => self.group.pending.put(item.unowned(Stage::Nacked, None)),
            (_, None) if policy.is_none() => {
                self.group.pending.put(item.unowned(Stage::Nacked, None))
            }
            (Failure::Excused, delay_ms) => self.retry(item, delay_ms.or(Some(0)), OVER_LIMIT),
            (Failure::Counted, delay_ms) => self.retry(item, delay_ms, WAS_NACKED),
        }
        Ok(true)
    }

    /// Gives a delivered entry more time, by default the policy's. Returns false for any other.
    pub fn extend(&mut self, id: EntryId, time_ms: Option<u64>) -> bool {
        let Some(mut item) = self.group.pending.get(id).cloned() else { return false };
        let Some(owner) = item.owner() else { return false };
        self.note_alive(owner);
        if self.deadline_ms().is_none() {
            // Otherwise the new due time would be read as the end of the entry's time as a suspect.
            item.returns = 0;
        }
        let due_ms = time_ms.map(|ms| self.now.ms.saturating_add(ms)).or(self.deadline_ms());
        if self.now.is_current() {
            item.extended_ms = self.now.ms.saturating_sub(item.assigned_ms());
        }
        self.group.pending.put(Pending { due_ms, delivered_ms: self.now.ms, ..item });
        true
    }

    /// Under a policy, the entries that it held go to other consumers.
    pub fn remove_consumer(&mut self, name: &str) {
        let Some(slot) = self.group.slot_of(name) else { return };
        let held: Vec<Pending> =
            self.group.pending.range_of(slot, EntryId::MIN..=EntryId::MAX).cloned().collect();
        for mut item in held {
            if self.group.policy().is_some() {
                self.note_break(&mut item);
                self.retry(item, Some(0), BROKE_OFF);
            } else {
                self.group.pending.remove(item.id);
            }
        }
        self.group.forget_consumer(slot);
    }

    /// Takes a dead letter back, with its count of deliveries at zero. Returns false if the group
    /// has it pending, or has yet to read it.
    pub fn redrive(&mut self, id: EntryId, payload: Bytes) -> io::Result<bool> {
        if id > self.group.progress.last_delivered || self.group.pending.get(id).is_some() {
            return Ok(false);
        }
        let weight = Pinned::loose(id, payload.clone()).weight();
        let notes = Some(Arc::new(Notes { payload: Some(payload), ..Notes::default() }));
        self.bring_under_policy(vec![Pending { notes, ..Pending::new(id, weight) }]).map(|()| true)
    }

    /// A new deadline or order applies to the entries that are pending too, which takes O(n).
    pub fn set_policy(&mut self, policy: Option<Policy>) -> io::Result<()> {
        let old = self.group.replace_policy(policy.map(Arc::new), self.now.ms);
        let terms = |policy: Option<&Policy>| {
            policy.map(|it| (it.ack_deadline_ms, it.order_field().map(String::from)))
        };
        if terms(old.as_deref()) == terms(self.group.policy()) {
            return Ok(());
        }
        let mut items = self.group.pending.take_all();
        if self.now.is_current() {
            self.group.forget_conduct();
            items.iter_mut().for_each(Pending::clear_suspicion);
        }
        self.bring_under_policy(items)
    }

    /// Ends the stages whose time has come, while the allowance lasts. A dead letter that cannot be read
    /// stays pending, and its error is returned beside the others.
    pub fn run_due(
        &mut self,
        can_dead_letter: bool,
        allowance: &mut Allowance,
    ) -> (Vec<DeadLetter>, io::Result<()>) {
        let mut letters = Vec::new();
        let mut read = Ok(());
        let mut loader = Loader::default();
        while !allowance.is_spent()
            && let Some((_, id)) = self.group.pending.first_due().filter(|due| due.0 <= self.now.ms)
            && let Some(item) = self.group.pending.get(id).cloned()
        {
            allowance.spend(0);
            let has_dead_letter_key =
                self.group.policy().is_some_and(|it| it.dead_letter_key.is_some());
            match item.stage {
                Stage::Delivered(owner) => self.lapse(item, owner),
                Stage::Ready => self.end_wait_for_trial(item),
                Stage::Doomed if can_dead_letter => {
                    match self.take_dead_letter(&item, &mut loader, allowance) {
                        Ok(letter) => letters.extend(letter),
                        Err(error) => {
                            read = Err(error);
                            self.put_off_dead_letter(item);
                        }
                    }
                }
                Stage::Doomed if has_dead_letter_key => self.put_off_dead_letter(item),
                _ => self.make_ready(item),
            }
        }
        self.group.review_consumers(self.now.ms);
        (letters, read)
    }

    fn take_dead_letter(
        &mut self,
        item: &Pending,
        loader: &mut Loader,
        allowance: &mut Allowance,
    ) -> io::Result<Option<DeadLetter>> {
        let Some(entry) = self.entry_of(item)? else {
            self.drop_missing(item.id);
            return Ok(None);
        };
        let weight = entry.weight();
        let payload = loader.load(entry)?;
        self.group.pending.remove(item.id);
        allowance.spend(weight);
        self.group.policy_state.dead_letters += 1;
        Ok(Some(DeadLetter { item: item.clone(), payload }))
    }

    fn put_off_dead_letter(&mut self, item: Pending) {
        let due_ms = Some(self.now.ms + DEAD_LETTER_RETRY_MS);
        self.group.pending.put(Pending { due_ms, ..item });
    }

    /// Makes pending some items that are not, with the deadlines and lanes that the policy gives.
    pub(super) fn bring_under_policy(&mut self, mut items: Vec<Pending>) -> io::Result<()> {
        let mut loader = Loader::default();
        let is_ordered = self.group.policy().and_then(Policy::order_field).is_some();
        let mut lane_of = |item: &Pending| {
            let entry = if is_ordered { self.entry_of(item)? } else { None };
            entry.map_or(Ok(None), |entry| self.lane_of(&entry, &mut loader))
        };
        // An item whose entry cannot be read has no lane, and is not lost.
        let mut read = Ok(());
        for item in &mut items {
            item.lane = lane_of(item).unwrap_or_else(|error| {
                read = Err(error);
                None
            });
        }
        // What is in flight cannot be called back, so it takes its lane first.
        let (delivered, unowned): (Vec<_>, Vec<_>) =
            items.into_iter().partition(|it| it.owner().is_some());
        let due_ms = self.deadline_ms();
        for item in delivered {
            // Its consumer may be counting on the time that it was given.
            let promised_ms = item.due_ms.filter(|_| self.now.is_current());
            self.group.pending.put(Pending { due_ms: due_ms.and(due_ms.max(promised_ms)), ..item });
        }
        for item in unowned {
            let is_retried = self.group.policy().is_some() && item.deliveries < DELIVERIES_MAX;
            let is_ready =
                item.stage == Stage::HeldBack || item.stage == Stage::Nacked && is_retried;
            self.group.pending.enqueue(if is_ready {
                item.unowned(Stage::Ready, None)
            } else {
                item
            });
        }
        read
    }

    /// `cause` is the dead letter's reason, unless a nack gave one.
    pub(super) fn doom_if_exhausted(&mut self, item: &Pending, cause: &str) -> bool {
        let most = self.group.policy().and_then(|policy| policy.max_deliveries);
        let is_exhausted = most.is_some_and(|most| self.failures(item) >= most);
        if is_exhausted {
            self.doom(item.clone(), cause);
        }
        is_exhausted
    }

    /// With no `delay_ms`, the wait is the policy's back-off.
    pub(super) fn retry(&mut self, item: Pending, delay_ms: Option<u64>, cause: &str) {
        if self.yield_to_replay(&item) || self.doom_if_exhausted(&item, cause) {
            return;
        }
        match delay_ms.unwrap_or_else(|| self.backoff_ms(&item)) {
            0 => self.make_ready(item),
            ms => self
                .group
                .pending
                .put(item.unowned(Stage::Resting, Some(self.now.ms.saturating_add(ms)))),
        }
    }

    /// Forgets an item that waits for a delivery, and whose entry is gone.
    pub(super) fn drop_missing(&mut self, id: EntryId) {
        self.group.pending.remove(id);
        if self.now.is_current() && id <= self.counts.marks.trimmed_through {
            let state = &mut self.group.policy_state;
            state.lost += 1;
            state.untold_loss = state.untold_loss.max(Some(id));
        }
    }

    fn failures(&self, item: &Pending) -> u64 {
        if self.now.is_current() { item.failures } else { item.deliveries }
    }

    fn backoff_ms(&self, item: &Pending) -> u64 {
        match self.group.policy().and_then(|policy| policy.backoff) {
            Some(backoff) => backoff.after(self.failures(item)),
            None if self.assigns_blame() => Backoff::default_after(item.failures, item.id),
            None => 0,
        }
    }

    fn make_ready(&mut self, item: Pending) {
        let due_ms = self.trial_end_ms(&item);
        self.group.pending.put(item.unowned(Stage::Ready, due_ms));
    }

    /// The move needs another key, so it is left to the timers that end this same log record.
    fn doom(&mut self, mut item: Pending, cause: &str) {
        if self.now.is_current() && item.reason().is_empty() {
            Arc::make_mut(item.notes.get_or_insert_default()).reason = cause.into();
        }
        self.group.pending.put(item.unowned(Stage::Doomed, Some(self.now.ms)));
    }

    /// Whether this consumer holds the entry.
    pub fn is_held_by(&self, id: EntryId, consumer: Option<ConsumerSlot>) -> bool {
        consumer.is_some() && self.group.pending.get(id).and_then(Pending::owner) == consumer
    }
}
