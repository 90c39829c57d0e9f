//! Real partitions over a fake log, clock and files, with no thread or socket.
//!
//! A seed chooses each step: a write, a record that is lost, late or repeated, a checkpoint, a
//! job, a crash, or the install of a snapshot. The log starts at the first version, and is upgraded on the
//! way. Every reply, digest and state must be the reference's. `SIMULATION_SEEDS` sets how many run.

mod files;
mod log;
mod replica;
mod rounds;

use std::collections::BTreeSet;

use fourfold::engine::Effort;
use fourfold::format::proposal::Action;
use fourfold::format::{Proposal, Record, SharedSettings, Version};
use fourfold::partition::Clock;
use prost::Message;
use serde_json::json;
use tokio::sync::watch;
use xxhash_rust::xxh3::xxh3_64;

use self::files::{Files, InMemory, OnDisk};
use self::log::Log;
use self::replica::Replica;
use crate::support::workload::Workload;
use crate::support::{API, START_MS, setting, typed};

const STEPS: u32 = 2500;

struct Simulation<F> {
    workload: Workload,
    time_ms: watch::Sender<u64>,
    log: Log,
    replicas: Vec<Replica<F>>,
    /// Records that were held up on their way to the log.
    delayed: Vec<Record>,
    /// This replica applies nothing for now, so that it comes to need a snapshot.
    cut_off: usize,
    proposals: u64,
    counts: Counts,
}

#[derive(Debug, Default, PartialEq)]
struct Counts {
    replies: usize,
    crashes: usize,
    installs: usize,
    jobs: usize,
}

impl<F: Files> Simulation<F> {
    /// One replica makes a job of every write, one of those above `middle`, and one of none.
    fn new(seed: u64, middle: Effort) -> Self {
        let short_writes = [Effort::NONE, middle, Effort(u64::MAX)];
        let (time_ms, shown) = watch::channel(START_MS);
        let start = |id| {
            Replica::start(
                id,
                0,
                F::empty(),
                Clock::manual(shown.clone()),
                short_writes[id as usize],
            )
        };
        Self {
            workload: Workload::new(seed),
            time_ms,
            log: Log::new(),
            replicas: (0..3).map(start).collect(),
            delayed: Vec::new(),
            cut_off: 0,
            proposals: 0,
            counts: Counts::default(),
        }
    }

    fn run(mut self) -> Self {
        for step in 0..STEPS {
            self.step(step > STEPS / 4);
        }
        while log::state(self.log.reference()).is_none() {
            self.replicas[0].apply_through(&self.log, self.log.last_index());
            self.replicas[0].partition.finish_jobs().unwrap();
            self.send(0);
        }
        self.check_the_end();
        self
    }

    fn check_the_end(&mut self) {
        let expected = log::state(self.log.reference());
        for replica in &mut self.replicas {
            replica.apply_through(&self.log, self.log.last_index());
            replica.partition.finish_jobs().unwrap();
            self.counts.replies += replica.check_replies(&self.log);
            assert!(
                log::state(replica.partition.engine()) == expected,
                "the state differs at the end"
            );
            assert_eq!(replica.partition.cluster().version(), Version::CURRENT);
        }
    }

    fn step(&mut self, may_upgrade: bool) {
        let at = self.workload.below(3) as usize;
        for _ in 0..self.workload.below(3) {
            let place = self.workload.below(64) as usize;
            self.counts.jobs +=
                usize::from(self.replicas[at].partition.run_chosen_job(|ready| place % ready));
        }
        match self.workload.below(200) {
            0..50 => (0..=self.workload.below(6)).for_each(|_| self.submit(at)),
            50..56 => self.add_waiter(at),
            56..58 => self.cut_off = at,
            58..106 => self.send(at),
            106..110 if !self.delayed.is_empty() => {
                let late = self.workload.below(self.delayed.len() as u32);
                let record = self.delayed.swap_remove(late as usize);
                self.commit(record);
            }
            110..150 => self.apply(at),
            150..160 => self.counts.replies += self.replicas[at].check_replies(&self.log),
            160..176 => self.replicas[at].advance_checkpoint(),
            176 => {
                self.replicas[at].crash();
                self.counts.crashes += 1;
            }
            177..183 => self.install(at),
            183..187 if may_upgrade => self.upgrade_and_audit(at),
            _ => {
                // The clock also steps back.
                let step_ms = i64::from(self.workload.below(120)) - 20;
                self.time_ms.send_modify(|now| *now = now.strict_add_signed(step_ms));
            }
        }
    }

    fn proposal(&mut self) -> Proposal {
        self.proposals += 1;
        Proposal { reply_bytes: (1 << 20) + self.proposals, ..Proposal::default() }
    }

