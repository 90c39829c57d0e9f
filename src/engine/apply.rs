//! Applying a log record.
//!
//! The result is always that of running the proposals one by one. A large record is cut into runs
//! of proposals that each need one shard, and a run's shards work in parallel.

use std::collections::HashSet;
use std::io;
use std::sync::atomic::Ordering;

use rayon::prelude::*;

use super::answer::Answer;
use super::context::{Context, Locked};
use super::handler::{Handler, Outcome};
use super::key_set::Keys;
use super::keyspace::{Engine, ShardSet};
use super::shard::{Shard, Touched};
use super::{bitmap, check};
use crate::api::{Reason, Result};
use crate::format::{Proposal, Record, WindowCut};

/// In a smaller record, handing work to other threads costs more than it saves.
const PARALLEL_RECORD_BYTES: usize = 128 << 10;

/// The most expired keys that one record frees in each shard.
const SWEEP_KEYS: usize = 256;

pub type WriteResult = Result<Outcome<Answer>>;

/// What a record did. Replying and waking subscribers are left to the caller.
#[derive(Default)]
pub struct Applied {
    /// One for each proposal.
    pub results: Vec<WriteResult>,
    pub streams: Vec<Touched>,
    /// Entries that timers added. Like the record's own, they are in memory until a checkpoint.
    pub moved_bytes: u64,
}

/// A proposal that needs one shard, which is found before that is locked.
struct Local<'a> {
    proposal: &'a Proposal,
    keys: Keys<'a>,
    shard: usize,
}

fn keys_of(proposal: &Proposal) -> Keys<'_> {
    proposal.action.as_ref().map(Handler::keys).unwrap_or_default()
}

fn run(proposal: &Proposal, context: &mut Context) -> WriteResult {
    context.growth_bytes_left.set(proposal.growth_bytes);
    check::required("action", proposal.action.as_ref())?.run(context)
}

impl Engine {
    /// Only one thread may call this. After an error the state is unusable.
    pub fn apply(
        &self,
        record: &Record,
        cut: WindowCut,
        record_bytes: usize,
    ) -> io::Result<Applied> {
        self.version.fetch_max(record.version, Ordering::Relaxed);
        if record.notes_outage {
            self.note_outage();
        }
        self.time_ms.fetch_max(record.time_ms, Ordering::SeqCst);
        self.requests.lock().forget(cut, self.time_ms());

        let mut applied = Applied::default();
        let timers = self.run_timers(&mut applied.streams)?;
        let may_run_in_parallel = record_bytes >= PARALLEL_RECORD_BYTES && !timers.are_behind;
        let mut rest = &record.proposals[..];
        while let [next, ..] = rest {
            let run = if may_run_in_parallel { self.local_run(rest) } else { Vec::new() };
            if run.len() > 1 {
                let results = self.apply_in_parallel(&run, &mut applied.streams);
                for (local, result) in run.iter().zip(results) {
                    applied.results.push(self.remember(local.proposal, result)?);
                }
            } else {
                let result = self.apply_alone(next, timers.are_behind, &mut applied.streams);
                applied.results.push(self.remember(next, result)?);
            }
            rest = &rest[run.len().max(1)..];
        }
        let later_timers = self.run_timers(&mut applied.streams)?;
        applied.moved_bytes = timers.moved_bytes + later_timers.moved_bytes;
        self.free_expired_keys(&mut applied.streams);
        Ok(applied)
    }

