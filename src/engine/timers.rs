//! The work that time alone brings: deadlines, delays, retention, and members' expiry and dwelling.
//!
//! A key's timers run when a record names the key, and after each write to it. They stop at a fixed
//! allowance, so how far they get depends on neither the machine nor any other key.

use std::sync::atomic::Ordering;

use compact_str::CompactString;
use parking_lot::RwLock;

use super::context::Context;
use super::effort::Effort;
use super::engine::Engine;
use super::key_set::{Access, Indirect, Keys};
use super::keyspace::Keyspace;
use super::shard::Shard;
use super::value::Value;
use super::write::Effects;
use super::{geo, stream};
use crate::api::Result;
use crate::format::{TIMER_BYTES, TIMER_ENTRIES};
use crate::structures::stream::Allowance;

/// The most keys whose timers one record names.
const KEYS_PER_RECORD: usize = 256;

/// How long timers rest after they have met damage.
const DAMAGE_PAUSE_MS: u64 = 30_000;

/// What each of so many keys may do.
pub fn share(keys: usize) -> Allowance {
    let keys = keys.max(1) as u64;
    Allowance { entries: TIMER_ENTRIES.div_ceil(keys), bytes: TIMER_BYTES.div_ceil(keys) }
}

/// A key whose timers have work to do.
pub struct Due<'a> {
    key: &'a str,
    /// Those that the work may append to.
    streams: Vec<CompactString>,
    pub effort: Effort,
}

impl Due<'_> {
    pub fn reach(&self) -> impl Iterator<Item = &str> {
        self.streams.iter().map(CompactString::as_str)
    }

    pub fn keys(&self) -> Keys<'_> {
        Keys::write(self.key, Indirect::None).and("", &self.streams, Access::Write, Indirect::None)
    }
}

impl Engine {
    /// Whether a record made now would have timers to name, or expired keys to free. It may block.
    pub fn has_due_work(&self, now_ms: u64) -> bool {
        self.keyspace.refresh_next_deadline();
        let has_expired =
            |shard: &RwLock<Shard>| shard.read().expired(now_ms).any(|it| !self.is_held(&it.key));
        self.keyspace.shards.iter().any(has_expired) || !self.due_timers(now_ms).is_empty()
    }

    /// The keys for a record to name now, earliest first. A job runs the timers of its own keys.
    pub fn due_timers(&self, now_ms: u64) -> Vec<String> {
        if self.keyspace.next_deadline_ms.load(Ordering::Relaxed) > now_ms {
            return Vec::new();
        }
        let mut due = Vec::new();
        for shard in &self.keyspace.shards {
            let shard = shard.read();
            let is_free = |key: &str| {
                let value = shard.get(key).map(|object| &object.value).into_iter();
                let reach = value.flat_map(|it| it.fence_streams().chain(it.dead_letter_keys()));
                !self.is_held(key) && !self.keyspace.held.stop(reach.map(|it| &**it), Access::Write)
            };
            let free = shard.due_timers(now_ms).filter(|it| is_free(&it.1));
            due.extend(free.take(KEYS_PER_RECORD).cloned());
        }
        due.sort_unstable();
        due.into_iter().take(KEYS_PER_RECORD).map(|(_, key)| key.into()).collect()
    }
}

impl Keyspace {
    /// Writes only ever lower the next deadline.
    pub fn refresh_next_deadline(&self) {
        let shards = Vec::from_iter(self.shards.iter().map(RwLock::read));
        let next_ms = shards.iter().filter_map(|shard| shard.next_due_ms()).min();
        self.next_deadline_ms.store(next_ms.unwrap_or(u64::MAX), Ordering::Relaxed);
    }

    pub fn first_due_key(&self) -> Option<CompactString> {
        let shards = self.has_due_work().then_some(&self.shards)?.iter();
        let firsts = shards.filter_map(|it| it.read().due_timers(self.time_ms()).next().cloned());
        Some(firsts.min()?.1)
    }

    pub fn due<'a>(&self, key: &'a str, allowance: Allowance) -> Option<Due<'a>> {
        let now_ms = self.time_ms();
        let shard = self.has_due_work().then(|| self.shard(key).read())?;
        let object = shard.get(key).filter(|it| it.timer_ms.is_some_and(|ms| ms <= now_ms))?;
        let (streams, effort) = match &object.value {
            Value::Stream(it) => {
                (stream::timer_keys(it, now_ms), stream::timer_effort(it, now_ms, allowance))
            }
            Value::Geo(set) => {
                let members = (set.len() + set.tombstones().len()).min(allowance.entries as usize);
                (set.fences().stream_keys().cloned().collect(), geo::effort_to_move(set, members))
            }
            Value::Bitmap(_) | Value::Sketch(_) | Value::IdMap(_) => return None,
        };
        let effort = Effort(1) + effort + object.value.effort_to_change(allowance.entries as usize);
        drop(shard);
        let to_append =
            |key: &CompactString| Some(self.shard(key).read().get(key)?.value.effort_to_change(0));
        let effort = effort + streams.iter().filter_map(to_append).sum();
        Some(Due { key, streams, effort })
    }

    pub fn run_timers(&self, due: &Due, allowance: &mut Allowance, effects: &mut Effects) {
        let granted = allowance.bytes;
        let has_failed = self.write(&due.keys(), 0, effects, |context| {
            let ran = run(context, due.key, allowance);
            ran.inspect_err(|error| context.note_if_unreadable(error)).is_err()
        });
        effects.unsaved_bytes += granted - allowance.bytes;
        if has_failed {
            self.shard(due.key).write().put_off_timers(due.key, self.time_ms() + DAMAGE_PAUSE_MS);
        }
    }

    pub fn has_late_members(&self, key: &str) -> bool {
        self.has_due_work()
            && self.shard(key).read().get(key).is_some_and(|it| it.has_late_members(self.time_ms()))
    }

    /// Expires the members that timers have left, before a command can meet them.
    pub fn expire_late_members(&self, key: &str, allowance: &mut Allowance, effects: &mut Effects) {
        if self.has_late_members(key) {
            self.write(&Keys::write(key, Indirect::Fences), 0, effects, |context| {
                geo::expire_members(context, key, allowance);
            });
        }
    }
}

fn run(context: &mut Context, key: &str, allowance: &mut Allowance) -> Result<()> {
    match context.value(key) {
        // Whether a key that has expired is still here depends on the shard count, so it is free.
        None if !context.is_hidden(key) => _ = context.remove(key),
        Some(Value::Stream(_)) => {
            stream::run_timers(context, key, allowance)?;
            allowance.spend(0);
        }
        _ => {
            geo::run_timers(context, key, allowance);
            allowance.spend(0);
        }
    }
    Ok(())
}
