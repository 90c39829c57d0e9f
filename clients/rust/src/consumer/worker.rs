//! The loop that owns a consumer's state. It never waits on one thing: handlers and calls are tasks.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::Transaction;
use super::call::{Answer, Call};
use super::commit::Refusal;
use super::handlers::{Attempt, Handlers, Outcome};
use super::held::Held;
use super::member::Member;
use super::reading::{Frames, Reading};
use super::stalls::Stalls;
use crate::log::log;
use crate::proto::{Entry, ReadGroupResponse};
use crate::{Error, Result};

/// Before a call that has used up its retries is made again, since the retry budget may be zero.
const PAUSE_AFTER_OUTAGE: Duration = Duration::from_millis(250);

pub(super) struct Worker {
    member: Arc<Member>,
    max_in_flight: usize,
    held: Held,
    handlers: Handlers,
    calls: JoinSet<Answer>,
    /// How many of the calls are commits. Each keeps its handler's slot.
    commits: usize,
    stalls: Stalls,
    /// The next ack. One is in flight at a time, and what finishes meanwhile gathers here.
    finished: Vec<String>,
    is_acking: bool,
    is_extending: bool,
    /// A third of the time after which another consumer may get an entry.
    extend_interval: Option<Duration>,
    extend_at: Option<Instant>,
    is_stopping: bool,
    first_error: Option<Error>,
}

impl Worker {
    pub fn new(member: Arc<Member>, handlers: Handlers, max_in_flight: usize) -> Self {
        Self {
            member,
            max_in_flight,
            held: Held::default(),
            handlers,
            calls: JoinSet::new(),
            commits: 0,
            stalls: Stalls::default(),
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
        reading: Reading,
        mut shutdown: Pin<&mut impl Future>,
        mut handler: impl FnMut(Entry) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let mut frames = reading.start();
        while !self.is_stopping {
            if self.handlers.are_all_hung() {
                drop(frames);
                tokio::select! {
                    biased;
                    _ = &mut shutdown => self.is_stopping = true,
                    () = self.pause() => {}
                }
                frames = reading.resume();
                continue;
            }
            self.start_handlers(&mut handler);
            tokio::select! {
                biased;
                _ = &mut shutdown => self.is_stopping = true,
                () = self.step_or_receive(&mut frames) => {}
            }
        }
        drop(frames);
        self.drain().await;
        match self.first_error {
            Some(error) => Err(error),
            None => self.member.leave().await,
        }
    }

    /// Leaves all work to other consumers until a hung handler returns.
    async fn pause(&mut self) {
        let member = self.member.clone();
        log!(WARN, "{member}: every handler is hung, so it takes no entries until one returns");
        self.drain().await;
        self.call(Call::Sweep, Duration::ZERO);
        self.drain().await;
        while !self.is_stopping && self.handlers.are_all_hung() {
            self.step().await;
        }
        if !self.is_stopping {
            log!(INFO, "{member}: a hung handler returned, so it takes entries again");
        }
    }

    /// Gives back what has not started, and settles the rest. It does not wait for aborted handlers.
    async fn drain(&mut self) {
        loop {
            let unstarted = self.held.take_queued();
            self.give_back(unstarted);
            if !self.handlers.is_any_running() && self.calls.is_empty() && self.finished.is_empty()
            {
                return;
            }
            self.step().await;
        }
    }

    async fn step_or_receive(&mut self, frames: &mut Frames) {
        // The server keeps within this bound, except while it takes entries away.
        let has_room = self.held.queued() <= self.max_in_flight;
        tokio::select! {
            biased;
            () = self.step() => {}
            Some(frame) = frames.next(), if has_room => match frame {
                Ok(frame) => self.receive(frame),
                Err(error) => self.fail(error),
            },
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
            () = reach(self.handlers.check_at) => self.abort_overdue(),
            ended = self.handlers.next() => if let Some((attempt, outcome)) = ended {
                self.settle(attempt, outcome);
            },
            () = reach(self.held.stale_at()) => self.give_back_stale(),
        }
    }

    fn receive(&mut self, frame: ReadGroupResponse) {
        for batch in frame.batches {
            if !batch.trimmed_through.is_empty() {
                let (member, id) = (&self.member, &batch.trimmed_through);
                log!(WARN, "{member}: retention or a trim removed unread entries, up to {id}");
            }
            let deadline = batch.ack_deadline.and_then(|it| Duration::try_from(it).ok());
            let limit = deadline.into_iter().chain(self.member.claim_idle()).min();
            self.extend_interval = limit.map(|limit| limit / 3);
            self.schedule_extension();
            let now = Instant::now();
            batch.entries.into_iter().for_each(|entry| self.held.receive(entry, now));
        }
    }

    fn start_handlers<F>(&mut self, handler: &mut impl FnMut(Entry) -> F)
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        while self.handlers.free_slots() > self.commits
            && let Some(entry) = self.held.start_next()
        {
            let attempt = Attempt { id: entry.id.clone(), deliveries: entry.deliveries };
            if entry.deleted {
                self.settle(attempt, Ok(Transaction::new()));
            } else {
                self.handlers.start(attempt, handler(entry));
            }
        }
    }

