//! Making and running jobs.
//!
//! A job borrows its keys' objects when its turn comes, changes them in a private keyspace with no
//! lock held, and puts them back. It has the time and rules of its record, and finds its keys as the
//! steps before it left them. So the result is that of applying the log in order.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use compact_str::CompactString;
use foldhash::HashMap;
use itertools::Itertools;

use super::changes::Taken;
use super::engine::Engine;
use super::handler::Handler;
use super::holds::{Reach, Ticket};
use super::job::{Job, Step};
use super::key_set::{Access, Indirect, Keys};
use super::keyspace::Keyspace;
use super::shard::Loan;
use super::step::{Pace, keys_of, request_key};
use super::value::Value;
use super::write::Effects;

/// What a job takes besides its request.
const JOB_BYTES: u64 = 2048;
const HELD_KEY_BYTES: usize = 160;

/// A job borrows and returns this many keys under one taking of the locks.
const KEYS_PER_LOCK: usize = 1024;

/// Is told what each job did, while that still holds its keys.
pub type Report<'a> = &'a dyn Fn(Effects);

impl Engine {
    /// Runs jobs until the engine is closed.
    pub fn work(&self, report: Report) {
        while let Some(job) = self.holds.take() {
            self.run_job(job, report);
        }
    }

    /// Runs the job that `choose` picks, by its place among so many that are ready.
    pub fn run_chosen_job(&self, choose: impl FnOnce(usize) -> usize, report: Report) -> bool {
        self.holds.take_chosen(choose).map(|job| self.run_job(job, report)).is_some()
    }

    /// Returns once the jobs so far have ended, and runs those that no other thread does.
    pub fn finish_jobs(&self, report: Report) -> io::Result<()> {
        let ticket = self.holds.lines().next_ticket();
        self.finish_jobs_before(ticket, report)
    }

    pub(super) fn finish_jobs_before(&self, ticket: Ticket, report: Report) -> io::Result<()> {
        while let Some(job) = self.holds.take_before(ticket)? {
            self.run_job(job, report);
        }
        Ok(())
    }

    /// The memory that jobs hold while they wait.
    pub fn job_bytes(&self) -> u64 {
        if self.holds.has_jobs() { self.holds.lines().bytes() } else { 0 }
    }

    /// By a job or by a round.
    pub(super) fn is_held(&self, key: &str) -> bool {
        self.holds.has_any([key]) || self.keyspace.held.stop([key], Access::Write)
    }

    pub fn holds_any(&self, keys: &Keys) -> bool {
        self.holds.has_any(keys.iter())
    }

    /// Ends the threads that work, and drops any job that is left.
    pub fn close(&self) {
        self.holds.close();
    }

    /// Only the thread that applies records may call this.
    pub(super) fn defer(&self, step: Step, request_bytes: usize) {
        let mut private = self.keyspace.private();
        private.own_shard().epoch = self.keyspace.epoch();
        let (keys, request) = match &step {
            Step::Proposal(proposal, _) => (keys_of(proposal), request_key(proposal)),
            Step::Reply(proposal, ..) => (Keys::default(), request_key(proposal)),
            Step::Timers(key, _) => (Keys::write(key, Indirect::Fences), None),
            Step::Part(held, _) => {
                *private.time_ms.get_mut() = held.part().time_ms;
                *private.outage_ms.get_mut() = held.row.outage_ms;
                private.revision_step = Some(held.step);
                (held.part().keys(), request_key(held.row.logged()))
            }
        };
        let reaches = self.keys_to_borrow(&keys, &mut private);
        let lent: Vec<_> = reaches.keys().cloned().collect();
        let own_round =
            if let Step::Part(held, _) = &step { Some(held.round.token()) } else { None };
        let needed =
            keys.declared().iter().map(|it| it.key).chain(lent.iter().map(|it| it.as_str()));
        private.held = self.keyspace.held.part(needed, own_round);
        let key_bytes: usize = lent.iter().map(|key| HELD_KEY_BYTES + 3 * key.len()).sum();
        let held = reaches.into_iter().map(|(key, reach)| (key, Some(reach)));
        let held = held.chain(request.map(|key| (key, None)));
        drop(keys);
        let job = Box::new(Job::Write { step, private, lent });
        self.holds.lines().push(job, held, JOB_BYTES + (request_bytes + key_bytes) as u64);
    }

