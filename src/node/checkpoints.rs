//! When to checkpoint.
//!
//! The log after the last checkpoint decides how long a restart takes, and how many stream entries
//! are in memory. So a checkpoint starts when that log is long, slow to apply or old, and writes
//! wait if checkpoints fall behind.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::Node;
use crate::api::internal::CheckpointRow;
use crate::engine::checkpoint::Store;

/// A few bytes of log can stand for much work, such as a BITOP.
const REPLAY_TIME: Duration = Duration::from_secs(1);

const INTERVAL: Duration = Duration::from_secs(30);

/// The interval while there is disk space to give back.
const TIDYING_INTERVAL: Duration = Duration::from_secs(2);

type Errand = Box<dyn FnOnce(&mut Store) + Send>;

pub struct Schedule {
    state: Mutex<State>,
    changed: Condvar,
    checkpoint_bytes: u64,
}

#[derive(Default)]
struct State {
    saved: Arc<CheckpointRow>,
    /// The log since the last cut: its size, and the time that applying it took.
    uncut_bytes: u64,
    uncut_time: Duration,
    /// The log that the checkpoint in progress covers.
    saving_bytes: u64,
    requests: Vec<Errand>,
    is_closed: bool,
}

impl Schedule {
    pub fn new(saved: Arc<CheckpointRow>, checkpoint_bytes: u64) -> Self {
        let state = Mutex::new(State { saved, ..State::default() });
        Self { state, changed: Condvar::new(), checkpoint_bytes }
    }

    pub fn saved(&self) -> Arc<CheckpointRow> {
        self.state.lock().saved.clone()
    }

    /// Notes a record that was applied.
    pub fn count(&self, bytes: usize, time: Duration) {
        let mut state = self.state.lock();
        state.uncut_bytes += bytes as u64;
        state.uncut_time += time;
        if state.saving_bytes == 0 && self.is_urgent(&state) {
            self.changed.notify_all();
        }
    }

    pub fn wait_for_room(&self) {
        let is_behind = |state: &mut State| {
            state.uncut_bytes + state.saving_bytes >= 2 * self.checkpoint_bytes && !state.is_closed
        };
        self.changed.wait_while(&mut self.state.lock(), is_behind);
    }

    /// Shows `look` a checkpoint that is cut after this call.
    pub fn request<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Store) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (reply, seen) = oneshot::channel();
        let mut state = self.state.lock();
        if !state.is_closed {
            state.requests.push(Box::new(|store| _ = reply.send(look(store))));
        }
        self.changed.notify_all();
        seen
    }

    /// Makes the next checkpoint the last.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }

    /// Sleeps, but returns false as soon as the schedule is closed.
    pub fn stays_open_for(&self, time: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !state.is_closed, time);
        !state.is_closed
    }

    fn is_urgent(&self, state: &State) -> bool {
        state.uncut_bytes >= self.checkpoint_bytes
            || state.uncut_time >= REPLAY_TIME
            || !state.requests.is_empty()
            || state.is_closed
    }

    /// Waits until a checkpoint is due. Returns who asked for it, and whether it is the last.
    fn wait_until_due(&self, store: &Store) -> (Vec<Errand>, bool) {
        let (mut state, since) = (self.state.lock(), Instant::now());
        loop {
            self.changed.wait_while_for(&mut state, |it| !self.is_urgent(it), TIDYING_INTERVAL);
            let is_old = state.uncut_bytes > 0 && since.elapsed() >= INTERVAL;
            if self.is_urgent(&state) || is_old || store.has_waste() {
                return (std::mem::take(&mut state.requests), state.is_closed);
            }
        }
    }

    fn note_cut(&self) {
        let mut state = self.state.lock();
        state.saving_bytes = std::mem::take(&mut state.uncut_bytes);
        state.uncut_time = Duration::ZERO;
    }

    pub fn note_saved(&self, saved: Arc<CheckpointRow>) {
        let mut state = self.state.lock();
        (state.saved, state.saving_bytes) = (saved, 0);
        self.changed.notify_all();
    }
}

impl Node {
    /// Returns once a checkpoint holds every record that has been applied, with the last.
    pub async fn save(&self) -> io::Result<u64> {
        self.schedule.request(|store| store.position().index).await.map_err(io::Error::other)
    }

    pub(super) fn save_checkpoints(&self, mut store: Store) -> io::Result<()> {
        // In a cluster, a majority has what was applied, and the log is kept for other nodes too.
        let is_alone = self.replica.is_none();
        let segments = self.with_log(|log| Ok(log.segments()))?;
        loop {
            let (requests, is_last) = self.schedule.wait_until_due(&store);
            let cut = self.between_records(|position| {
                self.schedule.note_cut();
                self.engine.cut(*position, &store.commons())
            })?;
            let (index, started) = (cut.position.index, Instant::now());
            // A checkpoint must not be ahead of the log that a power cut would leave.
            if is_alone {
                self.sync_log()?;
            }
            store.save(cut)?;
            self.meters.checkpoint_seconds.observe(started.elapsed().as_secs_f64());
            self.schedule.note_saved(store.summary());
            if is_alone {
                segments.cut_through(index)?;
            }
            tracing::debug!(index, "saved a checkpoint");
            requests.into_iter().for_each(|errand| errand(&mut store));
            if is_last {
                return Ok(());
            }
        }
    }
}
