//! Handing entries to a group's consumers: new ones, their own again, or another consumer's.

use std::io;

use super::cause::{BROKE_OFF, OVER_LIMIT, WAS_CLAIMED};
use super::groups::GroupMut;
use super::lag::Counts;
use super::pending::{ConsumerSlot, Pending, Stage};
use super::{Allowance, Direction, ENTRY_OVERHEAD, EntryId, Lane, Loader, Moment, Pinned};

/// Counts of deliveries stop here, the most that Redis's protocol can carry.
pub const DELIVERIES_MAX: u64 = i64::MAX as u64;

/// An entry on its way to a consumer.
#[derive(Debug)]
pub struct Delivered {
    pub id: EntryId,
    /// `None` if the entry was deleted from the stream.
    pub entry: Option<Pinned>,
    pub deliveries: u64,
    /// For an entry that a read claimed, how long it had been idle.
    pub idle_ms: Option<u64>,
}

impl Delivered {
    pub fn new(entry: Pinned, deliveries: u64) -> Self {
        Self { id: entry.id, entry: Some(entry), deliveries, idle_ms: None }
    }
}

/// The terms of a claim by ID.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub consumer: ConsumerSlot,
    pub min_idle_ms: u64,
    pub delivered_ms: u64,
    pub deliveries: Recount,
    /// Also takes an entry that is not pending.
    pub force: bool,
    /// Passes over an entry if the consumer would then hold a suspect beside another.
    pub isolates: bool,
}

#[derive(Debug)]
pub enum Claimed {
    Taken(Delivered),
    /// Its entry is deleted, so it was dropped from the pending list.
    Dropped,
    Skipped,
}

/// What happens to an entry's count of deliveries.
#[derive(Clone, Copy, Debug)]
pub enum Recount {
    Keep,
    Add(i64),
    Set(u64),
}

impl Recount {
    pub(super) fn apply(self, count: u64) -> u64 {
        match self {
            Self::Keep => count,
            Self::Add(step) => count.saturating_add_signed(step).min(DELIVERIES_MAX),
            Self::Set(count) => count.min(DELIVERIES_MAX),
        }
    }
}

/// A group with its stream's entries at hand, at one moment.
pub struct Dispatcher<'a> {
    pub group: GroupMut<'a>,
    pub(super) counts: Counts<'a>,
    pub now: Moment,
}

