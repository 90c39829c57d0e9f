//! Fence events and dead letters for streams in other partitions.
//!
//! **Layout.** Such entries are appended as usual, under their stream's key. Since the partition does not
//! own that key, no command can name it, and the stream there is an *outbox*. So undo, jobs and checkpoints
//! cover it with no further code. At the other end, an *inbox* for each origin has the last ID taken.
//!
//! **Invariants.** An outbox's IDs begin with the step that made it, so they rise from one outbox to the
//! next, whatever the time does. An origin is a range of slots, and has no outbox when it is split. So an
//! entry with an ID that its inbox has passed is a repeat.
//!
//! **Costs.** Nothing is kept for a stream once its origin has said that the outbox is gone.

use std::collections::BTreeMap;
use std::time::Instant;

use compact_str::CompactString;
use parking_lot::Mutex;

use super::changes::Epoch;
use crate::format::{Inbox, Slots, inbox};
use crate::structures::stream::EntryId;

/// Above any time, so that an automatic ID only counts on from the last.
const FIRST_MS: u64 = 1 << 62;

/// The last ID of an outbox that this step makes.
pub fn id_at_birth(step: u64) -> EntryId {
    EntryId::new(FIRST_MS + step, 0)
}

/// An index of the outboxes that exist.
#[derive(Default)]
pub struct Outboxes(pub Mutex<BTreeMap<CompactString, Outbox>>);

#[derive(Clone, Copy)]
pub struct Outbox {
    pub first: EntryId,
    pub last: EntryId,
    pub len: u64,
    /// Since when `first` has waited.
    pub since: Instant,
}

impl Outboxes {
    /// Follows a write to a key that the partition does not own.
    pub fn note(&self, key: &str, ids_and_len: Option<(EntryId, EntryId, u64)>) {
        let mut outboxes = self.0.lock();
        let Some((first, last, len)) = ids_and_len else {
            outboxes.remove(key);
            return;
        };
        let unmoved = outboxes.get(key).filter(|it| it.first == first);
        let since = unmoved.map_or_else(Instant::now, |it| it.since);
        outboxes.insert(key.into(), Outbox { first, last, len, since });
    }
}

type Origin = (u32, u32);
type Marks = BTreeMap<(Origin, CompactString), EntryId>;
pub type Floors = BTreeMap<Origin, u64>;

#[derive(Default)]
pub struct Inboxes(Mutex<State>);

#[derive(Default)]
struct State {
    floors: Floors,
    /// By epoch, since a job may set one while a checkpoint is collected.
    recent: [Marks; 2],
    saved: Marks,
}

fn origin(slots: Slots) -> Origin {
    (slots.first, slots.end)
}

impl Inboxes {
    /// Returns the floor in force. Only the thread that applies records may call this.
    pub fn raise_floor(&self, from: Slots, floor: u64) -> u64 {
        let mut state = self.0.lock();
        let known = state.floors.entry(origin(from)).or_default();
        *known = floor.max(*known);
        *known
    }

    pub fn last_taken(&self, from: Slots, key: &str) -> EntryId {
        let state = self.0.lock();
        let name = (origin(from), key.into());
        let marks = state.recent.iter().chain([&state.saved]).filter_map(|it| it.get(&name));
        marks.max().copied().unwrap_or(EntryId::MIN)
    }

    pub fn note_taken(&self, from: Slots, key: &str, id: EntryId, epoch: Epoch) {
        self.0.lock().recent[epoch.index()].insert((origin(from), key.into()), id);
    }

    pub fn floors(&self) -> Floors {
        self.0.lock().floors.clone()
    }

    /// Call it once the epoch's jobs have ended. `floors` are those at its end.
    pub fn close_epoch(&self, epoch: Epoch, floors: &Floors) -> Vec<Inbox> {
        let state = &mut *self.0.lock();
        state.saved.append(&mut state.recent[epoch.index()]);
        state.saved.retain(|(origin, _), id| id.ms >= floors[origin]);
        let inbox = |(&(first, end), &floor)| {
            let own = state.saved.iter().filter(|((origin, _), _)| *origin == (first, end));
            let marks = own.map(|((_, key), &EntryId { ms, seq })| inbox::Mark {
                key: key.to_string(),
                ms,
                seq,
            });
            Inbox { origin: Some(Slots { first, end }), floor, marks: marks.collect() }
        };
        floors.iter().map(inbox).collect()
    }

    pub fn restore(&self, inboxes: &[Inbox]) {
        let mut state = State::default();
        for inbox in inboxes {
            let origin = origin(inbox.origin.unwrap_or_default());
            state.floors.insert(origin, inbox.floor);
            for mark in &inbox.marks {
                state.saved.insert((origin, (&mark.key).into()), EntryId::new(mark.ms, mark.seq));
            }
        }
        *self.0.lock() = state;
    }
}
