//! Handing some of the keys to a new partition, in memory.
//!
//! The new partition starts on links to a checkpoint of the whole state. It does not load that, which
//! would take seconds: it takes its objects from here. Each side then saves the other's as removed.

use std::sync::atomic::Ordering;

use rayon::prelude::*;

use super::engine::Engine;
use super::keyspace::{Handover, ShardSet};
use crate::format::{Slots, Split};

impl Engine {
    /// The slots that the record's split would give away. `None` if it is to be ignored.
    ///
    /// Its round must hold every key, with no other open. An outbox would have two senders, so there
    /// must be none. There must be no job.
    pub fn slots_to_split(&self, split: &Split) -> Option<Slots> {
        let round = self.rounds.get(split.id?)?;
        let slots = self.slots();
        let is_ready = round.hold()?.everything.is_some()
            && self.rounds.count() == 1
            && self.keyspace.common.outboxes.0.lock().is_empty();
        (is_ready && slots.has_slot(split.at)).then(|| slots.split_at(split.at).1)
    }

    /// `slots_to_split` must have allowed it.
    pub fn split(&self, split: &Split) -> Handover {
        let keyspace = &self.keyspace;
        let (kept, given) = self.slots().split_at(split.at);
        // A read that overlaps this finds afterwards that its keys have moved.
        keyspace.common.slots.set(kept);
        let split_shard = |number| {
            keyspace.with_locked(ShardSet::from_slice(&[number]), &mut Vec::new(), |mut shards| {
                shards[0].1.split_off(|key| given.owns(key))
            })
        };
        let shards = (0..keyspace.shards.len()).into_par_iter().map(split_shard).collect();
        split.id.and_then(|id| self.rounds.get(id)).inspect(|round| self.release(round));
        let common = &keyspace.common;
        Handover {
            shards,
            last_object: common.last_object.load(Ordering::Relaxed),
            has_fences: common.has_fences.load(Ordering::Relaxed),
        }
    }
}
