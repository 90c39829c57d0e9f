//! Running reads, beside the apply thread and each other.

use smallvec::SmallVec;

use super::context::Access;
use super::handler::{Effort, Handler, Keys, Outcome};
use super::shard::Shard;
use super::{Context, Engine};
use crate::api::Result;

/// Whether the calling thread may be held up.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Patience {
    None,
    Unlimited,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Unready {
    /// It would have to wait for a lock or the disk, or do long work.
    WouldWait,
    /// A key has expired by the clock, but not by the log, where a PERSIST may be on its way.
    Overdue,
}

impl Engine {
    /// Reads at the clock's time `clock_ms`, or at the log's if that is later.
    pub fn read<H: Handler>(
        &self,
        handler: &H,
        clock_ms: u64,
        reply_bytes: u64,
        patience: Patience,
    ) -> Result<Result<Outcome<H::Response>>, Unready> {
        let keys = handler.keys();
        if patience == Patience::Unlimited {
            let effort =
                self.view(&keys, clock_ms, reply_bytes, patience, |it| handler.effort(it))?;
            if let Effort::Cold(blocks) = effort
                && let Err(error) = blocks.iter().try_for_each(|block| block.directory().map(drop))
            {
                return Ok(Err(error.into()));
            }
        }
        self.view(&keys, clock_ms, reply_bytes, patience, |context| {
            if patience == Patience::None && !matches!(handler.effort(context), Effort::Short) {
                return Err(Unready::WouldWait);
            }
            Ok(handler.run(context))
        })?
    }

    /// Shows `look` these keys as of the last record applied.
    pub fn inspect<T>(
        &self,
        keys: &Keys,
        patience: Patience,
        look: impl FnOnce(&Context) -> T,
    ) -> Result<T, Unready> {
        self.view(keys, 0, 0, patience, |context| look(context))
    }

    fn view<T>(
        &self,
        keys: &Keys,
        clock_ms: u64,
        reply_bytes: u64,
        patience: Patience,
        look: impl FnOnce(&mut Context) -> T,
    ) -> Result<T, Unready> {
        let lock = |number: usize| match patience {
            Patience::None => Some((number, self.shards[number].try_read()?)),
            Patience::Unlimited => Some((number, self.shards[number].read())),
        };
        let guards: Option<SmallVec<[_; 2]>> = self.shards_of(keys).into_iter().map(lock).collect();
        let guards = guards.ok_or(Unready::WouldWait)?;

        // Read under the locks, so that it is no older than anything that they show.
        let log_ms = self.time_ms();
        let is_overdue = |deadline_ms: u64| log_ms < deadline_ms && deadline_ms <= clock_ms;
        let has_overdue = |shard: &Shard| match shard.deadline_from(log_ms + 1) {
            Some(earliest) if is_overdue(earliest) => {
                let deadlines = keys.iter().filter_map(|key| shard.get(key)?.deadline_ms());
                keys.is_everything() || deadlines.into_iter().any(is_overdue)
            }
            _ => false,
        };
        if guards.iter().any(|(_, shard)| has_overdue(shard)) {
            return Err(Unready::Overdue);
        }
        let shards = guards.iter().map(|(number, shard)| (*number, Access::Shared(shard)));
        Ok(look(&mut Context::new(self, shards, log_ms.max(clock_ms), reply_bytes)))
    }
}
