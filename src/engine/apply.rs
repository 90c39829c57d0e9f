//! Applying a log record.
//!
//! A record is a list of steps: the timers that it names, and then its proposals. A step runs here if
//! it is short and its keys are free, and else becomes a job. So this thread waits for no disk and no
//! long work, unless a proposal names every key.

use std::io;
use std::sync::atomic::Ordering;

use tokio::sync::oneshot;

use super::effort::Patience;
use super::engine::Engine;
use super::job::{Step, WriteResult};
use super::jobs::Report;
use super::keyspace::ShardSet;
use super::step::{Answered, Pace, keys_of};
use super::timers;
use super::write::{Applied, Effects};
use crate::format::proposal::Action;
use crate::format::{Record, SharedSettings};

/// The most expired keys that one record frees in each shard.
const SWEEP_KEYS: usize = 256;

impl Engine {
    /// Only one thread may call this. `settings` are the state's, with this record's. `responders` has
    /// one for each proposal, or none at all.
    pub fn apply(
        &self,
        mut record: Record,
        settings: Option<SharedSettings>,
        responders: Vec<oneshot::Sender<WriteResult>>,
        report: Report,
    ) -> io::Result<Applied> {
        let keyspace = &self.keyspace;
        keyspace.version.fetch_max(record.version, Ordering::Relaxed);
        if record.notes_outage {
            self.note_outage();
        }
        // A round that holds every key runs its part at the time at which it tried that.
        if !keyspace.held.has_everything() {
            keyspace.time_ms.fetch_max(record.time_ms, Ordering::SeqCst);
        }
        self.requests.begin_record(record.window_rule(keyspace.version(), settings), keyspace);

        let mut applied = Applied::default();
        let mut patience = Patience::new(self.short_write);
        // Timers that are not named may touch any key, so no job can run beside them.
        let names_timers = keyspace.version().names_timers();
        if !names_timers {
            self.run_unnamed_timers(&mut applied.effects);
        }
        let allowance = timers::share(record.timers.len());
        for key in &record.timers {
            let step = Step::Timers(key.into(), allowance);
            self.start(step, Pace::Inline(&mut patience), &mut applied);
        }
        let mut responders = responders.into_iter();
        for mut proposal in record.proposals.drain(..) {
            match &mut proposal.action {
                Some(Action::Round(_)) => {
                    let step = self.count_step();
                    self.apply_round_step(proposal, responders.next(), &mut applied, report)?;
                    self.ended_steps.store(step, Ordering::SeqCst);
                    continue;
                }
                Some(Action::Relay(relay)) => self.admit_relay(relay),
                _ => {}
            }
            self.grants.grant(&mut proposal);
            let mut pace = Pace::Inline(&mut patience);
            if !names_timers || keys_of(&proposal).access_to_everything().is_some() {
                self.finish_jobs(report)?;
                pace = Pace::Job;
            }

            self.start(Step::Proposal(proposal, responders.next()), pace, &mut applied);
        }
        if !names_timers {
            self.run_unnamed_timers(&mut applied.effects);
        }
        self.free_expired_keys(&mut applied.effects);
        Ok(applied)
    }

    /// Applies a record with all its jobs on this thread, and returns each proposal's result.
    pub fn apply_to_the_end(
        &self,
        record: Record,
        settings: Option<SharedSettings>,
    ) -> io::Result<Vec<WriteResult>> {
        let (responders, results): (Vec<_>, Vec<_>) =
            record.proposals.iter().map(|_| oneshot::channel()).unzip();
        let applied = self.apply(record, settings, responders, &drop)?;
        applied.answers.into_iter().for_each(|(responder, result)| _ = responder.send(result));
        self.finish_jobs(&drop)?;
        results.into_iter().map(|mut result| result.try_recv().map_err(io::Error::other)).collect()
    }

    fn count_step(&self) -> u64 {
        let is_counted = self.keyspace.version().has_revisions();
        self.keyspace.step.fetch_add(is_counted.into(), Ordering::Relaxed);
        self.steps()
    }

    fn start(&self, step: Step, mut pace: Pace, applied: &mut Applied) {
        let number = self.count_step();
        let answered = self.run_step(&self.keyspace, step, &mut pace, &mut applied.effects);
        applied.answers.extend(answered.and_then(|it: Answered| it.settle(&self.grants)));
        for step in applied.effects.deferred.drain(..) {
            let request_bytes = match &step {
                Step::Proposal(it, _) | Step::Reply(it, ..) => {
                    it.action.as_ref().map_or(0, Action::encoded_len)
                }
                Step::Timers(key, _) => key.len(),
                Step::Part(..) => 0,
            };
            self.defer(step, request_bytes);
        }
        self.ended_steps.store(number, Ordering::Release);
    }

    /// The first version's timers: those of all keys, by time and then key, within one allowance.
    fn run_unnamed_timers(&self, effects: &mut Effects) {
        let mut left = timers::share(1);
        while !left.is_spent()
            && let Some(key) = self.keyspace.first_due_key()
            && let Some(due) = self.keyspace.due(&key, left)
        {
            self.run_due(&self.keyspace, &due, &mut left, effects);
        }
    }

    /// Expired keys are already invisible, so the number that is freed now affects no result.
    fn free_expired_keys(&self, effects: &mut Effects) {
        let keyspace = &self.keyspace;
        if keyspace.has_due_work() && !keyspace.held.has_everything() {
            for number in 0..keyspace.shards.len() {
                let numbers = ShardSet::from_slice(&[number]);
                keyspace.with_locked(numbers, &mut effects.streams, |mut shards| {
                    shards[0].1.sweep(self.time_ms(), SWEEP_KEYS, |key| self.is_held(key))
                });
            }
            keyspace.refresh_next_deadline();
        }
    }
}
