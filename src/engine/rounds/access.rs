//! What slots and holds mean to the calls within a partition.

use crate::api::command::Request;
use crate::api::{Command, Error, Result};
use crate::engine::engine::Engine;
use crate::engine::handler::Handler;
use crate::engine::key_set::{Access, Keys};
use crate::engine::keyspace::Keyspace;
use crate::format::part_step::Step;
use crate::format::{Hold, Part, PartStep, RoundId, Slots};

/// A caller is answered once its round has been finished everywhere, or that has failed for longer than this.
const FINISH_MS: u64 = 1000;

impl Slots {
    /// Whether a call with these keys is all within them.
    pub fn cover(self, keys: &Keys) -> bool {
        self == Self::ALL
            || keys.access_to_everything().is_none() && keys.iter().all(|key| self.owns(key))
    }
}

impl Keyspace {
    /// The same on every replica. No job may have the keys, or their fences would not be there to read.
    pub(in crate::engine) fn check_write(&self, keys: &Keys) -> Result<()> {
        if !self.common.slots.get().cover(keys) {
            return Err(Error::moved());
        }
        let is_held = !self.held.is_empty() && {
            let streams = self.appended_streams(keys);
            self.held.stop(keys.iter(), Access::Write)
                || self.held.stop(streams.iter().map(|it| it.as_str()), Access::Write)
        };
        if is_held { Err(Error::held()) } else { Ok(()) }
    }
}

impl Engine {
    pub fn slots(&self) -> Slots {
        self.keyspace.common.slots.get()
    }

    pub fn is_split(&self) -> bool {
        self.slots() != Slots::ALL
    }

    pub fn has_holds(&self) -> bool {
        !self.keyspace.held.is_empty()
    }

    /// Whether a read must wait for a round. Part of that round may have been seen elsewhere already.
    pub fn must_read_later(&self, keys: &Keys, now_ms: impl Fn() -> u64) -> bool {
        let held = &self.keyspace.held;
        !held.is_empty()
            && (held.stop(keys.iter(), Access::Read)
                || keys.access_to_everything().is_some()
                    && self.rounds.first_prepared_ms().is_some_and(|ms| ms + FINISH_MS < now_ms()))
    }

    /// Whether a write would be refused now for a hold, as far as that can be told with no wait.
    pub fn must_write_later(&self, keys: &Keys) -> bool {
        self.keyspace.check_write(keys) == Err(Error::held())
    }

    /// Whether a Hold would be refused now.
    pub fn must_hold_later(&self, id: RoundId, hold: &Hold) -> bool {
        if self.rounds.get(id).is_some() {
            return hold.everything.is_some() && self.rounds.count() > 1;
        }
        self.keyspace
            .held
            .stop(hold.written.iter().chain(&hold.read).map(|it| &**it), Access::Write)
    }

    /// Taken before a read, this is its token for `is_unchanged`.
    pub fn read_token(&self) -> u64 {
        self.ended_steps()
    }

    /// Whether the part would still give what it gave at that token. A scan is never taken to have changed.
    pub fn is_unchanged(&self, part: &Part, token: u64) -> bool {
        let keys = part.keys();
        let last_writes = &self.keyspace.common.last_writes;
        // In this order, a write on its way from a hold to a job to its key is met at least once.
        let is_unwritten = !self.keyspace.held.stop(keys.iter(), Access::Read)
            && !self.holds.has_any(keys.iter())
            && last_writes.of(keys.iter()) <= token;
        let has_same_counts = || {
            self.rounds.first_prepared_ms().is_none()
                && !self.holds.has_jobs()
                && last_writes.of_counts() <= token
        };
        is_unwritten && (!part.steps.iter().any(counts_keys) || has_same_counts())
    }
}

fn counts_keys(step: &PartStep) -> bool {
    matches!(&step.step, Some(Step::Command(Command { request: Some(Request::KeyCount(_)) })))
}
