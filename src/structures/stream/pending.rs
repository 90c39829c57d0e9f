//! The entries that a group's cursor has passed, and that nobody has acknowledged.
//!
//! ```text
//!             ┌── HeldBack ──> Ready <── Resting
//!             │                  │          ▲
//! the stream ─┴────────────> Delivered ─────┴──> Doomed ──> the dead-letter stream
//!                              ▲   │
//!                              └ Nacked
//! ```
//!
//! **Layout.** Items live in a slab, which is all that a checkpoint saves. The indexes are rebuilt
//! on loading. A group with no policy uses three: by ID, by owner, and by time of delivery.
//!
//! **Invariants.** Each index holds exactly the items that `classify` gives it. A lane that has items
//! has one that is not held back, so removing that one lets the lowest of the rest through.
//!
//! **Costs.** Every change is O(log n). An item takes about 200 bytes with its indexes, and 50 more
//! for each of a deadline and a lane.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;

use super::{EntryId, Lane};
use crate::structures::slab::{Chunk, Indexed, Slab};

const ITEM_BYTES: usize = 200;
const INDEX_BYTES: usize = 50;

/// A consumer's slot in its group.
pub type ConsumerSlot = u32;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Stage {
    Delivered(ConsumerSlot),
    /// Given up, and taken only by a claim, as in Redis.
    Nacked,
    /// Waits out a delay.
    Resting,
    /// The next read takes it.
    Ready,
    /// Waits for an earlier item of its lane.
    HeldBack,
    /// On its way to the dead-letter stream.
    Doomed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pending {
    pub id: EntryId,
    pub stage: Stage,
    pub delivered_ms: u64,
    /// How far extensions have moved `delivered_ms`.
    pub extended_ms: u64,
    pub deliveries: u64,
    /// The deliveries that count towards the policy's limit.
    pub failures: u64,
    /// How often it came back with no sign of whose fault that was.
    pub returns: u8,
    /// The cursor was moved back over it while a consumer held it, so it is to be delivered again.
    pub is_superseded: bool,
    /// When the stage ends by itself.
    pub due_ms: Option<u64>,
    pub lane: Option<Lane>,
    pub notes: Option<Arc<Notes>>,
    /// Orders items that have the same time. The list assigns it.
    pub sequence: u64,
    /// Counts towards the owner's bytes in flight.
    pub weight: u32,
    /// A claiming read found the entry gone, so later ones need not look again.
    pub is_deleted: bool,
}

/// What few items have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notes {
    /// The last that a consumer gave for failing.
    pub reason: String,
    /// A dead letter that is given back brings its own, since the stream may have dropped it.
    pub payload: Option<Bytes>,
}

impl Pending {
    pub(super) fn new(id: EntryId, weight: u32) -> Self {
        Self {
            id,
            stage: Stage::Ready,
            delivered_ms: 0,
            extended_ms: 0,
            deliveries: 0,
            failures: 0,
            returns: 0,
            is_superseded: false,
            due_ms: None,
            lane: None,
            notes: None,
            sequence: 0,
            weight,
            is_deleted: false,
        }
    }

    pub fn owner(&self) -> Option<ConsumerSlot> {
        if let Stage::Delivered(owner) = self.stage { Some(owner) } else { None }
    }

    pub fn reason(&self) -> &str {
        self.notes.as_ref().map_or("", |notes| &notes.reason)
    }

    pub(super) fn own_payload(&self) -> Option<&Bytes> {
        self.notes.as_ref()?.payload.as_ref()
    }

    /// Whether it is to be delivered alone.
    pub fn is_suspect(&self) -> bool {
        self.returns >= 2
    }

    pub(super) fn clear_suspicion(&mut self) {
        self.returns = 0;
        self.due_ms.take_if(|_| self.stage == Stage::Ready);
    }

    /// When its owner was given it.
    pub(super) fn assigned_ms(&self) -> u64 {
        self.delivered_ms - self.extended_ms
    }

    pub fn idle_ms(&self, now_ms: u64) -> u64 {
        now_ms.saturating_sub(self.delivered_ms)
    }

    /// An item with no owner is as idle as can be.
    pub fn is_idle_for(&self, min_idle_ms: u64, now_ms: u64) -> bool {
        self.owner().is_none() || self.idle_ms(now_ms) >= min_idle_ms
    }

    /// Whether a consumer may take it or give it up.
    pub(super) fn is_in_play(&self) -> bool {
        matches!(self.stage, Stage::Delivered(_) | Stage::Nacked | Stage::Ready)
    }

    /// The item in a stage that has no owner.
    pub(super) fn unowned(self, stage: Stage, due_ms: Option<u64>) -> Self {
        Self { stage, due_ms, delivered_ms: 0, extended_ms: 0, ..self }
    }

