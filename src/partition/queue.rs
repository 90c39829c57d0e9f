//! Writes that were admitted, and wait to go into a record.
//!
//! Small writes go first, so that they do not wait for many records of large ones. That is safe
//! because writes that are here together have been promised no order.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use prost::Message;
use tokio::sync::oneshot;

use crate::api::{Error, Reason, Result};
use crate::engine::{MayBlock, WriteResult};
use crate::format::proposal::Action;
use crate::format::{Audit, Proposal, SharedSettings, Split};

/// What a waiting write takes besides its encoded size.
const SUBMISSION_BYTES: u64 = 512;

/// A record stops growing here, so that one sync is never long.
pub const RECORD_BYTES: u64 = 4 << 20;

pub const LARGE_WRITE_BYTES: u64 = 16 << 10;

pub struct Submission {
    pub proposal: Proposal,
    pub reply: oneshot::Sender<WriteResult>,
}

impl Submission {
    pub fn bytes(&self) -> u64 {
        SUBMISSION_BYTES + self.proposal.encoded_len() as u64
    }

    fn is_delivery(&self) -> bool {
        matches!(self.proposal.action, Some(Action::Delivery(_)))
    }
}

/// What goes into one record.
#[derive(Default)]
pub struct Batch {
    pub submissions: Vec<Submission>,
    /// Callers that only wait for the record to be applied.
    pub ticks: Vec<oneshot::Sender<Result<()>>>,
    pub control: Control,
}

/// What the next record is to do besides its proposals.
#[derive(Default)]
pub struct Control {
    pub settings: Option<SharedSettings>,
    pub audit: Option<Audit>,
    pub notes_outage: bool,
    pub rewind_to_ms: Option<u64>,
    pub split: Option<Split>,
}

pub struct Queue {
    state: Mutex<State>,
    has_work: Condvar,
    bytes_max: u64,
}

#[derive(Default)]
struct State {
    /// Each with its size.
    small: VecDeque<(Submission, u64)>,
    large: VecDeque<(Submission, u64)>,
    /// Of those that are not deliveries, which were counted with their subscriptions.
    bytes: u64,
    ticks: Vec<oneshot::Sender<Result<()>>>,
    control: Control,
    /// Since when the next record has been kept from being taken.
    plugged: Option<Instant>,
    has_given_turn: bool,
    is_closed: bool,
}

/// No other record is built until this is dropped, which keeps records in order.
pub struct Turn<'a>(&'a Queue);

impl Turn<'_> {
    /// A record's worth of work. `None` if that has been abandoned.
    pub fn take(&self) -> Option<Batch> {
        let mut state = Some(self.0.state.lock()).filter(|state| !state.is_empty())?;
        let submissions = state.dequeue();
        let ticks = std::mem::take(&mut state.ticks);
        let control = std::mem::take(&mut state.control);
        Some(Batch { submissions, ticks, control })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.update(|state| state.has_given_turn = false);
    }
}

impl State {
    fn is_empty(&self) -> bool {
        self.small.is_empty() && self.large.is_empty() && self.ticks.is_empty()
    }

    /// Whether a thread that waits for a turn would get one.
    fn is_ready(&self) -> bool {
        !self.is_empty() && !self.has_given_turn && (self.plugged.is_none() || self.is_closed)
    }

    fn enqueue(&mut self, submission: Submission, bytes: u64) {
        self.bytes += if submission.is_delivery() { 0 } else { bytes };
        let lane = if bytes < LARGE_WRITE_BYTES { &mut self.small } else { &mut self.large };
        lane.push_back((submission, bytes));
    }

    /// The small writes may fill a record, and one large write still goes with them.
    fn dequeue(&mut self) -> Vec<Submission> {
        let mut submissions = Vec::new();
        let mut record_bytes = 0;
        for lane in [&mut self.small, &mut self.large] {
            while let Some((submission, bytes)) = lane.pop_front() {
                record_bytes += bytes;
                self.bytes -= if submission.is_delivery() { 0 } else { bytes };
                // A write whose caller has gone is shed. A delivery is kept, since applying it is
                // what has the other waiters of its stream looked at again.
                if submission.is_delivery() || !submission.reply.is_closed() {
                    submissions.push(submission);
                }
                if record_bytes >= RECORD_BYTES {
                    break;
                }
            }
        }
        submissions
    }
}

impl Queue {
    pub fn new(bytes_max: u64) -> Self {
        Self { state: Mutex::default(), has_work: Condvar::new(), bytes_max }
    }

