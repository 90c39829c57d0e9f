//! Running reads, beside the apply thread and each other.
//!
//! A short read runs under its shards' locks. Any other pins its keys, and runs with no lock held.

use compact_str::CompactString;
use itertools::Itertools;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::context::{Context, Locked};
use super::damage::DivergedKeys;
use super::effort::Effort;
use super::engine::Engine;
use super::handler::{Handler, Outcome};
use super::job::Job;
use super::key_set::{Access, Keys};
use super::keyspace::{Keyspace, ShardSet};
use super::object::Object;
use super::shard::Shard;
use crate::api::{Error, Result};

/// The most cells and members that the searches of a short read measure, in about a millisecond.
const SHORT_READ_VISITS: u64 = 16_384;

/// Whether the calling thread may wait for a lock, or do long work.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum MayBlock {
    No,
    Yes,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Unready {
    /// It would have to wait for a lock, a job or the disk, or do long work.
    WouldWait,
    /// A key or a member has expired by the clock, but not by the log, where a PERSIST may be on its way.
    Overdue,
    /// A round is writing to a key.
    Held,
}

/// What a read gives, unless it must be tried in another way.
pub type Attempt<H> = Result<Result<Outcome<<H as Handler>::Response>>, Unready>;

/// Some keys as they were at one place in the log, for any number of reads. While this lives, a
/// write to one of them copies its value.
pub struct Pinned {
    keyspace: Keyspace,
    diverged: DivergedKeys,
    /// A round was writing to a key, so no client may be shown this.
    pub was_held: bool,
}

/// Keys that are pinned, or will be once the jobs that hold them have ended.
pub struct Pinning {
    keyspace: Keyspace,
    diverged: DivergedKeys,
    was_held: bool,
    awaited: Vec<oneshot::Receiver<Option<Box<Object>>>>,
}

impl Engine {
    /// Reads under locks, at the clock's time `clock_ms` or at the log's if that is later. Only a read
    /// of every key, which cannot pin them, has cause to block. That must first wait for `jobs_so_far`.
    pub fn read<H: Handler>(
        &self,
        handler: &H,
        clock_ms: u64,
        reply_bytes: u64,
        may_block: MayBlock,
    ) -> Attempt<H> {
        let keys = handler.keys();
        let may_run_long = may_block == MayBlock::Yes;
        let named = Effort::of(keys.declared().len());
        let passes_jobs = keys.access_to_everything().is_some() && self.holds.has_jobs();
        if !may_run_long && (passes_jobs || named > Effort::SHORT_READ) {
            return Err(Unready::WouldWait);
        }
        self.keyspace.view(&keys, Some(clock_ms), reply_bytes, may_block, |context| {
            if self.keyspace.held.stop(keys.iter(), Access::Read) {
                return Err(Unready::Held);
            }
            if self.holds.has_any(keys.iter())
                || !may_run_long && named + handler.effort(context) > Effort::SHORT_READ
            {
                return Err(Unready::WouldWait);
            }
            context.visits_left = (!may_run_long).then(|| SHORT_READ_VISITS.into());
            let outcome = self.damage.check(keys.iter()).and_then(|()| handler.run(context));
            let has_given_up = context.visits_left.as_ref().is_some_and(|left| left.get() == 0);
            if has_given_up { Err(Unready::WouldWait) } else { Ok(outcome) }
        })?
    }

    pub fn read_pinned<H: Handler>(
        &self,
        pinned: &Pinned,
        handler: &H,
        clock_ms: u64,
        reply_bytes: u64,
    ) -> Attempt<H> {
        let keys = handler.keys();
        pinned.keyspace.view(&keys, Some(clock_ms), reply_bytes, MayBlock::Yes, |context| {
            pinned.diverged.check(keys.iter()).and_then(|()| handler.run(context))
        })
    }

    /// Resolves once the jobs that exist now have ended.
    pub async fn jobs_so_far(&self) -> Result<()> {
        let Some(ended) = self.holds.watch() else { return Ok(()) };
        ended.await.map_err(|_| Error::shutting_down())
    }

