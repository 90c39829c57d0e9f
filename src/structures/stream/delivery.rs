//! Handing entries to a group's consumers: new ones, their own again, or another consumer's.

use std::io;

use super::group::GroupMut;
use super::lag::Tally;
use super::pending::{ConsumerSlot, Pending};
use super::{Allowance, Direction, EntryId, Pinned};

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
    fn apply(self, count: u64) -> u64 {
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
    pub(super) tally: Tally<'a>,
    pub(super) now_ms: u64,
}

impl Dispatcher<'_> {
    /// Notes that a consumer is here, creating it if needed.
    pub fn see(&mut self, consumer: &str) -> ConsumerSlot {
        self.group.see(consumer, self.now_ms)
    }

    /// Delivers entries that the group has not seen. With `no_ack` they do not become pending.
    pub fn deliver_new(
        &mut self,
        consumer: ConsumerSlot,
        no_ack: bool,
        allowance: &mut Allowance,
    ) -> io::Result<Vec<Delivered>> {
        let Some(start) = self.group.progress.last_delivered.next() else {
            return Ok(Vec::new());
        };
        let entries = self.tally.entries;
        let selection = entries.select(start..=EntryId::MAX, Direction::Forward, allowance)?;
        if !no_ack && !selection.entries.is_empty() {
            self.group.mark_active(consumer, self.now_ms);
        }
        let deliver = |entry: Pinned| {
            self.group.progress = self.tally.advance(self.group.progress, entry.id);
            if no_ack {
                Delivered::new(entry, 1)
            } else {
                self.assign(entry, Some(consumer), self.now_ms, 1)
            }
        };
        Ok(selection.entries.into_iter().map(deliver).collect())
    }

    /// Delivers again the entries above `after` that the consumer holds.
    pub fn deliver_held(
        &mut self,
        consumer: ConsumerSlot,
        mut after: EntryId,
        allowance: &mut Allowance,
    ) -> io::Result<Vec<Delivered>> {
        let mut held = Vec::new();
        while !allowance.is_spent()
            && let Some(item) = self.next_held(consumer, after)
        {
            after = item.id;
            let entry = self.tally.entries.find(item.id)?;
            allowance.spend(entry.as_ref().map_or(super::ENTRY_OVERHEAD, Pinned::weight));
            held.push(match entry {
                Some(entry) => {
                    let deliveries = Recount::Add(1).apply(item.deliveries);
                    self.assign(entry, Some(consumer), self.now_ms, deliveries)
                }
                None => Delivered {
                    id: item.id,
                    entry: None,
                    deliveries: item.deliveries,
                    idle_ms: None,
                },
            });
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
            if allowance.is_spent() || !item.is_idle_for(min_idle_ms, self.now_ms) {
                break;
            }
            let entry = self.tally.entries.find(item.id)?;
            entry.iter().for_each(|it| allowance.spend(it.weight()));
            idle.push((item.clone(), entry));
        }
        let mut taken = Vec::new();
        for (item, entry) in idle {
            let Some(entry) = entry else {
                let is_deleted = true;
                self.group.pending.put(Pending { is_deleted, ..item });
                continue;
            };
            let deliveries = Recount::Add(1).apply(item.deliveries);
            self.group.mark_active(consumer, self.now_ms);
            taken.push(Delivered {
                idle_ms: Some(item.idle_ms(self.now_ms)),
                ..self.assign(entry, Some(consumer), self.now_ms, deliveries)
            });
        }
        Ok(taken)
    }

    pub fn claim(&mut self, id: EntryId, claim: Claim) -> io::Result<Claimed> {
        let Some(entry) = self.tally.entries.find(id)? else {
            return Ok(match self.group.pending.remove(id) {
                Some(_) => Claimed::Dropped,
                None => Claimed::Skipped,
            });
        };
        let deliveries = match self.group.pending.get(id) {
            Some(item) if item.is_idle_for(claim.min_idle_ms, self.now_ms) => item.deliveries,
            None if claim.force => 1,
            _ => return Ok(Claimed::Skipped),
        };
        self.group.mark_active(claim.consumer, self.now_ms);
        let deliveries = claim.deliveries.apply(deliveries);
        let taken = self.assign(entry, Some(claim.consumer), claim.delivered_ms, deliveries);
        Ok(Claimed::Taken(taken))
    }

    /// Takes a pending entry from its owner. With `force`, one that is not pending becomes so.
    pub fn nack(&mut self, id: EntryId, deliveries: Recount, force: bool) -> io::Result<bool> {
        if let Some(item) = self.group.pending.get(id) {
            let released = Pending {
                owner: None,
                delivered_ms: 0,
                deliveries: deliveries.apply(item.deliveries),
                ..*item
            };
            self.group.pending.put(released);
        } else if force && let Some(entry) = self.tally.entries.find(id)? {
            self.assign(entry, None, 0, deliveries.apply(0));
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Makes an ID pending on these terms, whether or not the stream still has its entry.
    pub fn adopt(
        &mut self,
        id: EntryId,
        owner: Option<ConsumerSlot>,
        delivered_ms: u64,
        deliveries: u64,
    ) -> io::Result<()> {
        let weight = self.tally.entries.find(id)?.map_or(super::ENTRY_OVERHEAD, |it| it.weight());
        let delivered_ms = owner.map_or(0, |_| delivered_ms);
        self.group.pending.put(Pending {
            id,
            owner,
            delivered_ms,
            deliveries,
            turn: 0,
            weight,
            is_deleted: false,
        });
        Ok(())
    }

    /// Moves the cursor, leaving the pending list as it is.
    pub fn seek(&mut self, progress: super::Progress) {
        self.group.progress = self.tally.marks.clamp(progress);
    }

    /// The consumer's first pending entry above `after`.
    pub fn next_held(&self, consumer: ConsumerSlot, after: EntryId) -> Option<Pending> {
        let mut held = self.group.pending.range_of(consumer, after.next()?..=EntryId::MAX);
        held.next().cloned()
    }

    fn assign(
        &mut self,
        entry: Pinned,
        owner: Option<ConsumerSlot>,
        delivered_ms: u64,
        deliveries: u64,
    ) -> Delivered {
        self.group.pending.put(Pending {
            id: entry.id,
            owner,
            delivered_ms,
            deliveries,
            turn: 0,
            weight: entry.weight(),
            is_deleted: false,
        });
        Delivered::new(entry, deliveries)
    }
}