    /// Nacked items come first, in the order of their nacks.
    fn time_key(&self) -> Option<(u64, u64)> {
        match self.stage {
            Stage::Delivered(_) if !self.is_deleted => Some((self.delivered_ms + 1, self.sequence)),
            Stage::Nacked if !self.is_deleted => Some((0, self.sequence)),
            _ => None,
        }
    }

    fn due_key(&self) -> Option<(u64, EntryId)> {
        Some((self.due_ms?, self.id))
    }

    fn lane_key(&self) -> Option<(Lane, bool, EntryId)> {
        Some((self.lane?, self.stage == Stage::HeldBack, self.id))
    }

    fn note_bytes(&self) -> usize {
        let bytes = |it: &Notes| 80 + it.reason.len() + it.payload.as_ref().map_or(0, Bytes::len);
        self.notes.as_deref().map_or(0, bytes)
    }
}

/// What one consumer holds.
#[derive(Clone, Debug, Default)]
pub struct Holding {
    ids: BTreeSet<EntryId>,
    weight: u64,
}

impl Holding {
    pub fn count(&self) -> u64 {
        self.ids.len() as u64
    }

    pub fn weight(&self) -> u64 {
        self.weight
    }
}

static NOTHING_HELD: Holding = Holding { ids: BTreeSet::new(), weight: 0 };

#[derive(Clone, Debug, Default)]
pub struct PendingList {
    items: Slab<Pending>,
    by_id: BTreeMap<EntryId, u32>,
    by_owner: Vec<Holding>,
    by_time: BTreeMap<(u64, u64), u32>,
    by_due: BTreeSet<(u64, EntryId)>,
    /// Within a lane, those that are held back come last.
    by_lane: BTreeSet<(Lane, bool, EntryId)>,
    /// Those that are ready, apart from the suspects among them.
    ready: BTreeSet<EntryId>,
    suspects: BTreeSet<EntryId>,
    held_back: u64,
    given_up: u64,
    note_bytes: usize,
    next_sequence: u64,
}

