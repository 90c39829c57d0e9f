//! A real partition, with the test in place of its threads.

use std::num::NonZeroUsize;

use fourfold::api::{FetchGroupRequest, Reason};
use fourfold::engine::Effort;
use fourfold::engine::{Handler, MayBlock, WriteResult};
use fourfold::format::{Delivery, Proposal, Record, SharedSettings, Version};
use fourfold::partition::{
    Clock, Options, Outgoing, Partition, PendingCheckpoint, Submitter, Waiter,
};
use fourfold::storage::log::Position;
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::files::Files;
use super::log::{Log, responses};

pub struct Replica<F> {
    pub partition: Partition,
    pub files: F,
    /// Those from before an install. A reply that is yet to be built may need their blocks.
    replaced: Vec<F>,
    id: u64,
    incarnation: u64,
    submitter: Submitter,
    in_flight: Option<(Record, oneshot::Receiver<()>)>,
    checkpoint: Option<PendingCheckpoint>,
    /// With the `reply_bytes` of each one's proposal.
    callers: Vec<(u64, oneshot::Receiver<WriteResult>)>,
}

impl<F: Files> Replica<F> {
    /// Its shards and its flags differ from the other replicas', and from those of its last start.
    pub fn start(
        id: u64,
        incarnation: u64,
        mut files: F,
        clock: Clock,
        short_write: Effort,
    ) -> Self {
        let options = Options {
            shards: NonZeroUsize::new([2, 7, 64][((id + incarnation) % 3) as usize]).unwrap(),
            short_write,
            queue_bytes: u64::MAX >> 1,
            checkpoint_bytes: u64::MAX >> 8,
            settings: SharedSettings { request_window_ms: 900 * (id + 1) },
            request_window_bytes: 9000 * (id + 1),
        };
        Self {
            partition: Partition::open(options, clock, &mut files, None).unwrap(),
            files,
            replaced: Vec::new(),
            id,
            incarnation,
            submitter: Submitter::new(id, incarnation),
            in_flight: None,
            checkpoint: None,
            callers: Vec::new(),
        }
    }

    /// All is lost but the last checkpoint that was saved.
    pub fn crash(&mut self) {
        let clock = self.partition.clock().clone();
        let short_write = self.partition.options().short_write;
        *self = Self::start(self.id, self.incarnation + 1, self.files.copy(), clock, short_write);
        self.partition.note_outage();
    }

    pub fn submit(&mut self, proposal: Proposal) {
        let reply_bytes = proposal.reply_bytes;
        match self.partition.submit(proposal) {
            Ok(result) => self.callers.push((reply_bytes, result)),
            Err(error) => assert_eq!(
                (error.reason, self.partition.version()),
                (Reason::UpgradePending, Version::FIRST)
            ),
        }
    }

    /// Has a consumer wait for entries, if its group exists.
    pub fn add_waiter(&mut self, fetch: FetchGroupRequest, proposal: Proposal) {
        let (reply, result) = oneshot::channel();
        let reply_bytes = proposal.reply_bytes;
        let delivery = Delivery {
            min_in_flight: 9,
            max_in_flight: 50,
            node: self.id + 1,
            ..Delivery::unlimited()
        };
        let waiter = Waiter {
            fetch: fetch.clone(),
            delivery,
            proposal,
            is_greedy: false,
            ack_deadlines_ms: Default::default(),
            subscriber: None,
            reply,
        };
        let added = self.partition.engine().inspect(&fetch.keys(), MayBlock::Yes, |context| {
            self.partition.add_waiter(waiter, context)
        });
        if added.unwrap().is_ok() {
            self.callers.push((reply_bytes, result));
        }
    }

    /// The record on its way: the last again, or a new one once that is settled.
    pub fn outgoing(&mut self) -> Option<Record> {
        self.in_flight.take_if(|(_, settled)| settled.try_recv() != Err(TryRecvError::Empty));
        if self.in_flight.is_none() {
            self.partition.serve_due_waiters();
            if self.partition.has_due_timers() {
                drop(self.partition.tick());
            }
            let Outgoing { record, settled, .. } =
                self.submitter.send(self.partition.next_record(MayBlock::No)?);
            self.in_flight = Some((record, settled));
        }
        Some(self.in_flight.as_ref()?.0.clone())
    }

    /// Jobs are left for later.
    pub fn apply_through(&mut self, log: &Log, last: u64) {
        for index in self.partition.applied_index() + 1..=last {
            let bytes = &log.records[index as usize - 1];

            let position = Position { index, term: 1 };
            self.submitter
                .apply(&self.partition, position, Record::read(bytes).unwrap(), bytes.len())
                .unwrap();
            log.check_state(index, &self.partition);
        }
        for digest in self.partition.digests() {
            assert!(
                log.digests[&digest.index] == digest.hash,
                "the digest differs at record {}",
                digest.index
            );
        }
    }

    /// Cuts a checkpoint, or saves the one that was cut some records ago. One in four does not fit.
    pub fn advance_checkpoint(&mut self) {
        match self.checkpoint.take() {
            None => self.checkpoint = Some(self.partition.cut(&mut self.files).unwrap()),
            Some(checkpoint) => {
                let fits = (checkpoint.position().index + self.partition.applied_index()) % 4 != 1;
                if !fits {
                    self.files.fill_disk();
                }
                assert_eq!(self.partition.save(checkpoint, &mut self.files).is_ok(), fits);
            }
        }
    }

    pub fn install(&mut self, mut files: F) {
        self.checkpoint = None;
        self.partition.install(&mut files).unwrap();
        self.submitter.note_snapshot(&self.partition);
        self.replaced.push(std::mem::replace(&mut self.files, files));
    }

    /// Holds the replies that have come to the reference's, and counts them.
    pub fn check_replies(&mut self, log: &Log) -> usize {
        let mut checked = 0;
        self.callers.retain_mut(|(reply_bytes, result)| {
            let reply = match result.try_recv() {
                Err(TryRecvError::Empty) => return true,
                received => responses(received.unwrap()),
            };
            let reason = reply.as_ref().err().map(|error| error.reason);
            match log.replies.get(reply_bytes) {
                // A snapshot had the write, and so took its reply.
                Some(_) if reason == Some(Reason::OutcomeUnknown) => {}
                Some(expected) => {
                    assert!(
                        reply == *expected,
                        "the reply differs:\n{reply:.500?}\n{expected:.500?}"
                    );
                    checked += 1;
                }
                // A waiter's group or stream has gone.
                None => assert!(reply.is_err(), "a write that is not in the log was acknowledged"),
            }
            false
        });
        checked
    }
}
