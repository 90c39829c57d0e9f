//! Moving entries from an outbox to their stream. `mailboxes` explains why each arrives once.

use super::ids;
use super::pinned::PinnedEntries;
use super::read::select;
use crate::api::*;
use crate::engine::Context;
use crate::engine::effort::Effort;
use crate::engine::engine::Engine;
use crate::engine::geo::check_stream;
use crate::engine::handler::{Effect, Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::mailboxes::{Outbox, id_at_birth};
use crate::format::{Relay, Relayed};
use crate::structures::stream::{Direction, EntryId, References, Threshold, Trim};

impl Engine {
    pub fn outboxes(&self) -> Vec<(String, Outbox)> {
        let outboxes = self.keyspace.common.outboxes.0.lock();
        outboxes.iter().map(|(key, outbox)| (key.to_string(), *outbox)).collect()
    }

    pub fn outbox(&self, key: &str) -> Option<Outbox> {
        self.keyspace.common.outboxes.0.lock().get(key).copied()
    }

    pub fn has_outboxes(&self) -> bool {
        self.is_split() && !self.keyspace.common.outboxes.0.lock().is_empty()
    }

    /// A `floor` for relays. 0 while a job may be making an outbox that is not listed yet.
    pub fn relay_floor(&self) -> u64 {
        let next_ms = id_at_birth(self.ended_steps()).ms;
        if self.holds.has_jobs() {
            return 0;
        }
        let outboxes = self.keyspace.common.outboxes.0.lock();
        outboxes.values().map(|it| it.first.ms).fold(next_ms, u64::min)
    }

    /// The outboxes that these streams' dead letters wait in.
    pub fn dead_letter_outboxes(&self, keys: &Keys) -> Vec<(String, Outbox)> {
        let mut found = Vec::new();
        for key in keys.iter() {
            let shard = self.keyspace.shard(key).read();
            let streams = shard.get(key).into_iter().flat_map(|it| it.value.dead_letter_keys());
            found.extend(streams.filter_map(|it| Some((it.to_string(), self.outbox(it)?))));
        }
        found
    }

    /// Drops the entries that the inbox has forgotten. Relays must come in the log's order.
    pub(in crate::engine) fn admit_relay(&self, relay: &mut Relay) {
        let inboxes = &self.keyspace.common.inboxes;
        let floor = inboxes.raise_floor(relay.origin.unwrap_or_default(), relay.floor);
        relay.entries.retain(|entry| EntryId::parse(&entry.id, 0).is_some_and(|id| id.ms >= floor));
    }
}

/// A read of an outbox's first page.
pub struct ReadOutbox(pub String);

impl Handler for ReadOutbox {
    type Response = Vec<Entry>;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.0)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Vec<Entry>>> {
        let Some(outbox) = context.stream(&self.0)? else { return ready(Vec::new()) };
        let page = select(context, outbox, EntryId::MIN..=EntryId::MAX, Direction::Forward, 0)?;
        Ok(PinnedEntries::from(page.entries).defer(|entries| entries))
    }
}

impl Handler for Relay {
    type Response = ();

    /// The entries were admitted where they arose.
    const EFFECT: Effect = Effect::Upkeep;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<()>> {
        check_stream(context, &self.key)?;
        let origin = self.origin.unwrap_or_default();
        let mut last = context.inboxes().last_taken(origin, &self.key);
        let now = context.now();
        for entry in &self.entries {
            let id = ids::exact("id", &entry.id)?;
            if id > last {
                context.stream_or_new(&self.key)?.append_next(entry.fields.as_bytes(), now);
                last = id;
            }
        }
        context.inboxes().note_taken(origin, &self.key, last, context.epoch());
        ready(())
    }
}

impl Handler for Relayed {
    type Response = ();

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn effort(&self, context: &Context) -> Effort {
        let last_id = context.stream(&self.key).ok().flatten().map(|it| it.marks().last_id);
        // A part of a block may have to be read.
        Effort::long_if(last_id > EntryId::parse(&self.through_id, 0))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<()>> {
        let through = ids::exact("through_id", &self.through_id)?;
        let now = context.now();
        match context.stream_mut(&self.key)? {
            Some(outbox) if outbox.marks().last_id > through => {
                let threshold = Threshold::MinId(through.next().unwrap_or(through));
                outbox
                    .trim(Trim { threshold, limit: u64::MAX, references: References::Keep }, now)?;
            }
            _ => _ = context.remove(&self.key),
        }
        ready(())
    }
}
