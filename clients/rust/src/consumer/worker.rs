//! The loop that owns a consumer's state. It never waits on one thing: handlers and calls are tasks.

use std::collections::HashMap;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::task::{self, JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};
use tonic::Code;

use super::Failure;
use super::held::Held;
use super::member::Member;
use crate::proto::{Entry, ReadGroupResponse};
use crate::{Error, Result};

/// Before a call that has used up its retries is made again, since the retry budget may be zero.
const PAUSE_AFTER_OUTAGE: Duration = Duration::from_millis(250);

type Outcome = Result<(), Failure>;

enum Call {
    Ack(Vec<String>),
    Nack(String, Failure),
    Extend { ids: Vec<String>, as_of: u64 },
    GiveBack(Vec<String>),
}

/// A finished call, with the IDs that it found to be lost.
type Answer = (Call, Result<Vec<String>>);

pub(super) struct Worker {
    member: Arc<Member>,
    concurrency: usize,
    max_in_flight: usize,
    held: Held,
    handlers: JoinSet<Outcome>,
    entry_by_task: HashMap<task::Id, String>,
    calls: JoinSet<Answer>,
    /// The next ack. One is in flight at a time, and what finishes meanwhile gathers here.
    finished: Vec<String>,
    is_acking: bool,
    is_extending: bool,
    /// A third of the group's deadline, if it has one.
    extend_interval: Option<Duration>,
    extend_at: Option<Instant>,
    is_stopping: bool,
    first_error: Option<Error>,
}

impl Worker {
    pub fn new(member: Member, concurrency: usize, max_in_flight: usize) -> Self {
        Self {
            member: Arc::new(member),
            concurrency,
            max_in_flight,
            held: Held::default(),
            handlers: JoinSet::new(),
            entry_by_task: HashMap::new(),
            calls: JoinSet::new(),
            finished: Vec::new(),
            is_acking: false,
            is_extending: false,
            extend_interval: None,
            extend_at: None,
            is_stopping: false,
            first_error: None,
        }
    }

    pub async fn run<F>(
        mut self,
        shutdown: impl Future,
        mut handler: impl FnMut(Entry) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let mut shutdown = pin!(shutdown);
        let mut frames = self.member.read(self.max_in_flight);
        while !self.is_stopping {
            self.start_handlers(&mut handler);
            // The server keeps within this bound, except while it takes entries away.
            let has_room = self.held.queued() <= self.max_in_flight;
            tokio::select! {
                biased;
                _ = &mut shutdown => self.is_stopping = true,
                () = self.step() => {}
                Some(frame) = frames.next(), if has_room => match frame {
                    Ok(frame) => self.receive(frame),
                    Err(error) => self.fail(error),
                },
            }
        }
        drop(frames);
        self.drain().await
    }

    async fn drain(mut self) -> Result<()> {
        let unstarted = self.held.take_queued();
        self.call(Call::GiveBack(unstarted), Duration::ZERO);
        while !(self.handlers.is_empty() && self.calls.is_empty() && self.finished.is_empty()) {
            self.step().await;
        }
        match self.first_error {
            Some(error) => Err(error),
            None => self.member.give_back_the_rest().await,
        }
    }

    /// Waits for one handler, call or timer, and deals with it. It is safe to cancel.
    async fn step(&mut self) {
        if !self.is_acking && !self.finished.is_empty() {
            self.is_acking = true;
            let ids = mem::take(&mut self.finished);
            self.call(Call::Ack(ids), Duration::ZERO);
        }
        let extend_at = self.extend_at.filter(|_| !self.is_extending);
        tokio::select! {
            biased;
            () = reach(extend_at) => self.extend(),
            Some(answer) = self.calls.join_next() => self.finish_call(answer.expect("no call panics")),
            Some(joined) = self.handlers.join_next_with_id() => self.finish_handler(joined),
        }
    }

    fn receive(&mut self, frame: ReadGroupResponse) {
        for batch in frame.batches {
            let deadline = batch.ack_deadline.and_then(|it| Duration::try_from(it).ok());
            self.extend_interval = deadline.map(|deadline| deadline / 3);
            self.schedule_extension();
            batch.entries.into_iter().for_each(|entry| self.held.receive(entry));
        }
    }

    fn start_handlers<F>(&mut self, handler: &mut impl FnMut(Entry) -> F)
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        while self.handlers.len() < self.concurrency
            && let Some(entry) = self.held.start_next()
        {
            if entry.deleted {
                self.settle(entry.id, Ok(()));
            } else {
                let id = entry.id.clone();
                self.entry_by_task.insert(self.handlers.spawn(handler(entry)).id(), id);
            }
        }
    }

    fn finish_handler(&mut self, joined: Result<(task::Id, Outcome), JoinError>) {
        let (task, outcome) = joined.unwrap_or_else(|panic| (panic.id(), Err(panic.into())));
        let id = self.entry_by_task.remove(&task).expect("each handler has an entry");
        self.settle(id, outcome);
    }

    fn settle(&mut self, id: String, outcome: Outcome) {
        match outcome {
            Ok(()) => {
                self.held.acking(id.clone());
                self.finished.push(id);
            }
            Err(failure) => {
                self.held.nacking(id.clone());
                self.call(Call::Nack(id, failure), Duration::ZERO);
            }
        }
    }

    fn schedule_extension(&mut self) {
        let due = self.extend_interval.and_then(|interval| Instant::now().checked_add(interval));
        self.extend_at = self.extend_at.into_iter().chain(due).min();
    }

    fn extend(&mut self) {
        self.extend_at = None;
        let ids = self.held.unfinished();
        if !ids.is_empty() && self.extend_interval.is_some() {
            self.is_extending = true;
            self.schedule_extension();
            self.call(Call::Extend { ids, as_of: self.held.arrivals() }, Duration::ZERO);
        }
    }

    fn call(&mut self, call: Call, pause: Duration) {
        let member = self.member.clone();
        self.calls.spawn(async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let none_lost = |()| Vec::new();
            let result = match &call {
                Call::Ack(ids) => member.ack(ids).await.map(none_lost),
                Call::Nack(id, failure) => member.nack(id, failure).await.map(none_lost),
                Call::Extend { ids, .. } => member.extend(ids).await,
                Call::GiveBack(ids) => member.give_back(ids).await.map(none_lost),
            };
            (call, result)
        });
    }

    fn finish_call(&mut self, (call, result): Answer) {
        let lost = match result {
            Ok(lost) => lost,
            // An extension only saves a repeat. If its failure matters, other calls fail too.
            Err(_) if matches!(call, Call::Extend { .. }) => Vec::new(),
            // A running consumer outlasts any outage, as its stream does.
            Err(error) if !self.is_stopping && is_outage(&error) => {
                return self.call(call, PAUSE_AFTER_OUTAGE);
            }
            Err(error) => {
                self.fail(error);
                Vec::new()
            }
        };
        match call {
            Call::Ack(ids) => {
                self.is_acking = false;
                ids.iter().for_each(|id| self.held.release(id));
            }
            Call::Nack(id, _) => {
                self.held.release(&id);
                // A redelivery may have joined the queue after the timer found nothing to extend.
                self.schedule_extension();
            }
            Call::Extend { as_of, .. } => {
                self.is_extending = false;
                self.held.lose(&lost, as_of);
            }
            Call::GiveBack(_) => {}
        }
    }

    fn fail(&mut self, error: Error) {
        self.is_stopping = true;
        self.first_error.get_or_insert(error);
    }
}

fn is_outage(error: &Error) -> bool {
    error.is_transient() || error.code() == Code::DeadlineExceeded
}

async fn reach(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