impl PendingList {
    pub fn len(&self) -> u64 {
        self.items.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// How many items have no owner, other than those held back.
    pub fn unowned(&self) -> u64 {
        self.given_up + self.ready() + self.suspects()
    }

    /// How many items have an owner.
    pub fn delivered(&self) -> u64 {
        self.len() - self.unowned() - self.held_back
    }

    pub fn suspects(&self) -> u64 {
        self.suspects.len() as u64
    }

    pub fn held_back(&self) -> u64 {
        self.held_back
    }

    pub fn ready(&self) -> u64 {
        self.ready.len() as u64
    }

    pub fn get(&self, id: EntryId) -> Option<&Pending> {
        Some(&self.items[*self.by_id.get(&id)?])
    }

    /// The lowest pending ID from this one on.
    pub fn first_from(&self, id: EntryId) -> Option<EntryId> {
        Some(*self.by_id.range(id..).next()?.0)
    }

    pub fn held_by(&self, owner: ConsumerSlot) -> &Holding {
        self.by_owner.get(owner as usize).unwrap_or(&NOTHING_HELD)
    }

    /// The items within `ids`, in ID order.
    pub fn range(&self, ids: RangeInclusive<EntryId>) -> impl DoubleEndedIterator<Item = &Pending> {
        let slots = (!ids.is_empty()).then(|| self.by_id.range(ids));
        slots.into_iter().flatten().map(|(_, &slot)| &self.items[slot])
    }

    /// One consumer's items within `ids`, in ID order.
    pub fn range_of(
        &self,
        owner: ConsumerSlot,
        ids: RangeInclusive<EntryId>,
    ) -> impl Iterator<Item = &Pending> {
        let held = (!ids.is_empty()).then(|| self.held_by(owner).ids.range(ids));
        held.into_iter().flatten().filter_map(|&id| self.get(id))
    }

    /// What a claiming read can take, longest idle first.
    pub fn by_idleness(&self) -> impl Iterator<Item = &Pending> {
        self.by_time.values().map(|&slot| &self.items[slot])
    }

    pub(super) fn first_ready(&self) -> Option<&Pending> {
        self.get(*self.ready.first()?)
    }

    pub(super) fn first_suspect(&self) -> Option<&Pending> {
        self.get(*self.suspects.first()?)
    }

    pub(super) fn first_due(&self) -> Option<(u64, EntryId)> {
        self.by_due.first().copied()
    }

    /// Adds an item, or replaces the one with its ID, which must have the same lane.
    pub(super) fn put(&mut self, mut item: Pending) {
        item.sequence = self.next_sequence;
        let slot = self.items.insert(item);
        if let Some(replaced) = self.by_id.insert(self.items[slot].id, slot) {
            self.vacate(replaced);
        }
        self.classify(slot);
    }

    /// Adds an item that is not pending and has no owner. If its lane is in use, it is held back.
    pub(super) fn enqueue(&mut self, item: Pending) {
        let must_wait = item.stage != Stage::Doomed && self.is_in_use(item.lane);
        self.put(if must_wait { item.unowned(Stage::HeldBack, None) } else { item });
    }

    pub(super) fn is_in_use(&self, lane: Option<Lane>) -> bool {
        self.head_of(lane).is_some()
    }

    pub(super) fn remove(&mut self, id: EntryId) -> Option<Pending> {
        let slot = self.by_id.remove(&id)?;
        let item = self.vacate(slot);
        self.advance_lane(item.lane);
        Some(item)
    }

    /// Replaces an item, and puts it in its lane's order among those that are held back.
    pub(super) fn requeue(&mut self, item: Pending) {
        let lane = item.lane;
        self.put(item.unowned(if lane.is_some() { Stage::HeldBack } else { Stage::Ready }, None));
        self.advance_lane(lane);
    }

    /// Empties the list, and returns the items in ID order.
    pub(super) fn take_all(&mut self) -> Vec<Pending> {
        std::mem::take(&mut self.by_id).into_values().map(|slot| self.vacate(slot)).collect()
    }

    pub(super) fn take_dirty(&mut self) -> Vec<(u32, Option<Chunk<Pending>>)> {
        self.items.take_dirty()
    }

    pub(super) fn mark_all_dirty(&mut self) {
        self.items.mark_all_dirty();
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let indexed = self.by_due.len() + self.by_lane.len();
        self.items.len() * ITEM_BYTES + indexed * INDEX_BYTES + self.note_bytes
    }

    fn advance_lane(&mut self, lane: Option<Lane>) {
        if let Some(next) = self.head_of(lane).filter(|it| it.stage == Stage::HeldBack) {
            self.put(Pending { returns: 0, ..next.clone().unowned(Stage::Ready, None) });
        }
    }

    fn head_of(&self, lane: Option<Lane>) -> Option<&Pending> {
        let &(found, _, id) = self.by_lane.range((lane?, false, EntryId::MIN)..).next()?;
        self.get(id).filter(|_| Some(found) == lane)
    }

    /// Enters an item in every index but `by_id`.
    fn classify(&mut self, slot: u32) {
        let item = &self.items[slot];
        self.next_sequence = self.next_sequence.max(item.sequence + 1);
        self.by_time.extend(item.time_key().map(|key| (key, slot)));
        self.by_due.extend(item.due_key());
        self.by_lane.extend(item.lane_key());
        self.note_bytes += item.note_bytes();
        match item.stage {
            Stage::Delivered(owner) => {
                let owner = owner as usize;
                if self.by_owner.len() <= owner {
                    self.by_owner.resize_with(owner + 1, Holding::default);
                }
                self.by_owner[owner].ids.insert(item.id);
                self.by_owner[owner].weight += u64::from(item.weight);
            }
            Stage::Ready if item.is_suspect() => _ = self.suspects.insert(item.id),
            Stage::Ready => _ = self.ready.insert(item.id),
            Stage::HeldBack => self.held_back += 1,
            Stage::Nacked | Stage::Resting | Stage::Doomed => self.given_up += 1,
        }
    }

    /// Frees a slot that `by_id` no longer names.
    fn vacate(&mut self, slot: u32) -> Pending {
        let item = self.items.remove(slot);
        item.time_key().map(|key| self.by_time.remove(&key));
        item.due_key().map(|key| self.by_due.remove(&key));
        item.lane_key().map(|key| self.by_lane.remove(&key));
        self.note_bytes -= item.note_bytes();
        match item.stage {
            Stage::Delivered(owner) => {
                let holding = &mut self.by_owner[owner as usize];
                holding.ids.remove(&item.id);
                holding.weight -= u64::from(item.weight);
            }
            Stage::Ready if item.is_suspect() => _ = self.suspects.remove(&item.id),
            Stage::Ready => _ = self.ready.remove(&item.id),
            Stage::HeldBack => self.held_back -= 1,
            Stage::Nacked | Stage::Resting | Stage::Doomed => self.given_up -= 1,
        }
        item
    }
}

impl Indexed for PendingList {
    type Item = Pending;

    fn slab(&mut self) -> &mut Slab<Pending> {
        &mut self.items
    }

    fn index(&mut self, slot: u32) {
        self.by_id.insert(self.items[slot].id, slot);
        self.classify(slot);
    }

    fn release(&mut self, slot: u32) -> Pending {
        self.by_id.remove(&self.items[slot].id);
        self.vacate(slot)
    }
}
