//! Applying a log record.
//!
//! The result is always that of running the proposals one by one. A large record is cut into runs
//! of proposals that each need one shard, and a run's shards work in parallel.

use std::collections::HashSet;
use std::io;
use std::sync::atomic::Ordering;

use rayon::prelude::*;
use smallvec::SmallVec;

use super::context::Access;
use super::dispatch::Answer;
use super::handler::{Handler, Keys, Outcome};
use super::shard::{Shard, Touched};
use super::{Context, Engine, ShardSet, bitmap, check, chores};
use crate::api::internal::{Envelope, Proposal};
use crate::api::{Reason, Result};
use crate::structures::bitmap::Bitmap;

pub const ENVELOPE_VERSION: u32 = 1;

/// In a smaller record, handing work to other threads costs more than it saves.
const PARALLEL_RECORD_BYTES: usize = 128 << 10;

/// The most expired keys that one record frees in each shard.
const SWEEP_KEYS: usize = 256;

type Verdict = Result<Outcome<Answer>>;

/// What a record did. Replying and waking subscribers are left to the caller.
#[derive(Default)]
pub struct Applied {
    /// One for each proposal.
    pub outcomes: Vec<Verdict>,
    pub streams: Vec<Touched>,
    /// Entries that chores added. Like the record's own, they are in memory until a checkpoint.
    pub moved_bytes: u64,
}

impl Engine {
    /// Only one thread may call this. After an error the state is unusable.
    pub fn apply(&self, envelope: &Envelope, record_bytes: usize) -> io::Result<Applied> {
        if envelope.version != ENVELOPE_VERSION {
            let found = envelope.version;
            return Err(io::Error::other(format!(
                "a log record has version {found}, and this server reads {ENVELOPE_VERSION}"
            )));
        }
        let mut applied = Applied::default();
        if !self.roster.lock().admit(envelope) {
            return Ok(applied);
        }
        self.time_ms.fetch_max(envelope.time_ms, Ordering::SeqCst);
        self.requests.lock().forget_old(envelope, self.time_ms());

        self.do_chores(&mut applied)?;
        let mut rest = &envelope.proposals[..];
        while let [next, ..] = rest {
            let homes = if record_bytes >= PARALLEL_RECORD_BYTES {
                self.run_at_start_of(rest)
            } else {
                Vec::new()
            };
            let (run, later) = rest.split_at(homes.len().max(1));
            if run.len() > 1 {
                let verdicts = self.apply_in_parallel(run, &homes, &mut applied.streams);
                for (proposal, verdict) in run.iter().zip(verdicts) {
                    applied.outcomes.push(self.conclude(proposal, verdict)?);
                }
            } else {
                let verdict = self.apply_alone(next, &mut applied.streams);
                applied.outcomes.push(self.conclude(next, verdict)?);
            }
            rest = later;
        }
        self.do_chores(&mut applied)?;
        self.sweep(&mut applied.streams);
        Ok(applied)
    }

    /// The shard of each leading proposal that needs only one, and repeats none before it.
    fn run_at_start_of(&self, proposals: &[Proposal]) -> Vec<usize> {
        let mut request_ids = HashSet::new();
        let homes = proposals.iter().map_while(|proposal| {
            let id = proposal.request_id.as_str();
            match self.shards_for(proposal)[..] {
                [home] if id.is_empty() || request_ids.insert(id) => Some(home),
                _ => None,
            }
        });
        homes.collect()
    }

    fn apply_alone(&self, proposal: &Proposal, streams: &mut Vec<Touched>) -> Verdict {
        let worked_ahead = bitmap::work_ahead(self, proposal);
        self.with_locked(self.shards_for(proposal), streams, |shards| {
            let shards =
                shards.into_iter().map(|(number, shard)| (number, Access::Exclusive(shard)));
            self.run(proposal, shards, worked_ahead)
        })
    }

