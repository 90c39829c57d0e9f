//! What becomes of an entry that is not acknowledged: another try, or the dead-letter stream.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::pending::{ConsumerSlot, Notes, Pending, Stage};
use super::{Allowance, DELIVERIES_MAX, Dispatcher, EntryId, Loader, Pinned, Policy, Recount};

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
        let policy = self.group.policy();
        let has_dead_letter_key = policy.is_some_and(|policy| policy.dead_letter_key.is_some());
        let recount = match nack.failure {
            Failure::Excused => Recount::Add(-1),
            Failure::Fatal if !has_dead_letter_key => Recount::Set(DELIVERIES_MAX),
            Failure::Counted | Failure::Fatal => Recount::Keep,
        };
        item.deliveries = nack.deliveries.map_or(recount, Recount::Set).apply(item.deliveries);
        match (nack.failure, nack.delay_ms) {
            (Failure::Fatal, _) if has_dead_letter_key => self.doom(item),
            (Failure::Fatal, _) => self.group.pending.put(item.unowned(Stage::Nacked, None)),
            (_, None) if policy.is_none() => {
                self.group.pending.put(item.unowned(Stage::Nacked, None))
            }
            (Failure::Excused, delay_ms) => self.retry(item, delay_ms.or(Some(0))),
            (Failure::Counted, delay_ms) => self.retry(item, delay_ms),
        }
        Ok(true)
    }

    /// Gives a delivered entry more time, by default the policy's. Returns false for any other.
    pub fn extend(&mut self, id: EntryId, time_ms: Option<u64>) -> bool {
        let Some(item) = self.group.pending.get(id).filter(|item| item.owner().is_some()).cloned()
        else {
            return false;
        };
        let due_ms = time_ms.map(|ms| self.now_ms.saturating_add(ms)).or(self.deadline_ms());
        self.group.pending.put(Pending { due_ms, delivered_ms: self.now_ms, ..item });
        true
    }

    /// Returns how many entries the consumer held. Under a policy, they go to other consumers.
    pub fn remove_consumer(&mut self, name: &str) -> Option<u64> {
        let slot = self.group.slot_of(name)?;
        let held: Vec<Pending> =
            self.group.pending.range_of(slot, EntryId::MIN..=EntryId::MAX).cloned().collect();
        let count = held.len() as u64;
        for item in held {
            match self.group.policy() {
                Some(_) => self.retry(item, Some(0)),
                None => _ = self.group.pending.remove(item.id),
            }
        }
        self.group.forget_consumer(slot);
        Some(count)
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
        let old = self.group.replace_policy(policy.map(Arc::new), self.now_ms);
        let terms = |policy: Option<&Policy>| {
            policy.map(|it| (it.ack_deadline_ms, it.order_field().map(String::from)))
        };
        if terms(old.as_deref()) == terms(self.group.policy()) {
            return Ok(());
        }
        let items = self.group.pending.take_all();
        self.bring_under_policy(items)
    }

    /// Ends the stages whose time has come, while the allowance lasts.
    pub fn run_due(
        &mut self,
        can_dead_letter: bool,
        allowance: &mut Allowance,
    ) -> io::Result<Vec<DeadLetter>> {
        let mut letters = Vec::new();
        let mut loader = Loader::default();
        while !allowance.is_spent()
            && let Some((_, id)) = self.group.pending.first_due().filter(|due| due.0 <= self.now_ms)
            && let Some(item) = self.group.pending.get(id).cloned()
        {
            allowance.spend(0);
            let has_dead_letter_key =
                self.group.policy().is_some_and(|it| it.dead_letter_key.is_some());
            match item.stage {
                Stage::Delivered(owner) => {
                    self.group.note_lapse(owner);
                    self.retry(item, None);
                }
                Stage::Doomed if can_dead_letter => {
                    let entry = self.entry_of(&item)?;
                    self.group.pending.remove(id);
                    if let Some(entry) = entry {
                        allowance.spend(entry.weight());
                        self.group.policy_state.dead_letters += 1;
                        letters.push(DeadLetter { item, payload: loader.load(entry)? });
                    }
                }
                Stage::Doomed if has_dead_letter_key => {
                    let due_ms = Some(self.now_ms + DEAD_LETTER_RETRY_MS);
                    self.group.pending.put(Pending { due_ms, ..item });
                }
                _ => self.group.pending.put(item.unowned(Stage::Ready, None)),
            }
        }
        self.group.review_consumers(self.now_ms);
        Ok(letters)
    }

    /// Makes pending some items that are not, with the deadlines and lanes that the policy gives.
    pub(super) fn bring_under_policy(&mut self, mut items: Vec<Pending>) -> io::Result<()> {
        let mut loader = Loader::default();
        for item in &mut items {
            let entry =
                self.group.policy().and_then(Policy::order_field).map(|_| self.entry_of(item));
            let entry = entry.transpose()?.flatten();
            item.lane = entry.map(|it| self.lane_of(&it, &mut loader)).transpose()?.flatten();
        }
        // What is in flight cannot be called back, so it takes its lane first.
        let (delivered, unowned): (Vec<_>, Vec<_>) =
            items.into_iter().partition(|it| it.owner().is_some());
        let due_ms = self.deadline_ms();
        delivered.into_iter().for_each(|item| self.group.pending.put(Pending { due_ms, ..item }));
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
        Ok(())
    }

    pub(super) fn doom_if_exhausted(&mut self, item: &Pending) -> bool {
        let is_exhausted = self.group.policy().is_some_and(|it| it.is_exhausted(item.deliveries));
        if is_exhausted {
            self.doom(item.clone());
        }
        is_exhausted
    }

    /// The move needs another key, so it is left to the timers that end this same log record.
    fn doom(&mut self, item: Pending) {
        self.group.pending.put(item.unowned(Stage::Doomed, Some(self.now_ms)));
    }

    /// With no `delay_ms`, the wait is the policy's back-off.
    fn retry(&mut self, item: Pending, delay_ms: Option<u64>) {
        if self.doom_if_exhausted(&item) {
            return;
        }
        let backoff_ms = || self.group.policy().map_or(0, |it| it.backoff_ms(item.deliveries));
        let item = match delay_ms.unwrap_or_else(backoff_ms) {
            0 => item.unowned(Stage::Ready, None),
            ms => item.unowned(Stage::Resting, Some(self.now_ms.saturating_add(ms))),
        };
        self.group.pending.put(item);
    }

    /// Whether this consumer holds the entry.
    pub fn is_held_by(&self, id: EntryId, consumer: Option<ConsumerSlot>) -> bool {
        consumer.is_some() && self.group.pending.get(id).and_then(Pending::owner) == consumer
    }
}