    fn abort_overdue(&mut self) {
        for attempt in self.handlers.abort_overdue() {
            let reason = format!("the handler ran for over {:?}", self.handlers.max_time);
            self.settle(attempt, Err(reason.into()));
        }
    }

    fn settle(&mut self, attempt: Attempt, outcome: Outcome) {
        match outcome {
            Ok(transaction) if transaction.is_empty() => {
                self.held.acking(attempt.id.clone());
                self.finished.push(attempt.id);
            }
            Ok(transaction) => {
                let request = self.member.commit_request(&attempt.id, transaction);
                self.held.committing(attempt.id.clone());
                self.commits += 1;
                self.call(Call::Commit(attempt, request), Duration::ZERO);
            }
            Err(failure) => {
                self.member.log_failure(&attempt, &failure);
                self.held.nacking(attempt.id.clone());
                self.call(Call::Nack(attempt, failure), Duration::ZERO);
            }
        }
    }

    fn settle_refused(&mut self, attempt: Attempt, error: &Error) {
        let id = attempt.id.clone();
        match Refusal::of(error) {
            Refusal::Failed => {
                self.settle(attempt, Err(format!("the transaction failed: {error}").into()));
            }
            Refusal::Postponed => {
                self.stalls.log_postponed(&self.member, &id, error);
                self.held.nacking(id.clone());
                self.call(Call::Postpone(id), Duration::ZERO);
            }
            Refusal::NotHeld => {
                let member = &self.member;
                log!(WARN, "{member}: entry {id} is no longer held, so its transaction is dropped");
                // It is gone as if a nack had been answered, and may likewise have come again.
                self.held.nacking(id.clone());
                self.finish_nack(vec![id]);
            }
        }
    }

    fn give_back_stale(&mut self) {
        let ids = self.held.take_stale(Instant::now());
        self.stalls.log_give_back(&self.member, ids.len());
        self.give_back(ids);
    }

    fn give_back(&mut self, ids: Vec<String>) {
        if !ids.is_empty() {
            self.call(Call::GiveBack(ids), Duration::ZERO);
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
        self.calls.spawn(async move { call.make(&member, pause).await });
    }

    fn finish_call(&mut self, (call, result): Answer) {
        let mut refusal = None;
        let lost = match result {
            Ok(lost) => lost,
            Err(_) if call.is_optional() => Vec::new(),
            Err(error) if matches!(call, Call::Commit(..)) && !error.is_outage() => {
                refusal = Some(error);
                Vec::new()
            }
            // A running consumer outlasts any outage, as its stream does.
            Err(error) if !self.is_stopping && error.is_outage() => {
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
                self.held.acked(&ids);
            }
            Call::Nack(attempt, _) => self.finish_nack(vec![attempt.id]),
            Call::Commit(attempt, _) => {
                self.commits -= 1;
                match refusal {
                    Some(error) => self.settle_refused(attempt, &error),
                    None => self.held.acked(&[attempt.id]),
                }
            }
            Call::Postpone(id) => self.finish_nack(vec![id]),
            Call::GiveBack(ids) => self.finish_nack(ids),
            Call::Extend { as_of, .. } => {
                self.is_extending = false;
                self.held.lose(&lost, as_of);
            }
            Call::Confirm { ids, as_of } => {
                self.held.confirm(&ids, &lost, as_of);
                // They may have joined the queue after the timer found nothing to extend.
                self.schedule_extension();
            }
            Call::Sweep => {}
        }
    }

    fn finish_nack(&mut self, ids: Vec<String>) {
        let ids = self.held.nacked(ids);
        if !ids.is_empty() {
            self.call(Call::Confirm { ids, as_of: self.held.arrivals() }, Duration::ZERO);
        }
    }

    fn fail(&mut self, error: Error) {
        self.is_stopping = true;
        self.first_error.get_or_insert(error);
    }
}

async fn reach(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