impl Dispatcher<'_> {
    /// Notes that a consumer is here, creating it if needed.
    pub fn see(&mut self, consumer: &str) -> ConsumerSlot {
        self.group.see(consumer, self.now.ms)
    }

    /// Delivers entries that the group has not seen. With `no_ack` they do not become pending. Those
    /// that are held back come off `may_hold_back`, and at 0 no further page is begun.
    pub fn deliver_new(
        &mut self,
        consumer: ConsumerSlot,
        no_ack: bool,
        may_hold_back: &mut u64,
        allowance: &mut Allowance,
    ) -> io::Result<Vec<Delivered>> {
        let mut delivered = Vec::new();
        let mut loader = Loader::default();
        // Entries that are held back spend nothing, so one page may not be enough.
        while let Some(start) = self.group.progress.last_delivered.next() {
            let mut page =
                allowance.min(Allowance { entries: self.group.intake(self.now), ..*allowance });
            let selection =
                self.counts.entries.select(start..=EntryId::MAX, Direction::Forward, &mut page)?;
            let is_last_page = selection.entries.is_empty() || selection.next.is_none();
            delivered.reserve(selection.entries.len());
            for entry in selection.entries {
                let lane = self.lane_of(&entry, &mut loader)?;
                self.group.progress = self.counts.advance(self.group.progress, entry.id);
                let item = Pending { lane, ..Pending::new(entry.id, entry.weight()) };
                if self.group.policy().is_some() {
                    // After a seek it may be pending still, and must not wait for itself.
                    if self.group.pending.get(entry.id).is_some_and(|it| it.is_superseded) {
                        continue;
                    }
                    self.group.pending.remove(entry.id);
                }
                if self.group.pending.is_in_use(lane) {
                    self.group.pending.enqueue(item);
                    *may_hold_back = may_hold_back.saturating_sub(1);
                    continue;
                }
                allowance.spend(entry.weight());
                delivered.push(match no_ack {
                    true => Delivered::new(entry, 1),
                    false => self.assign(item, entry, consumer, self.now.ms, 1),
                });
            }
            if is_last_page || allowance.is_spent() || *may_hold_back == 0 {
                break;
            }
        }
        if !no_ack && !delivered.is_empty() {
            self.group.mark_active(consumer, self.now.ms);
        }
        Ok(delivered)
    }

    /// Delivers the entries that wait for any consumer, oldest first. Deleted ones are dropped. A
    /// consumer that holds nothing is given a suspect if there is one, and that spends the allowance.
    pub fn deliver_ready(
        &mut self,
        consumer: ConsumerSlot,
        allowance: &mut Allowance,
    ) -> io::Result<Vec<Delivered>> {
        let mut delivered = Vec::new();
        while !allowance.is_spent()
            && self.group.openings(self.now) > 0
            && let Some(item) = self.next_ready(consumer).cloned()
        {
            let Some(entry) = self.entry_of(&item)? else {
                self.drop_missing(item.id);
                continue;
            };
            let is_suspect = item.is_suspect();
            let weight = entry.weight();
            if let Some(again) = self.deliver_again(item, entry, consumer) {
                self.group.mark_active(consumer, self.now.ms);
                allowance.spend(weight);
                allowance.entries = if is_suspect { 0 } else { allowance.entries };
                delivered.push(again);
            }
        }
        Ok(delivered)
    }

    /// Delivers again the entries above `after` that the consumer holds. Unless it `resumes` its work
    /// on them, suspects are taken from it instead.
    pub fn deliver_held(
        &mut self,
        consumer: ConsumerSlot,
        mut after: EntryId,
        resumes: bool,
        allowance: &mut Allowance,
    ) -> io::Result<Vec<Delivered>> {
        let mut held = Vec::new();
        while !allowance.is_spent()
            && let Some(item) = self.next_held(consumer, after)
        {
            after = item.id;
            let again = match self.entry_of(&item)? {
                Some(entry) if resumes => self.deliver_again(item, entry, consumer),
                Some(entry) => self
                    .take_back(item, BROKE_OFF)
                    .and_then(|item| self.deliver_again(item, entry, consumer)),
                None => Some(Delivered {
                    id: item.id,
                    entry: None,
                    deliveries: item.deliveries,
                    idle_ms: None,
                }),
            };
            if let Some(again) = again {
                allowance.spend(again.entry.as_ref().map_or(ENTRY_OVERHEAD, Pinned::weight));
                held.push(again);
            }
        }
        Ok(held)
    }

    /// Takes over the longest idle entries. Deleted ones are passed over, and stay pending.
    pub fn deliver_idle(
        &mut self,
        consumer: ConsumerSlot,
        min_idle_ms: u64,
        allowance: &mut Allowance,
    ) -> io::Result<Vec<Delivered>> {
        // Nothing is assigned until the walk is over, or with no minimum it would go round.
        let mut idle = Vec::new();
        for item in self.group.pending.by_idleness() {
            if allowance.is_spent() || !item.is_idle_for(min_idle_ms, self.now.ms) {
                break;
            }
            let entry = self.entry_of(item)?;
            entry.iter().for_each(|it| allowance.spend(it.weight()));
            idle.push((item.clone(), entry));
        }
        let mut taken = Vec::new();
        for (item, entry) in idle {
            // Redis's reply has the count before this delivery, so here it does not saturate.
            let idle_ms = Some(item.idle_ms(self.now.ms));
            let deliveries = item.deliveries + 1;
            let Some(entry) = entry else {
                self.group.pending.put(Pending { is_deleted: true, ..item });
                continue;
            };
            if let Some(item) = self.take_back(item, WAS_CLAIMED)
                && let Some(again) = self.deliver_again(item, entry, consumer)
            {
                self.group.mark_active(consumer, self.now.ms);
                taken.push(Delivered { idle_ms, deliveries, ..again });
            }
        }
        Ok(taken)
    }

    pub fn claim(&mut self, id: EntryId, claim: Claim) -> io::Result<Claimed> {
        let known = self.group.pending.get(id).cloned();
        let entry =
            known.as_ref().map_or_else(|| self.counts.entries.find(id), |it| self.entry_of(it))?;
        let Some(entry) = entry else {
            return Ok(self
                .group
                .pending
                .remove(id)
                .map_or(Claimed::Skipped, |_| Claimed::Dropped));
        };
        let mut item = match known {
            Some(item) if item.is_in_play() && item.is_idle_for(claim.min_idle_ms, self.now.ms) => {
                item
            }
            None if claim.force => Pending { deliveries: 1, ..Pending::new(id, entry.weight()) },
            _ => return Ok(Claimed::Skipped),
        };
        match claim.deliveries {
            Recount::Add(_) => {
                self.note_break(&mut item);
                if claim.isolates && self.would_share_with_suspect(&item, claim.consumer) {
                    if item.is_suspect() && item.owner().is_some() {
                        self.retry(item, Some(0), WAS_CLAIMED);
                    }
                    return Ok(Claimed::Skipped);
                }
                if self.doom_if_exhausted(&item, WAS_CLAIMED) {
                    return Ok(Claimed::Skipped);
                }
            }
            Recount::Set(count) => item.failures = item.failures.min(count),
            Recount::Keep => {}
        }
        self.group.mark_active(claim.consumer, self.now.ms);
        let deliveries = claim.deliveries.apply(item.deliveries);
        Ok(Claimed::Taken(self.assign(item, entry, claim.consumer, claim.delivered_ms, deliveries)))
    }

    /// Makes an ID pending on these terms, whether or not the stream still has its entry.
    pub fn adopt(
        &mut self,
        id: EntryId,
        owner: Option<ConsumerSlot>,
        delivered_ms: u64,
        deliveries: u64,
    ) -> io::Result<()> {
        let weight = self.counts.entries.find(id)?.map_or(ENTRY_OVERHEAD, |it| it.weight());
        self.group.pending.remove(id);
        let item = Pending { deliveries, ..Pending::new(id, weight) };
        let item = match owner {
            Some(owner) => Pending { stage: Stage::Delivered(owner), delivered_ms, ..item },
            None => item.unowned(Stage::Nacked, None),
        };
        self.bring_under_policy(vec![item])
    }

    /// Moves the cursor up to this ID, if it is not past it. The count of entries read stays.
    pub fn skip_to(&mut self, id: EntryId) {
        self.group.progress.last_delivered = self.group.progress.last_delivered.max(id);
    }

    /// The consumer's first pending entry above `after`.
    pub fn next_held(&self, consumer: ConsumerSlot, after: EntryId) -> Option<Pending> {
        let mut held = self.group.pending.range_of(consumer, after.next()?..=EntryId::MAX);
        held.next().cloned()
    }

    pub(super) fn entry_of(&self, item: &Pending) -> io::Result<Option<Pinned>> {
        match item.own_payload().cloned() {
            Some(payload) => Ok(Some(Pinned::loose(item.id, payload))),
            None => self.counts.entries.find(item.id),
        }
    }

    /// This is the one place where deciding on a delivery reads a payload.
    pub(super) fn lane_of(&self, entry: &Pinned, loader: &mut Loader) -> io::Result<Option<Lane>> {
        let Some(order) = self.group.policy().and_then(|policy| policy.order.as_ref()) else {
            return Ok(None);
        };
        Ok((order.lane_of)(loader.load(entry.clone())?, &order.field))
    }

    /// When an entry that is delivered now must be acknowledged.
    pub(super) fn deadline_ms(&self) -> Option<u64> {
        Some(self.now.ms.saturating_add(self.group.policy()?.ack_deadline_ms?))
    }

    fn next_ready(&self, consumer: ConsumerSlot) -> Option<&Pending> {
        let pending = &self.group.pending;
        let suspect = pending.first_suspect().filter(|_| pending.held_by(consumer).count() == 0);
        suspect.or_else(|| pending.first_ready())
    }

    fn would_share_with_suspect(&self, item: &Pending, consumer: ConsumerSlot) -> bool {
        let is_own = item.owner() == Some(consumer);
        let holds_others = self.group.pending.held_by(consumer).count() > u64::from(is_own);
        holds_others && (self.group.is_trying_suspect(consumer) || item.is_suspect())
    }

    /// `None` if the entry has failed too often.
    fn deliver_again(
        &mut self,
        item: Pending,
        entry: Pinned,
        consumer: ConsumerSlot,
    ) -> Option<Delivered> {
        let deliveries = Recount::Add(1).apply(item.deliveries);
        (!self.doom_if_exhausted(&item, OVER_LIMIT))
            .then(|| self.assign(item, entry, consumer, self.now.ms, deliveries))
    }

    fn assign(
        &mut self,
        item: Pending,
        entry: Pinned,
        owner: ConsumerSlot,
        delivered_ms: u64,
        deliveries: u64,
    ) -> Delivered {
        if deliveries > item.deliveries.max(1) && self.now.is_current() {
            self.group.policy_state.redeliveries += 1;
        }
        let stage = Stage::Delivered(owner);
        let due_ms = self.deadline_ms().or_else(|| self.trial_end_ms(&item));
        self.group.pending.put(Pending {
            stage,
            delivered_ms,
            extended_ms: 0,
            deliveries,
            due_ms,
            is_deleted: false,
            ..item
        });
        self.note_company(owner);
        Delivered::new(entry, deliveries)
    }
}