    /// Shows `look` these keys as the last write to end left them. It waits for no job, and so is put
    /// off while one has any of them.
    pub fn inspect<T>(
        &self,
        keys: &Keys,
        may_block: MayBlock,
        look: impl FnOnce(&Context) -> T,
    ) -> Result<T, Unready> {
        self.keyspace.view(keys, None, 0, may_block, |context| {
            let is_lent = self.holds.has_jobs() && keys.iter().any(|key| context.is_lent(key));
            if is_lent { Err(Unready::WouldWait) } else { Ok(look(context)) }
        })?
    }

    /// Pins keys as of the last step that was applied or made a job.
    pub fn pin(&self, keys: &[CompactString], may_block: MayBlock) -> Result<Pinning, Unready> {
        if may_block == MayBlock::No && Effort::of(keys.len()) > Effort::SHORT_READ {
            return Err(Unready::WouldWait);
        }
        let guards =
            self.keyspace.lock(self.keyspace.shards_to_lock(&Keys::default(), keys), may_block)?;
        let mut pinning = Pinning {
            keyspace: self.keyspace.private(),
            diverged: self.damage.current(),
            was_held: self.keyspace.held.stop(keys.iter().map(CompactString::as_str), Access::Read),
            awaited: Vec::new(),
        };
        let mut lines = self.holds.has_jobs().then(|| self.holds.lines());
        for key in keys.iter().unique() {
            if let Some(lines) = lines.as_mut().filter(|lines| lines.is_held(key)) {
                let (reply, pinned) = oneshot::channel();
                lines.push(
                    Box::new(Job::Pin { key: key.clone(), reply }),
                    [(key.clone(), None)],
                    0,
                );
                pinning.awaited.push(pinned);
            } else {
                let number = self.keyspace.shard_of(key);
                let shard = &guards[guards.partition_point(|it| it.0 < number)].1;
                shard
                    .get(key)
                    .into_iter()
                    .for_each(|it| pinning.keyspace.own_shard().link(it.pin()));
            }
        }
        Ok(pinning)
    }
}

impl Pinning {
    pub async fn finish(mut self) -> Result<Pinned> {
        for pinned in self.awaited {
            let object = pinned.await.map_err(|_| Error::shutting_down())?;
            object.into_iter().for_each(|object| self.keyspace.own_shard().link(object));
        }
        Ok(Pinned { keyspace: self.keyspace, diverged: self.diverged, was_held: self.was_held })
    }
}

impl Pinned {
    /// Whether a read at this time would be put off, until a record has expired a key or a member.
    pub fn is_overdue(&self, keys: &Keys, clock_ms: u64) -> bool {
        self.keyspace.view(keys, Some(clock_ms), 0, MayBlock::Yes, |_| ()).is_err()
    }

    pub fn inspect<T>(&self, keys: &Keys, look: impl FnOnce(&Context) -> T) -> T {
        let looked = self.keyspace.view(keys, None, 0, MayBlock::Yes, |context| look(context));
        looked.expect("a look at the log's time that may block is never put off")
    }
}

type Guards<'a> = SmallVec<[(usize, parking_lot::RwLockReadGuard<'a, Shard>); 2]>;

impl Keyspace {
    fn lock(&self, numbers: ShardSet, may_block: MayBlock) -> Result<Guards<'_>, Unready> {
        let lock = |number: usize| match may_block {
            MayBlock::No => Ok((number, self.shards[number].try_read().ok_or(Unready::WouldWait)?)),
            MayBlock::Yes => Ok((number, self.shards[number].read())),
        };
        numbers.into_iter().map(lock).collect()
    }

    pub(super) fn view<T>(
        &self,
        keys: &Keys,
        clock_ms: Option<u64>,
        reply_bytes: u64,
        may_block: MayBlock,
        look: impl FnOnce(&mut Context) -> T,
    ) -> Result<T, Unready> {
        let guards = self.lock(self.shards_of(keys), may_block)?;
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
        object.deadline_ms.is_some_and(is_overdue) || object.has_late_members(now_ms)
    };
    keys.access_to_everything().is_some() && shard.deadline_from(log_ms + 1).is_some_and(is_overdue)
        || keys.iter().filter_map(|key| shard.get(key)).any(is_late)
}
