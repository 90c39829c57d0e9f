//! Group commit.
//!
//! Whatever arrived during the last sync becomes the next record. Two threads take turns, and each
//! carries its record through the log and then the engine. One's sync so overlaps the other's
//! apply, and no record is handed between threads. A thread locks the engine before it gives up
//! its turn, which keeps records in order.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::queue::{Load, Verdict};
use super::{Fsync, Node, no_quorum};
use crate::api::internal::Envelope;
use crate::api::{Error, Result};
use crate::engine::{Applied, ENVELOPE_VERSION};
use crate::storage::log::{Log, Position};

pub const THREADS: usize = 2;

/// Who waits for a record.
#[derive(Default)]
pub struct Waiters {
    /// One for each proposal.
    replies: Vec<oneshot::Sender<Verdict>>,
    ticks: Vec<oneshot::Sender<Result<()>>>,
}

impl Waiters {
    pub fn refuse(self, error: &Error) {
        self.replies.into_iter().for_each(|reply| _ = reply.send(Err(error.clone())));
        // A tick changes nothing, so its outcome is never in doubt.
        self.ticks.into_iter().for_each(|tick| _ = tick.send(Err(no_quorum())));
    }
}

/// The locks, in the order in which they are taken.
pub struct Pipeline {
    turn: Mutex<()>,
    log: Fuse<Log>,
    /// The last record applied. Whoever holds this sees the engine between records.
    applied: Fuse<Position>,
    applied_index: AtomicU64,
}

/// A lock whose contents are gone for good once work on them has failed or panicked.
struct Fuse<T>(Mutex<Option<T>>);

struct FuseGuard<'a, T>(MutexGuard<'a, Option<T>>);

impl<T> Fuse<T> {
    fn new(contents: T) -> Self {
        Self(Mutex::new(Some(contents)))
    }

    fn lock(&self) -> FuseGuard<'_, T> {
        FuseGuard(self.0.lock())
    }
}

impl<T> FuseGuard<'_, T> {
    /// An error blows the fuse only after it has been reported, so that it is the one on record.
    fn run<U>(mut self, node: &Node, work: impl FnOnce(&mut T) -> io::Result<U>) -> io::Result<U> {
        let mut contents = self.0.take().ok_or_else(|| io::Error::other("a thread panicked"))?;
        let result = work(&mut contents).inspect_err(|error| node.fail(error))?;
        *self.0 = Some(contents);
        Ok(result)
    }
}

impl Pipeline {
    pub fn new(log: Log, applied: Position) -> Self {
        Self {
            turn: Mutex::default(),
            applied: Fuse::new(applied),
            applied_index: applied.index.into(),
            log: Fuse::new(log),
        }
    }

    pub fn note_applied(&self, position: Position) {
        self.applied_index.store(position.index, Ordering::Relaxed);
    }
}

impl Node {
    pub fn applied_index(&self) -> u64 {
        self.pipeline.applied_index.load(Ordering::Relaxed)
    }

    pub(super) fn commit_records(&self) -> io::Result<()> {
        loop {
            let turn = self.pipeline.turn.lock();
            self.schedule.wait_for_room();
            let Some((mut envelope, waiters)) = self.next_envelope() else { return Ok(()) };
            envelope.time_ms = self.now_ms();
            let (position, bytes) = self.write(&envelope)?;
            let engine = self.pipeline.applied.lock();
            drop(turn);
            let applied = engine.run(self, |last| self.apply(&envelope, bytes, position, last))?;
            self.answer(applied, waiters);
        }
    }

    /// For a node that has no commit loop, and is not yet part of a cluster.
    pub fn commit_alone(&self, envelope: &Envelope) -> io::Result<()> {
        let (position, bytes) = self.write(envelope)?;
        self.apply_and_answer(envelope, bytes, position, Waiters::default())
    }

    /// Waits for writes, and makes a record of them that has no time yet.
    pub(super) fn next_envelope(&self) -> Option<(Envelope, Waiters)> {
        let Load { mut submissions, ticks } = self.queue.take()?;
        self.subscriptions.offers.add_riders(&mut submissions);
        let (proposals, replies) =
            submissions.into_iter().map(|it| (it.proposal, it.reply)).unzip();
        let envelope = Envelope {
            version: ENVELOPE_VERSION,
            proposals,
            request_window_ms: self.settings.request_window.as_millis() as u64,
            request_window_bytes: self.settings.request_window_bytes,
            ..Envelope::default()
        };
        Some((envelope, Waiters { replies, ticks }))
    }

    pub(super) fn apply_and_answer(
        &self,
        envelope: &Envelope,
        bytes: usize,
        position: Position,
        waiters: Waiters,
    ) -> io::Result<()> {
        let applied = self
            .pipeline
            .applied
            .lock()
            .run(self, |last| self.apply(envelope, bytes, position, last))?;
        self.answer(applied, waiters);
        Ok(())
    }

    fn answer(&self, applied: Applied, Waiters { replies, ticks }: Waiters) {
        // Subscribers come first, so that a reply implies that those it woke are being served.
        self.wake_subscribers(applied.streams);
        self.alarm.set(self.engine.next_deadline_ms());
        for (reply, verdict) in replies.into_iter().zip(applied.outcomes) {
            _ = reply.send(verdict);
        }
        ticks.into_iter().for_each(|tick| _ = tick.send(Ok(())));
    }

    pub(super) fn sync_every(&self, interval: Duration) -> io::Result<()> {
        while self.schedule.stays_open_for(interval) {
            self.sync_log()?;
        }
        Ok(())
    }

    /// Makes every record so far durable, without holding up later ones.
    pub(super) fn sync_log(&self) -> io::Result<()> {
        let Some(sync) = self.with_log(|log| Ok(log.start_sync()))? else {
            return Ok(());
        };
        let synced = self.meters.time_sync(|| sync.run());
        self.with_log(|log| synced.map(|synced| log.finish_sync(synced)))
    }

    pub fn with_log<T>(&self, work: impl FnOnce(&mut Log) -> io::Result<T>) -> io::Result<T> {
        self.pipeline.log.lock().run(self, work)
    }

    /// Runs `work` with the last record applied, while no other is.
    pub(super) fn between_records<T>(
        &self,
        work: impl FnOnce(&mut Position) -> T,
    ) -> io::Result<T> {
        self.pipeline.applied.lock().run(self, |last| Ok(work(last)))
    }

    fn write(&self, envelope: &Envelope) -> io::Result<(Position, usize)> {
        self.with_log(|log| {
            let written = log.append(log.last().term, envelope)?;
            if self.settings.fsync == Fsync::Always {
                self.meters.time_sync(|| log.sync())?;
            }
            self.meters.logged_bytes.inc_by(written.1 as u64);
            Ok(written)
        })
    }

    fn apply(
        &self,
        envelope: &Envelope,
        bytes: usize,
        position: Position,
        last: &mut Position,
    ) -> io::Result<Applied> {
        let started = Instant::now();
        let applied = self.engine.apply(envelope, bytes)?;
        *last = position;
        self.pipeline.note_applied(position);
        self.schedule.count(bytes + applied.moved_bytes as usize, started.elapsed());
        Ok(applied)
    }
}
