//! `BatchService/Pipeline`: many independent commands in one call.
//!
//! **Layout.** One task starts the commands of each frame, polls all that are running, and gathers their
//! results. The call's own task only sends those. HTTP/2 stops polling it when the client has no room, and
//! a command that stopped there could hold what other callers need.
//!
//! **Invariants.** No command starts while `RUNNING_MAX` run, or a frame's worth of results is unsent.
//! Commands and results count against the same budgets as calls of their own.
//!
//! **Costs.** A frame in each direction is one wake-up, whatever it holds.

mod command;
mod results;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::{self, FuturesUnordered, StreamExt, TryStreamExt};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tonic::body::Body;

use self::command::{BLOCKED_MAX, Frame, Runner};
use self::results::{Progress, Results};
use super::backlog::Backlog;
use super::frames::stream_encoded;
use super::incoming::Messages;
use crate::api::{Error, Reason, Result};
use crate::node::{Caller, Charge, STALL_TIME};
use crate::seldom::seldom;

/// Commands that wait for entries can so never stop the others.
const RUNNING_MAX: usize = 2 * BLOCKED_MAX;

/// A long run of commands lets other tasks have its thread this often.
const TURN: Duration = Duration::from_millis(1);

pub fn open(caller: Caller, messages: Messages, backlog: Arc<Backlog>) -> Result<Body> {
    let slot = caller.node().subscription_slot()?;
    let (sender, frames) = mpsc::channel(1);
    let progress = Arc::new(Progress::default());
    let shared = progress.clone();
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let _slot = slot;
        let runner = Runner { caller, backlog, blocked: Semaphore::new(BLOCKED_MAX) };
        serve(&runner, messages, &shared, sender).await
    }));
    let frames =
        stream::try_unfold((frames, task), async |(mut frames, task)| match frames.recv().await {
            Some((frame, _)) => Ok(Some((frame, (frames, task)))),
            None => task.await.map_err(|error| Status::internal(error.to_string()))?.map(|()| None),
        });
    let frames = frames.inspect_ok(move |frame| progress.note_sending(frame));
    Ok(stream_encoded(frames))
}

async fn serve(
    runner: &Runner,
    messages: Messages,
    progress: &Progress,
    sender: mpsc::Sender<(Bytes, Charge)>,
) -> Result<(), Status> {
    let Runner { caller, backlog, .. } = runner;
    let node = caller.node();
    let stalled = seldom(node.replies.eviction(STALL_TIME, || progress.sent_bytes()));
    let revoked = seldom(caller.clone().revocation(|caller| caller.rights().map(drop)));
    tokio::select! {
        biased;
        error = revoked => Err(error.into()),
        ended = exchange(runner, messages, Results::new(backlog, progress), sender) => ended,
        () = stalled => {
            Err(Reason::Overloaded.error("results were left unread while others waited").into())
        }
    }
}

/// Once it has stopped reading, for any cause, it still sends the result of every command that started.
async fn exchange(
    runner: &Runner,
    messages: Messages,
    mut results: Results<'_>,
    sender: mpsc::Sender<(Bytes, Charge)>,
) -> Result<(), Status> {
    let mut messages = pin!(stream::try_unfold(messages, async |mut messages| {
        Ok::<_, Status>(messages.next().await?.map(|message| (message, messages)))
    }));
    let mut draining = pin!(seldom(runner.caller.node().draining()));
    let mut frame: Option<Frame> = None;
    let mut running = FuturesUnordered::new();
    let mut end = None;
    let mut turn_began = Instant::now();
    loop {
        // Most reads end as they start, so this keeps count of their results.
        while let Some(Some(result)) = running.next().now_or_never() {
            results.push(&result);
        }
        if running.len() < RUNNING_MAX
            && results.has_room()
            && let Some(commands) = &mut frame
        {
            match commands.next() {
                Some(Ok(encoded)) => running.push(runner.run(encoded, commands.arrived)),
                Some(Err(error)) => {
                    frame = None;
                    end = Some(Err(error.into()));
                }
                None => frame = None,
            }
            if turn_began.elapsed() > TURN {
                sender.try_reserve().into_iter().for_each(|permit| results.send(permit));
                tokio::task::yield_now().await;
                turn_began = Instant::now();
            }
            continue;
        }
        if let Some(end) = end.take_if(|_| running.is_empty() && results.is_empty()) {
            return end;
        }
        tokio::select! {
            biased;
            Some(result) = running.next() => results.push(&result),
            Ok(permit) = sender.reserve(), if !results.is_empty() => results.send(permit),
            () = &mut draining, if end.is_none() => {
                frame = None;
                end = Some(Err(Error::shutting_down().into()));
            }
            message = messages.next(), if end.is_none() && frame.is_none() => match message {
                Some(Ok((bytes, charge))) => frame = Some(Frame::new(bytes, charge)),
                Some(Err(status)) => end = Some(Err(status)),
                None => end = Some(Ok(())),
            },
            // The call has gone.
            else => return Ok(()),
        }
        turn_began = Instant::now();
    }
}
