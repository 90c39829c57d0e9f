//! Writes that were admitted, and wait for the log.

use std::collections::VecDeque;

use parking_lot::{Condvar, Mutex};
use prost::Message;
use tokio::sync::oneshot;

use super::shutting_down;
use crate::api::internal::Proposal;
use crate::api::{Reason, Result};
use crate::engine::{Answer, Outcome};

/// What a waiting write takes besides its encoded size.
const SUBMISSION_BYTES: u64 = 512;

/// A record stops growing here, so that one sync is never long.
const RECORD_BYTES: u64 = 4 << 20;

pub type Verdict = Result<Outcome<Answer>>;

pub struct Submission {
    pub proposal: Proposal,
    pub reply: oneshot::Sender<Verdict>,
}

/// What goes into one record.
#[derive(Default)]
pub struct Load {
    pub submissions: Vec<Submission>,
    /// Callers that only wait for the log's time to move on.
    pub ticks: Vec<oneshot::Sender<Result<()>>>,
}

pub struct Queue {
    state: Mutex<State>,
    has_work: Condvar,
    bytes_max: u64,
}

#[derive(Default)]
struct State {
    submissions: VecDeque<(Submission, u64)>,
    bytes: u64,
    ticks: Vec<oneshot::Sender<Result<()>>>,
    is_closed: bool,
}

impl Queue {
    pub fn new(bytes_max: u64) -> Self {
        Self { state: Mutex::default(), has_work: Condvar::new(), bytes_max }
    }

    pub fn admit(&self, proposal: Proposal) -> Result<oneshot::Receiver<Verdict>> {
        let bytes = SUBMISSION_BYTES + proposal.encoded_len() as u64;
        let (reply, verdict) = oneshot::channel();
        self.push(|state| {
            if state.bytes >= self.bytes_max {
                let limit = bytesize::ByteSize(self.bytes_max);
                let message = format!("{limit} of writes are waiting for the disk; try again soon");
                return Err(Reason::Overloaded.error(message));
            }
            state.bytes += bytes;
            state.submissions.push_back((Submission { proposal, reply }, bytes));
            Ok(verdict)
        })
    }

    /// These are never refused for their size, since each subscription has at most one waiting.
    pub fn push_deliveries(&self, deliveries: Vec<Submission>) {
        if deliveries.is_empty() {
            return;
        }
        let mut deliveries = deliveries.into_iter();
        let pushed = self.push(|state| {
            state.submissions.extend(deliveries.by_ref().map(|delivery| (delivery, 0)));
            Ok(())
        });
        if let Err(error) = pushed {
            deliveries.for_each(|delivery| _ = delivery.reply.send(Err(error.clone())));
        }
    }

    /// Resolves once a record that is stamped after this call has been applied.
    pub async fn tick(&self) -> Result<()> {
        let (reply, applied) = oneshot::channel();
        self.push(|state| {
            state.ticks.push(reply);
            Ok(())
        })?;
        applied.await.map_err(|_| shutting_down())?
    }

    /// Waits for work, and takes a record's worth. `None` once the queue is closed and empty.
    pub fn take(&self) -> Option<Load> {
        let mut state = self.state.lock();
        while state.submissions.is_empty() && state.ticks.is_empty() {
            if state.is_closed {
                return None;
            }
            self.has_work.wait(&mut state);
        }
        let mut load = Load { ticks: std::mem::take(&mut state.ticks), ..Load::default() };
        let bytes_before = state.bytes;
        while bytes_before - state.bytes < RECORD_BYTES
            && let Some((submission, bytes)) = state.submissions.pop_front()
        {
            state.bytes -= bytes;
            // A write whose caller has gone is shed. A delivery is kept, as offers count on it.
            if bytes == 0 || !submission.reply.is_closed() {
                load.submissions.push(submission);
            }
        }
        Some(load)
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
        for (submission, _) in abandoned.submissions {
            _ = submission.reply.send(Err(shutting_down()));
        }
    }

    fn push<T>(&self, add: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        let added = if state.is_closed { Err(shutting_down()) } else { add(&mut state) };
        drop(state);
        self.has_work.notify_one();
        added
    }
}