    /// Holds every shard of the run throughout, so that no reader sees it out of order.
    fn apply_in_parallel(
        &self,
        run: &[Proposal],
        homes: &[usize],
        streams: &mut Vec<Touched>,
    ) -> Vec<Verdict> {
        let mut numbers = ShardSet::from_slice(homes);
        numbers.sort_unstable();
        numbers.dedup();
        let work = |(number, shard): (usize, &mut Shard)| {
            let own = (0..run.len()).filter(|&at| homes[at] == number);
            let run_one = |at: usize| {
                let shards = [(number, Access::Exclusive(&mut *shard))];
                (at, self.run(&run[at], shards.into_iter(), None))
            };
            own.map(run_one).collect::<Vec<_>>()
        };
        let mut verdicts: Vec<(usize, Verdict)> = self.with_locked(numbers, streams, |shards| {
            shards.into_vec().into_par_iter().flat_map_iter(work).collect()
        });
        verdicts.sort_unstable_by_key(|&(at, _)| at);
        verdicts.into_iter().map(|(_, verdict)| verdict).collect()
    }

    fn run<'a>(
        &'a self,
        proposal: &Proposal,
        shards: impl Iterator<Item = (usize, Access<'a>)>,
        worked_ahead: Option<Bitmap>,
    ) -> Verdict {
        if !proposal.request_id.is_empty()
            && let Some(first_reply) = self.requests.lock().recall(proposal)
        {
            return first_reply;
        }
        let mut context = Context::new(self, shards, self.time_ms(), proposal.reply_bytes);
        context.growth_bytes_left.set(proposal.growth_bytes);
        context.worked_ahead.set(worked_ahead);
        let action = check::required("action", proposal.action.as_ref())?;
        if self.next_deadline_ms().is_some_and(|deadline_ms| deadline_ms <= self.time_ms()) {
            action.keys().iter().try_for_each(|key| chores::catch_up(&mut context, key))?;
        }
        action.run(&mut context)
    }

    /// Remembers a reply. It is done in the record's order, which is the order of forgetting.
    fn conclude(&self, proposal: &Proposal, verdict: Verdict) -> io::Result<Verdict> {
        let verdict = if proposal.request_id.is_empty() {
            verdict
        } else {
            let remember = |answer| self.requests.lock().remember(proposal, answer, self.time_ms());
            verdict.and_then(Outcome::finish).map(remember).map(Outcome::Ready)
        };
        match verdict {
            Err(error) if error.reason == Reason::Unreadable => Err(io::Error::other(error)),
            verdict => Ok(verdict),
        }
    }

    /// Frees expired keys. They are already invisible, so how many go now reaches no result.
    fn sweep(&self, streams: &mut Vec<Touched>) {
        let time_ms = self.time_ms();
        if self.next_deadline_ms().is_some_and(|deadline| deadline <= time_ms) {
            self.next_deadline_ms.store(u64::MAX, Ordering::Relaxed);
            for number in 0..self.shards.len() {
                let only = ShardSet::from_slice(&[number]);
                self.with_locked(only, streams, |mut shards| {
                    shards[0].1.sweep(time_ms, SWEEP_KEYS)
                });
            }
        }
    }

    fn shards_for(&self, proposal: &Proposal) -> ShardSet {
        self.shards_with_links(&proposal.action.as_ref().map(Handler::keys).unwrap_or_default())
    }

    /// Only this thread changes links, so they cannot move between this look and the locking.
    pub(super) fn shards_with_links(&self, keys: &Keys) -> ShardSet {
        let mut numbers = self.shards_of(keys);
        if self.has_links.load(Ordering::Relaxed) {
            for key in keys.iter() {
                let shard = self.shards[self.shard_of(key)].read();
                numbers.extend(
                    shard
                        .get(key)
                        .into_iter()
                        .flat_map(|it| it.value.links())
                        .map(|it| self.shard_of(it)),
                );
            }
            numbers.sort_unstable();
            numbers.dedup();
        }
        numbers
    }

    pub(super) fn with_locked<T>(
        &self,
        numbers: ShardSet,
        streams: &mut Vec<Touched>,
        change: impl FnOnce(SmallVec<[(usize, &mut Shard); 2]>) -> T,
    ) -> T {
        let mut guards: SmallVec<[_; 2]> =
            numbers.iter().map(|&it| self.shards[it].write()).collect();
        let shards = guards.iter_mut().map(|guard| &mut **guard);
        let result = change(numbers.into_iter().zip(shards).collect());
        for shard in &mut guards {
            // A negative growth wraps to a subtraction.
            self.data_bytes.fetch_add(shard.settle(streams) as u64, Ordering::Relaxed);
            if let Some(deadline_ms) = shard.next_due_ms() {
                self.next_deadline_ms.fetch_min(deadline_ms, Ordering::Relaxed);
            }
        }
        result
    }
}
