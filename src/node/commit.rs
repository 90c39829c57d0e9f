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

use super::queue::Load;
use super::{Fsync, Node};
use crate::api::internal::Envelope;
use crate::engine::{Applied, ENVELOPE_VERSION};
use crate::storage::log::{Log, Position};

pub const THREADS: usize = 2;

/// The term of every record on a single node.
const TERM: u64 = 0;

/// The locks, in the order in which they are taken.
pub struct Pipeline {
    /// Holds the time of the last record.
    turn: Mutex<u64>,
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
    pub fn new(log: Log, time_ms: u64) -> Self {
        Self {
            turn: Mutex::new(time_ms),
            applied: Fuse::new(log.last()),
            applied_index: log.last().index.into(),
            log: Fuse::new(log),
        }
    }

    pub fn applied_index(&self) -> u64 {
        self.applied_index.load(Ordering::Relaxed)
    }
}

impl Node {
    pub(super) fn commit_records(&self) -> io::Result<()> {
        loop {
            let mut turn = self.pipeline.turn.lock();
            self.schedule.wait_for_room();
            let Some(Load { mut submissions, ticks }) = self.queue.take() else {
                return Ok(());
            };
            self.subscriptions.offers.add_riders(&mut submissions);
            let (proposals, replies): (_, Vec<_>) =
                submissions.into_iter().map(|it| (it.proposal, it.reply)).unzip();
            *turn = self.settings.clock.now_ms().max(*turn);
            let envelope = Envelope {
                version: ENVELOPE_VERSION,
                time_ms: *turn,
                proposals,
                request_window_ms: self.settings.request_window.as_millis() as u64,
                request_window_bytes: self.settings.request_window_bytes,
            };
            let (position, bytes) = self.write(&envelope)?;

            let engine = self.pipeline.applied.lock();
            drop(turn);
            let applied = engine.run(self, |last| self.apply(&envelope, bytes, position, last))?;

            // Subscribers come first, so that a reply implies that those it woke are being served.
            self.wake_subscribers(applied.streams);
            self.alarm.set(self.engine.next_deadline_ms());
            for (reply, verdict) in replies.into_iter().zip(applied.outcomes) {
                _ = reply.send(verdict);
            }
            ticks.into_iter().for_each(|tick| _ = tick.send(()));
        }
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
        let synced = self.timed(|| sync.run());
        self.with_log(|log| synced.map(|synced| log.finish_sync(synced)))
    }

    pub(super) fn with_log<T>(
        &self,
        work: impl FnOnce(&mut Log) -> io::Result<T>,
    ) -> io::Result<T> {
        self.pipeline.log.lock().run(self, work)
    }

    /// Runs `work` with the last record applied, while no other is.
    pub(super) fn between_records<T>(&self, work: impl FnOnce(Position) -> T) -> io::Result<T> {
        self.pipeline.applied.lock().run(self, |last| Ok(work(*last)))
    }

    fn timed<T>(&self, sync: impl FnOnce() -> T) -> T {
        let (started, synced) = (Instant::now(), sync());
        self.meters.sync_seconds.observe(started.elapsed().as_secs_f64());
        synced
    }

    fn write(&self, envelope: &Envelope) -> io::Result<(Position, usize)> {
        self.with_log(|log| {
            let written = log.append(TERM, envelope)?;
            if self.settings.fsync == Fsync::Always {
                self.timed(|| log.sync())?;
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
        assert_eq!(position.index, last.index + 1, "records are applied in order");
        let started = Instant::now();
        let applied = self.engine.apply(envelope, bytes)?;
        *last = position;
        self.pipeline.applied_index.store(position.index, Ordering::Relaxed);
        self.schedule.count(bytes + applied.moved_bytes as usize, started.elapsed());
        Ok(applied)
    }
}