    /// The leading proposals that each need one shard, and repeat none before them.
    ///
    /// A run has no fences in it. Otherwise the streams that a proposal reaches could depend on the
    /// ones before it.
    fn local_run<'a>(&self, proposals: &'a [Proposal]) -> Vec<Local<'a>> {
        let mut request_ids = HashSet::new();
        let local = |proposal: &'a Proposal| {
            let keys = keys_of(proposal);
            let id = proposal.request_id.as_str();
            let is_first_try = id.is_empty() || request_ids.insert(id);
            let [shard] = self.shards_of(&keys)[..] else { return None };
            let is_local =
                is_first_try && self.fence_streams(&keys).is_empty() && !may_move_fences(&keys);
            is_local.then_some(Local { proposal, keys, shard })
        };
        proposals.iter().map_while(local).collect()
    }

    fn apply_alone(
        &self,
        proposal: &Proposal,
        timers_are_behind: bool,
        touched: &mut Vec<Touched>,
    ) -> WriteResult {
        if let Some(first_reply) = self.recall(proposal) {
            return first_reply;
        }
        let keys = keys_of(proposal);
        if timers_are_behind {
            keys.iter().try_for_each(|key| self.expire_late_members(key, touched))?;
        }
        let worked_ahead = bitmap::work_ahead(self, proposal);
        self.write(&keys, proposal.reply_bytes, touched, |context| {
            context.worked_ahead.set(worked_ahead);
            run(proposal, context)
        })
    }

    /// Holds every shard of the run throughout, so that no reader sees it out of order.
    fn apply_in_parallel(&self, locals: &[Local], touched: &mut Vec<Touched>) -> Vec<WriteResult> {
        let mut numbers: ShardSet = locals.iter().map(|local| local.shard).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let apply_in_shard = |(number, shard): (usize, &mut Shard)| {
            let mut results = Vec::new();
            for (at, Local { proposal, keys, .. }) in
                locals.iter().enumerate().filter(|(_, local)| local.shard == number)
            {
                let result = self.recall(proposal).unwrap_or_else(|| {
                    let shards = [(number, Locked::Exclusive(&mut *shard))].into_iter();
                    run(
                        proposal,
                        &mut Context::new(
                            self,
                            shards,
                            keys,
                            &[],
                            self.time_ms(),
                            proposal.reply_bytes,
                        ),
                    )
                });
                results.push((at, result));
            }
            results
        };
        let mut results: Vec<(usize, WriteResult)> = self.with_locked(numbers, touched, |shards| {
            shards.into_vec().into_par_iter().flat_map_iter(apply_in_shard).collect()
        });
        results.sort_unstable_by_key(|&(at, _)| at);
        results.into_iter().map(|(_, result)| result).collect()
    }

    fn recall(&self, proposal: &Proposal) -> Option<WriteResult> {
        if proposal.request_id.is_empty() {
            return None;
        }
        Some(self.requests.lock().recall(proposal)?.map(Outcome::Ready))
    }

    /// Replies enter the request window in the record's order, which is also the order of leaving.
    fn remember(&self, proposal: &Proposal, mut result: WriteResult) -> io::Result<WriteResult> {
        if !proposal.request_id.is_empty() {
            let remember = |answer| self.requests.lock().remember(proposal, answer, self.time_ms());
            result = result.and_then(Outcome::finish).map(remember).map(Outcome::Ready);
        }
        match result {
            Err(error) if error.reason == Reason::Unreadable => Err(io::Error::other(error)),
            result => Ok(result),
        }
    }

    /// Expired keys are already invisible, so the number that is freed now affects no result.
    fn free_expired_keys(&self, touched: &mut Vec<Touched>) {
        if self.has_due_work() {
            self.next_deadline_ms.store(u64::MAX, Ordering::Relaxed);
            for number in 0..self.shards.len() {
                self.with_locked(ShardSet::from_slice(&[number]), touched, |mut shards| {
                    shards[0].1.sweep(self.time_ms(), SWEEP_KEYS)
                });
            }
        }
    }
}

/// Whether the write may give a key fences that it does not have now. Such a write names two keys or
/// more: the new fence's stream, or the key that the fences come from.
fn may_move_fences(keys: &Keys) -> bool {
    let declared = keys.declared();
    let has_another = |key: &str| declared.iter().any(|other| other.key != key);
    declared.iter().find(|it| it.indirect.has_fences()).is_some_and(|it| has_another(it.key))
}