    pub fn push(&self, proposal: Proposal) -> Result<oneshot::Receiver<WriteResult>> {
        let (reply, result) = oneshot::channel();
        let submission = Submission { proposal, reply };
        let bytes = submission.bytes();
        self.change(|state| {
            if state.bytes >= self.bytes_max {
                let limit = bytesize::ByteSize(self.bytes_max);
                let message = format!("{limit} of writes are waiting for the disk; try again soon");
                return Err(Reason::Overloaded.error(message));
            }
            state.enqueue(submission, bytes);
            Ok(result)
        })
    }

    /// These are never refused for their size, since each subscription has at most one waiting.
    pub fn push_deliveries(&self, deliveries: Vec<Submission>) {
        if deliveries.is_empty() {
            return;
        }
        let mut deliveries = deliveries.into_iter();
        let pushed = self.change(|state| {
            for delivery in deliveries.by_ref() {
                let bytes = delivery.bytes();
                state.enqueue(delivery, bytes);
            }
            Ok(())
        });
        if let Err(error) = pushed {
            deliveries.for_each(|delivery| _ = delivery.reply.send(Err(error.clone())));
        }
    }

    /// Has a record made even if no write waits. The receiver hears when that has been applied.
    pub fn push_tick(&self) -> Result<oneshot::Receiver<Result<()>>> {
        let (reply, applied) = oneshot::channel();
        self.change(|state| {
            state.ticks.push(reply);
            Ok(applied)
        })
    }

    pub fn bytes(&self) -> u64 {
        self.state.lock().bytes
    }

    /// Keeps a record that has no write yet from being taken, and returns whether this call did. A plug
    /// that has lasted for `patience` is pulled.
    pub fn plug(&self, patience: Duration) -> bool {
        let mut state = self.state.lock();
        match state.plugged {
            None if state.is_empty() && !patience.is_zero() => {
                state.plugged = Some(Instant::now());
                return true;
            }
            Some(since) if since.elapsed() > patience => {
                drop(state);
                self.unplug();
            }
            _ => {}
        }
        false
    }

    pub fn unplug(&self) {
        self.update(|state| state.plugged = None);
    }

    /// This causes no record by itself.
    pub fn set_control(&self, set: impl FnOnce(&mut Control)) {
        set(&mut self.state.lock().control);
    }

    /// The right to make the next record. `None` if there is no work, and the queue is closed or the
    /// caller may not wait.
    pub fn take_turn(&self, may_block: MayBlock) -> Option<Turn<'_>> {
        let mut state = self.state.lock();
        while !state.is_ready() {
            if state.is_closed && state.is_empty() || may_block == MayBlock::No {
                return None;
            }
            self.has_work.wait(&mut state);
        }
        state.has_given_turn = true;
        Some(Turn(self))
    }

    /// Refuses further writes. Those already admitted are still taken.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.has_work.notify_all();
    }

    /// Closes the queue, and refuses the writes in it too.
    pub fn abandon(&self) {
        let closed = State { is_closed: true, ..State::default() };
        let abandoned = std::mem::replace(&mut *self.state.lock(), closed);
        self.has_work.notify_all();
        for (submission, _) in abandoned.small.into_iter().chain(abandoned.large) {
            _ = submission.reply.send(Err(Error::shutting_down()));
        }
    }

    fn change<T>(&self, add: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.update(|state| if state.is_closed { Err(Error::shutting_down()) } else { add(state) })
    }

    /// Wakes a thread only if it would have something to do.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let was_ready = state.is_ready();
        let changed = change(&mut state);
        let is_closed = state.is_closed;
        let has_become_ready = !was_ready && state.is_ready();
        drop(state);
        if is_closed {
            self.has_work.notify_all();
        } else if has_become_ready {
            self.has_work.notify_one();
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_writes_pass_large_ones_and_neither_kind_starves() {
        let queue = Queue::new(u64::MAX);
        let push = |bytes: usize| {
            queue.push(Proposal { request_id: "x".repeat(bytes), ..Proposal::default() }).unwrap()
        };
        let take = || {
            let submissions = queue.take_turn(MayBlock::No).unwrap().take().unwrap().submissions;
            Vec::from_iter(submissions.iter().map(|it| it.proposal.request_id.len()))
        };
        let _waiting = [5 << 20, 6 << 20, 7 << 20, 1].map(push);
        assert_eq!(take(), [1, 5 << 20]);

        let _more = [8000; 1000].map(push);
        assert_eq!(take().last(), Some(&(6 << 20)));
    }
}
