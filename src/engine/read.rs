//! Running reads, beside the apply thread and each other.

use smallvec::SmallVec;

use super::context::Locked;
use super::handler::{Effort, Handler, Outcome};
use super::key_set::Keys;
use super::shard::{Object, Shard};
use super::{Context, Engine};
use crate::api::Result;

/// Whether the calling thread may wait for a lock or the disk, or do long work.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum MayBlock {
    No,
    Yes,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Unready {
    /// It would have to wait for a lock or the disk, or do long work.
    WouldWait,
    /// A key or a member has expired by the clock, but not by the log, where a PERSIST may be on its way.
    Overdue,
}

impl Engine {
    /// Reads at the clock's time `clock_ms`, or at the log's if that is later.
    pub fn read<H: Handler>(
        &self,
        handler: &H,
        clock_ms: u64,
        reply_bytes: u64,
        may_block: MayBlock,
    ) -> Result<Result<Outcome<H::Response>>, Unready> {
        let keys = handler.keys();
        if may_block == MayBlock::Yes {
            let effort =
                self.view(&keys, Some(clock_ms), reply_bytes, may_block, |it| handler.effort(it))?;
            if let Effort::Cold(blocks) = effort
                && let Err(error) = blocks.iter().try_for_each(|block| block.directory().map(drop))
            {
                return Ok(Err(error.into()));
            }
        }
        self.view(&keys, Some(clock_ms), reply_bytes, may_block, |context| {
            if may_block == MayBlock::No && !matches!(handler.effort(context), Effort::Short) {
                return Err(Unready::WouldWait);
            }
            Ok(handler.run(context))
        })?
    }

    /// Shows `look` these keys as of the last record applied.
    pub fn inspect<T>(
        &self,
        keys: &Keys,
        may_block: MayBlock,
        look: impl FnOnce(&Context) -> T,
    ) -> Result<T, Unready> {
        self.view(keys, None, 0, may_block, |context| look(context))
    }

    fn view<T>(
        &self,
        keys: &Keys,
        clock_ms: Option<u64>,
        reply_bytes: u64,
        may_block: MayBlock,
        look: impl FnOnce(&mut Context) -> T,
    ) -> Result<T, Unready> {
        let lock = |number: usize| match may_block {
            MayBlock::No => Some((number, self.shards[number].try_read()?)),
            MayBlock::Yes => Some((number, self.shards[number].read())),
        };
        let guards: Option<SmallVec<[_; 2]>> = self.shards_of(keys).into_iter().map(lock).collect();
        let guards = guards.ok_or(Unready::WouldWait)?;

        // Read under the locks, so that it is no older than anything that they show.
        let log_ms = self.time_ms();
        let now_ms = log_ms.max(clock_ms.unwrap_or(0));
        if clock_ms.is_some()
            && guards.iter().any(|(_, shard)| has_overdue(shard, keys, log_ms, now_ms))
        {
            return Err(Unready::Overdue);
        }
        let shards = guards.iter().map(|(number, shard)| (*number, Locked::Shared(shard)));
        Ok(look(&mut Context::new(self, shards, keys, &[], now_ms, reply_bytes)))
    }
}

/// Whether any of the keys, or of their members, has expired by `now_ms` and not yet by the log.
fn has_overdue(shard: &Shard, keys: &Keys, log_ms: u64, now_ms: u64) -> bool {
    if shard.next_due_ms().is_none_or(|due_ms| due_ms > now_ms) {
        return false;
    }
    let is_overdue = |deadline_ms: u64| log_ms < deadline_ms && deadline_ms <= now_ms;
    let is_late = |object: &Object| {
        object.deadline_ms().is_some_and(is_overdue)
            || object.value.member_expiry_ms().is_some_and(|ms| ms <= now_ms)
    };
    keys.access_to_everything().is_some() && shard.deadline_from(log_ms + 1).is_some_and(is_overdue)
        || keys.iter().filter_map(|key| shard.get(key)).any(is_late)
}