    /// Each with its reach after the job. A key that is free and only read is pinned instead, so
    /// that writes to it go on.
    fn keys_to_borrow(&self, keys: &Keys, private: &mut Keyspace) -> HashMap<CompactString, Reach> {
        let reach_of = |key: &str| {
            let inherited = self.holds.lines().reach(key);
            inherited.unwrap_or_else(|| Vec::from_iter(self.keyspace.reach_of(key)))
        };
        let mut borrowed = HashMap::<CompactString, Reach>::default();
        // What the job itself can make a key reach: a stream that it names, or by a rename or a copy.
        let mut gained = Reach::new();
        let mut targets = Vec::new();
        for declared in keys.declared() {
            let key = declared.key;
            match declared.indirect {
                Indirect::All => gained.extend(reach_of(key)),
                Indirect::Target => targets.push(CompactString::from(key)),
                Indirect::None | Indirect::Fences | Indirect::DeadLetters(_) => {}
            }
            let is_changed = declared.access == Access::Write
                || self.holds.has_any([key])
                || self.keyspace.has_late_members(key);
            if is_changed && !borrowed.contains_key(key) {
                borrowed.insert(key.into(), reach_of(key));
            }
        }
        gained.extend((!targets.is_empty()).then(|| Arc::from(targets)));
        if !gained.is_empty() {
            for reach in borrowed.values_mut() {
                *reach = reach.iter().chain(&gained).unique_by(|it| it.as_ptr()).cloned().collect();
            }
        }
        let lists = borrowed.values().flatten().unique_by(|list| list.as_ptr());
        for key in Vec::from_iter(lists.flat_map(|list| list.iter().cloned())) {
            borrowed.entry(key).or_insert_with_key(|key| reach_of(key));
        }
        for key in keys.iter().filter(|&key| !borrowed.contains_key(key)).unique() {
            let pinned = self.keyspace.shard(key).read().get(key).map(|object| object.pin());
            pinned.into_iter().for_each(|object| private.own_shard().link(object));
        }
        borrowed
    }

    fn run_job(&self, (ticket, job): (Ticket, Box<Job>), report: Report) {
        match *job {
            Job::Pin { key, reply } => {
                _ = reply.send(self.keyspace.shard(&key).read().get(&key).map(|it| it.pin()));
                self.holds.release(ticket);
            }
            Job::Write { step, mut private, lent } => {
                self.borrow(&lent, &mut private);
                let mut effects = Effects::default();
                let started = Instant::now();
                let answer = self.run_step(&private, step, &mut Pace::Job, &mut effects);
                effects.time = started.elapsed();
                self.put_back(&lent, &mut private);
                let answer = answer.and_then(|it| it.settle(&self.grants));
                // Waiters were passed over while the keys were away, even if the job changed nothing.
                effects.returned = lent;
                report(effects);
                self.holds.release(ticket);
                _ = answer.map(|(responder, result)| responder.send(result));
            }
        }
    }

    fn borrow(&self, keys: &[CompactString], private: &mut Keyspace) {
        let shard = private.own_shard();
        for key in keys {
            let loan = self.keyspace.shard(key).write().lend(key, shard.epoch);
            let Some(Loan { mut object, promise }) = loan else { continue };
            outwait_pins(&object.value);
            if let Some(promise) = promise {
                _ = promise
                    .send(Taken { changed: vec![object.take_changes()], ..Taken::default() });
            }
            shard.link(object);
        }
    }

    fn put_back(&self, keys: &[CompactString], private: &mut Keyspace) {
        let own = private.own_shard();
        let epoch = own.epoch;
        for keys in keys.chunks(KEYS_PER_LOCK) {
            let numbers = self.keyspace.shards_to_lock(&Keys::default(), keys);
            self.keyspace.with_locked(numbers, &mut Vec::new(), |mut shards| {
                let removed = std::mem::take(&mut own.unsaved(epoch).taken);
                shards[0].1.unsaved(epoch).taken.append(removed);
                for key in keys {
                    let number = self.keyspace.shard_of(key);
                    let place = shards.partition_point(|it| it.0 < number);
                    shards[place].1.unlink_key(key);
                    own.unlink_key(key).into_iter().for_each(|it| shards[place].1.link(it));
                }
            });
        }
    }
}

/// A write to a pinned value copies it. Most reads end sooner than that would, so this waits for
/// them, but for no longer than the copy takes.
fn outwait_pins(value: &Value) {
    const BYTES_COPIED_PER_MICROSECOND: usize = 4096;
    let micros = value.pinned_bytes() / BYTES_COPIED_PER_MICROSECOND;
    let started = Instant::now();
    while value.pinned_bytes() > 0 && started.elapsed().as_micros() < micros as u128 {
        std::thread::sleep(Duration::from_micros(50));
    }
}
