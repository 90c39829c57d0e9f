//! When to checkpoint.
//!
//! The log after the last checkpoint decides how long a restart takes, and how many stream entries
//! are in memory. So a checkpoint starts when that log is long, slow to apply or old, and writes
//! wait if checkpoints fall behind.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::format::CheckpointRow;

/// A few bytes of log can stand for much work, such as a BITOP.
const REPLAY_TIME: Duration = Duration::from_secs(1);

const INTERVAL: Duration = Duration::from_secs(30);

/// The interval while there is disk space to give back, or the last checkpoint did not fit.
const TIDYING_INTERVAL: Duration = Duration::from_secs(2);

/// The interval while writes wait for room on the disk.
const HURRIED_INTERVAL: Duration = Duration::from_millis(100);

/// What no checkpoint holds yet.
#[derive(Clone, Copy)]
pub struct Backlog {
    pub log_bytes: u64,
    /// The last checkpoint did not fit on the disk.
    pub is_stalled: bool,
}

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
    is_requested: bool,
    is_hurried: bool,
    is_stalled: bool,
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
    pub fn count(&self, bytes: u64, time: Duration) {
        let mut state = self.state.lock();
        state.uncut_bytes += bytes;
        state.uncut_time += time;
        if state.saving_bytes == 0 && self.is_urgent(&state) {
            self.changed.notify_all();
        }
    }

    pub fn backlog(&self) -> Backlog {
        let state = self.state.lock();
        Backlog { log_bytes: state.uncut_bytes + state.saving_bytes, is_stalled: state.is_stalled }
    }

    /// There is no waiting for a checkpoint that does not fit, since only a delete can make it fit.
    pub fn wait_until_caught_up(&self) {
        let is_behind = |state: &mut State| {
            state.uncut_bytes + state.saving_bytes >= 2 * self.checkpoint_bytes
                && !state.is_closed
                && !state.is_stalled
        };
        self.changed.wait_while(&mut self.state.lock(), is_behind);
    }

    /// Makes a checkpoint due soon.
    pub fn hurry(&self) {
        self.state.lock().is_hurried = true;
        self.changed.notify_all();
    }

    /// Makes a checkpoint due now.
    pub fn request(&self) {
        self.state.lock().is_requested = true;
        self.changed.notify_all();
    }

    /// Makes the next checkpoint the last.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }

    fn is_urgent(&self, state: &State) -> bool {
        let is_long = state.uncut_bytes >= self.checkpoint_bytes || state.uncut_time >= REPLAY_TIME;
        is_long && !state.is_stalled || state.is_requested || state.is_closed
    }

    /// Waits until a checkpoint is due, which it also is once `is_useful` says so. Returns whether it
    /// is the last.
    pub fn wait_until_due(&self, is_useful: impl Fn() -> bool) -> bool {
        let mut state = self.state.lock();
        let since = Instant::now();
        loop {
            let is_calm = |state: &mut State| !self.is_urgent(state) && !state.is_hurried;
            self.changed.wait_while_for(&mut state, is_calm, TIDYING_INTERVAL);
            self.changed.wait_while_until(
                &mut state,
                |it| !self.is_urgent(it),
                since + HURRIED_INTERVAL,
            );
            let is_old = state.uncut_bytes + state.saving_bytes > 0 && since.elapsed() >= INTERVAL;
            if self.is_urgent(&state)
                || state.is_hurried
                || is_old
                || MutexGuard::unlocked(&mut state, &is_useful)
            {
                state.is_requested = false;
                state.is_hurried = false;
                return state.is_closed;
            }
        }
    }

    pub fn note_cut(&self) {
        let mut state = self.state.lock();
        state.saving_bytes += std::mem::take(&mut state.uncut_bytes);
        state.uncut_time = Duration::ZERO;
    }

    pub fn note_stalled(&self) {
        self.state.lock().is_stalled = true;
        self.changed.notify_all();
    }

    pub fn note_saved(&self, saved: Arc<CheckpointRow>) {
        let mut state = self.state.lock();
        state.saved = saved;
        state.saving_bytes = 0;
        state.is_stalled = false;
        self.changed.notify_all();
    }
}
