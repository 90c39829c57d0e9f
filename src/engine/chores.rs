//! The work that time alone brings: deadlines, delays, retention and members' expiry.
//!
//! Chores run before and after each record's proposals, so a timer needs no more than a record,
//! even an empty one. They go in order of time and then key, over all shards, and stop at a fixed
//! allowance. So how far they get depends on neither the shard count nor the machine.

use std::io;

use super::context::Access;
use super::handler::Keys;
use super::value::Value;
use super::{Applied, Context, Engine, Patience, geo, stream};
use crate::api::Result;
use crate::structures::stream::Allowance;

/// Changing this changes what a logged record does, and so needs a new envelope version.
const ROUND: Allowance = Allowance { entries: 8192, bytes: 4 << 20 };

impl Engine {
    pub(super) fn do_chores(&self, applied: &mut Applied) -> io::Result<()> {
        let (time_ms, mut left) = (self.time_ms(), ROUND);
        while !left.is_spent()
            && self.next_deadline_ms().is_some_and(|deadline_ms| deadline_ms <= time_ms)
            && let Some((due_ms, key)) =
                self.shards.iter().filter_map(|it| it.read().first_chore()).min()
            && due_ms <= time_ms
        {
            let others = self
                .inspect(&Keys::one(&key), Patience::Unlimited, |it| stream::chore_keys(it, &key));
            let others = others.expect("the log's own time is never behind");
            let keys = others.iter().fold(Keys::one(&key), |keys, other| keys.and("key", other));
            let done =
                self.with_locked(self.shards_with_links(&keys), &mut applied.streams, |shards| {
                    let shards = shards
                        .into_iter()
                        .map(|(number, shard)| (number, Access::Exclusive(shard)));
                    run(&mut Context::new(self, shards, time_ms, 0), &key, &mut left)
                });
            done.map_err(io::Error::other)?;
        }
        applied.moved_bytes += ROUND.bytes - left.bytes;
        Ok(())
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
        Err(_) => stream::do_chores(context, key, allowance)?,
    }
    allowance.spend(0);
    Ok(())
}

/// Expires the members that the allowance left, before a command can meet them.
pub(super) fn catch_up(context: &mut Context, key: &str) -> Result<()> {
    if context.value(key).and_then(Value::member_expiry_ms).is_some_and(|ms| ms <= context.now_ms())
    {
        geo::expire_members(context, key, &mut Allowance { entries: u64::MAX, bytes: u64::MAX })?;
    }
    Ok(())
}