    fn submit(&mut self, at: usize) {
        let action = match self.workload.below(10) {
            0..2 => {
                let commands = [self.workload.any(), self.workload.any()];
                Action::Batch(typed("ExecuteRequest", json!({"commands": commands})))
            }
            2 => Action::Transaction(typed("TransactRequest", self.workload.transaction())),
            _ => Action::Command(Box::new(typed("Command", self.workload.any()))),
        };
        fourfold::engine::validate(&action, 1 << 20).unwrap();
        let mut proposal = Proposal { action: Some(action), ..self.proposal() };
        if self.workload.below(6) == 0 {
            // With few IDs and fewer fingerprints, many are taken for retries.
            proposal.request_id = self.workload.below(150).to_string();
            proposal.fingerprint = self.workload.below(2).into();
            proposal.token =
                Some(self.workload.below(3)).filter(|&it| it > 0).map(|it| it.to_string());
        }
        self.replicas[at].submit(proposal);
    }

    fn add_waiter(&mut self, at: usize) {
        let fetch = typed("FetchGroupRequest", self.workload.fetch_of_new_entries());
        let proposal = self.proposal();
        self.replicas[at].add_waiter(fetch, proposal);
    }

    fn send(&mut self, at: usize) {
        let Some(record) = self.replicas[at].outgoing() else { return };
        match self.workload.below(10) {
            0 => {}
            1 => self.delayed.push(record),
            2 => self.commit(record),
            _ => {
                self.commit(record);
                self.apply(at);
            }
        }
    }

    fn apply(&mut self, at: usize) {
        if at != self.cut_off {
            let last = self.log.last_index().saturating_sub((self.workload.below(5) / 4).into());
            self.replicas[at].apply_through(&self.log, last);
        }
    }

    fn commit(&mut self, record: Record) {
        let time_ms = self.log.reference().time_ms().max(*self.time_ms.borrow());
        self.log.append(&Record { time_ms, ..record });
    }

    fn install(&mut self, at: usize) {
        let source = &self.replicas[(at + 1) % 3].files;
        if source.summary().index > self.replicas[at].partition.applied_index() {
            let files = source.copy();
            self.replicas[at].install(files);
            self.counts.installs += 1;
        }
    }

    fn upgrade_and_audit(&mut self, at: usize) {
        let partition = &self.replicas[at].partition;
        let request_window_ms = 500 << self.workload.below(4);
        partition.upgrade(Version::CURRENT, SharedSettings { request_window_ms });
        partition.audit(1 << self.workload.below(22));
        drop(partition.tick());
    }

    /// Of every record and reply, and of how often each fault came.
    fn trace(&self) -> u64 {
        let Log { records, replies, digests, .. } = &self.log;
        xxh3_64(&records.concat())
            ^ xxh3_64(format!("{replies:?} {digests:?} {:?}", self.counts).as_bytes())
    }
}

/// A request can write exactly if it can be retried by ID.
fn write_rpcs() -> BTreeSet<String> {
    let command = API.get_message_by_name("fourfold.v1.Command").unwrap();
    let commands =
        Vec::from_iter(command.fields().map(|it| it.kind().as_message().unwrap().clone()));
    let mut rpcs = BTreeSet::new();
    for service in API.services() {
        for method in service.methods().filter(|it| commands.contains(&it.input())) {
            if method.input().get_field_by_name("request_id").is_some() {
                rpcs.insert(format!("{}/{}", service.name(), method.name()));
            }
        }
    }
    rpcs
}

#[test]
fn replicas_agree_through_crashes_repeats_and_snapshots() {
    let mut written = BTreeSet::new();
    for seed in 0..setting("SIMULATION_SEEDS", 3) {
        println!("seed {seed}");
        let Simulation { log, counts, .. } = Simulation::<InMemory>::new(seed, Effort(6)).run();
        println!(
            "{counts:?}, {} records, {} repeats, {} digests",
            log.last_index(),
            log.repeats,
            log.digests.len()
        );
        let faults = [counts.crashes, counts.installs, counts.jobs, log.repeats, log.digests.len()];
        assert!(counts.replies > 500 && !faults.contains(&0), "the run did too little");
        written.extend(log.written.into_iter().map(String::from));
    }
    assert_eq!(written, write_rpcs(), "the workload must have every write command");
}

#[test]
fn a_seed_repeats_exactly_and_the_real_store_changes_nothing() {
    // With any other threshold, what is cached would decide which writes become jobs.
    let first = Simulation::<InMemory>::new(100, Effort::NONE).run();
    assert!(
        log::state(first.log.reference()).unwrap().encoded_len() > 10_000,
        "the workload left little"
    );
    assert_eq!(Simulation::<InMemory>::new(100, Effort::NONE).run().trace(), first.trace());
    assert_eq!(Simulation::<OnDisk>::new(100, Effort::NONE).run().trace(), first.trace());
}

#[test]
#[should_panic(expected = "differs")]
fn a_replica_with_a_write_of_its_own_is_caught() {
    let mut simulation = Simulation::<InMemory>::new(0, Effort::NONE).run();
    let command = typed("Command", json!({"bitmap_set_bytes": {"key": "b1", "data": "Ag=="}}));
    let proposals = vec![Proposal {
        action: Some(Action::Command(Box::new(command))),
        ..simulation.proposal()
    }];
    let record = Record { proposals, ..Record::default() };
    simulation.replicas[1].partition.engine().apply_to_the_end(record, None).unwrap();
    simulation.check_the_end();
}
