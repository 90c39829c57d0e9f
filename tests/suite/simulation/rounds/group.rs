//! One partition: an agreed log, a replica that serves, and another that lags, crashes and is replaced.

use std::num::NonZeroUsize;

use fourfold::api::Result;
use fourfold::engine::{Effort, Engine, MayBlock, WriteResult};
use fourfold::format::{Audit, Proposal, Record, SharedSettings, Slots, Version};
use fourfold::partition::{Clock, Options, Partition, PendingCheckpoint, Submitter};
use fourfold::storage::log::Position;
use prost::Message;
use tokio::sync::oneshot;

use crate::simulation::files::Files;

pub const SETTINGS: SharedSettings = SharedSettings { request_window_ms: 1 << 40 };

pub struct Group<F> {
    /// The first has the index after `start`.
    log: Vec<Vec<u8>>,
    start: u64,
    pub replicas: [Replica<F>; 2],
    /// Replies that are yet to be built may need their blocks.
    retired: Vec<F>,
}

pub struct Replica<F> {
    pub partition: Partition,
    files: F,
    submitter: Submitter,
    checkpoint: Option<PendingCheckpoint>,
}

impl<F: Files> Replica<F> {
    /// `number` is new for each start, and picks how many writes become jobs.
    fn start(
        mut files: F,
        clock: &Clock,
        number: u64,
        handover: Option<fourfold::engine::Handover>,
    ) -> Self {
        let options = Options {
            shards: NonZeroUsize::new(3).unwrap(),
            short_write: [Effort::NONE, Effort(u64::MAX)][number as usize % 2],
            queue_bytes: u64::MAX >> 2,
            checkpoint_bytes: u64::MAX >> 8,
            settings: SETTINGS,
            request_window_bytes: 0,
        };
        let partition =
            Partition::open(options, clock.for_another_log(), &mut files, handover).unwrap();
        Self { partition, files, submitter: Submitter::new(number, 0), checkpoint: None }
    }

    fn apply(&self, index: u64, bytes: &[u8]) {
        let record = Record::read(bytes).unwrap();
        self.submitter
            .apply(&self.partition, Position { index, term: 1 }, record, bytes.len())
            .unwrap();
    }

    /// Cuts a checkpoint, or saves the one that was cut some records ago.
    pub fn advance_checkpoint(&mut self, fits: bool) {
        match self.checkpoint.take() {
            None => self.checkpoint = Some(self.partition.cut(&mut self.files).unwrap()),
            Some(checkpoint) => {
                if !fits {
                    self.files.fill_disk();
                }
                assert_eq!(self.partition.save(checkpoint, &mut self.files).is_ok(), fits);
            }
        }
    }

    fn files_for_child(&mut self, slots: Slots) -> F {
        (0..2 + usize::from(self.checkpoint.is_some())).for_each(|_| self.advance_checkpoint(true));
        let mut files = self.files.copy();
        let _in_use = files.load_blocks().unwrap();
        files.save(files.summary().for_child(slots), &mut |writer| writer.finish_blocks()).unwrap();
        files.copy()
    }
}

impl<F: Files> Group<F> {
    pub fn root(clock: &Clock) -> Self {
        let replicas = [0, 1].map(|number| Replica::start(F::empty(), clock, number, None));
        let mut root = Self { log: Vec::new(), start: 0, replicas, retired: Vec::new() };
        root.serving().upgrade(Version::CURRENT, SETTINGS);
        root.tick(0);
        root
    }

    pub fn serving(&self) -> &Partition {
        &self.replicas[0].partition
    }

    pub fn engine(&self) -> &Engine {
        self.serving().engine()
    }

    pub fn submit(&self, proposal: Proposal) -> Result<oneshot::Receiver<WriteResult>> {
        self.serving().submit(proposal)
    }

    /// Logs and applies what has been submitted. `number` is as for a start. A split gives a new group.
    pub fn commit(&mut self, number: u64) -> Option<Self> {
        let serving = &self.replicas[0];
        let mut record =
            serving.submitter.send(serving.partition.next_record(MayBlock::No)?).record;
        serving.partition.stamp(&mut record);
        let Some(slots) = serving.partition.slots_to_split(&record).unwrap() else {
            self.log.push(record.encode_to_vec());
            self.catch_up(0, 0);
            return None;
        };
        self.catch_up(1, 0);
        let start = self.last_index();
        let bytes = record.encode_to_vec();
        let mut numbers = number..;
        let replicas = self.replicas.each_mut().map(|replica| {
            assert_eq!(replica.partition.slots_to_split(&record).unwrap(), Some(slots));
            let files = replica.files_for_child(slots);
            replica.apply(start + 1, &bytes);
            let number = numbers.next().unwrap();
            // With none, the node has crashed in between.
            let handover = replica.partition.take_handover().filter(|_| !number.is_multiple_of(3));
            Replica::start(files, replica.partition.clock(), number, handover)
        });
        self.log.push(bytes);
        Some(Self { log: Vec::new(), start, replicas, retired: Vec::new() })
    }

    pub fn tick(&mut self, number: u64) -> Option<Self> {
        drop(self.serving().tick());
        self.commit(number)
    }

    pub fn last_index(&self) -> u64 {
        self.start + self.log.len() as u64
    }

    /// Applies all but so many records.
    pub fn catch_up(&self, at: usize, behind: u64) {
        let replica = &self.replicas[at];
        for index in
            replica.partition.applied_index() + 1..=self.last_index().saturating_sub(behind)
        {
            replica.apply(index, &self.log[(index - self.start - 1) as usize]);
            drop(replica.partition.take_handover());
        }
    }

    /// Starts one replica anew on the last checkpoint of another, as in a move, or on its own, as after a crash.
    pub fn restart(&mut self, at: usize, from: usize, number: u64) {
        let new =
            Replica::start(self.replicas[from].files.copy(), self.serving().clock(), number, None);
        self.retired.push(std::mem::replace(&mut self.replicas[at], new).files);
        self.catch_up(0, 0);
    }

    pub fn hand_over(&mut self) {
        self.serving().finish_jobs().unwrap();
        self.replicas.swap(0, 1);
        self.catch_up(0, 0);
    }

    pub fn check_replicas_agree(&self) {
        self.catch_up(1, 0);
        let [first, second] = self.replicas.each_ref().map(|replica| {
            replica.partition.finish_jobs().unwrap();
            let engine = replica.partition.engine();
            (
                engine.digest(&Audit { from: None, bytes: u64::MAX }).unwrap().hash,
                engine.rounds.count(),
                engine.slots(),
            )
        });
        assert_eq!(first, second, "a replica differs");
    }
}
