//! The work that time alone brings: deadlines, delays, retention and members' expiry.
//!
//! Timers run before and after each record's proposals, so they need no more than a record, even an
//! empty one. They go in order of time and then key, over all shards, and stop at a fixed
//! allowance. So how far they get depends on neither the shard count nor the machine.

use std::io;

use super::key_set::{Access, Indirect, Keys};
use super::shard::Touched;
use super::value::Value;
use super::{Context, Engine, MayBlock, geo, stream};
use crate::api::Result;
use crate::format::{TIMER_BYTES, TIMER_ENTRIES};
use crate::structures::stream::Allowance;

pub(super) struct TimersRun {
    pub moved_bytes: u64,
    /// The allowance ran out, so some may still be due.
    pub are_behind: bool,
}

impl Engine {
    pub(super) fn run_timers(&self, touched: &mut Vec<Touched>) -> io::Result<TimersRun> {
        let mut left = Allowance { entries: TIMER_ENTRIES, bytes: TIMER_BYTES };
        while !left.is_spent()
            && self.has_due_work()
            && let Some((due_ms, key)) =
                self.shards.iter().filter_map(|shard| shard.read().first_timer()).min()
            && due_ms <= self.time_ms()
        {
            let dead_letter_keys = self
                .inspect(&Keys::read(&key), MayBlock::Yes, |it| stream::timer_keys(it, &key))
                .expect("a look that may block is never put off");
            let keys = Keys::write(&key, Indirect::Fences).and(
                "dead_letter_key",
                &dead_letter_keys,
                Access::Write,
                Indirect::None,
            );
            self.write(&keys, 0, touched, |context| run(context, &key, &mut left))
                .map_err(io::Error::other)?;
        }
        Ok(TimersRun { moved_bytes: TIMER_BYTES - left.bytes, are_behind: left.is_spent() })
    }

    /// Expires the members that the allowance left, before a command can meet them.
    pub(super) fn expire_late_members(&self, key: &str, touched: &mut Vec<Touched>) -> Result<()> {
        self.write(&Keys::write(key, Indirect::Fences), 0, touched, |context| {
            let expiry_ms = context.value(key).and_then(Value::member_expiry_ms);
            if expiry_ms.is_none_or(|ms| ms > context.now_ms()) {
                return Ok(());
            }
            geo::expire_members(context, key, &mut Allowance { entries: u64::MAX, bytes: u64::MAX })
        })
    }
}

fn run(context: &mut Context, key: &str, allowance: &mut Allowance) -> Result<()> {
    if context.object(key).is_none() {
        // Whether a key that has expired is still here depends on the shard count, so it is free.
        context.remove(key);
        return Ok(());
    }
    match context.geo(key) {
        Ok(_) => geo::expire_members(context, key, allowance)?,
        Err(_) => stream::run_timers(context, key, allowance)?,
    }
    allowance.spend(0);
    Ok(())
}
