//! When to checkpoint.
//!
//! The log after the last checkpoint decides how long a restart takes, and how many stream entries
//! are in memory. So a checkpoint starts when that log is long, slow to apply or old. If
//! checkpoints fall behind, large writes wait to be admitted. Only if they fall further does apply wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::Notify;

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
    /// A checkpoint has ended, one way or another.
    ended: Notify,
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
    /// The largest record of each of those two parts of the log.
    largest_bytes: [u64; 2],
    is_requested: bool,
    is_hurried: bool,
    is_stalled: bool,
    is_closed: bool,
}

impl State {
    /// There is no waiting for a checkpoint that does not fit, since only a delete can make it fit.
    fn is_behind(&self, limit_bytes: u64) -> bool {
        self.uncut_bytes + self.saving_bytes > limit_bytes && !self.is_closed && !self.is_stalled
    }
}

impl Schedule {
    pub fn new(saved: Arc<CheckpointRow>, checkpoint_bytes: u64) -> Self {
        let state = Mutex::new(State { saved, ..State::default() });
        Self { state, changed: Condvar::new(), ended: Notify::new(), checkpoint_bytes }
    }

    pub fn saved(&self) -> Arc<CheckpointRow> {
        self.state.lock().saved.clone()
    }

    /// Notes a record that was applied.
    pub fn count(&self, bytes: u64, time: Duration) {
        let mut state = self.state.lock();
        state.uncut_bytes += bytes;
        state.largest_bytes[0] = state.largest_bytes[0].max(bytes);
        state.uncut_time += time;
        if state.saving_bytes == 0 && self.is_urgent(&state) {
            self.changed.notify_all();
        }
    }

    pub fn backlog(&self) -> Backlog {
        let state = self.state.lock();
        Backlog { log_bytes: state.uncut_bytes + state.saving_bytes, is_stalled: state.is_stalled }
    }

    /// For a large write. `queued_bytes` gives what was admitted and is not yet in the log.
    pub async fn wait_until_not_behind(&self, queued_bytes: impl Fn() -> u64) {
        loop {
            let ended = self.ended.notified();
            let limit = (2 * self.checkpoint_bytes).saturating_sub(queued_bytes());
            {
                let mut state = self.state.lock();
                if !state.is_behind(limit) {
                    return;
                }
                state.is_requested |= state.saving_bytes == 0;
            }
            self.changed.notify_all();
            ended.await;
        }
    }

    /// For apply. The limit leaves room for the large write that was admitted last.
    pub fn wait_until_caught_up(&self) {
        let is_far_behind = |state: &mut State| {
            let [uncut, saving] = state.largest_bytes;
            state.is_behind(self.checkpoint_bytes / 2 * 5 + uncut.max(saving))
        };
        self.changed.wait_while(&mut self.state.lock(), is_far_behind);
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
        self.ended.notify_waiters();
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
        state.largest_bytes = [0, state.largest_bytes[0].max(state.largest_bytes[1])];
    }

    pub fn note_stalled(&self) {
        self.state.lock().is_stalled = true;
        self.ended.notify_waiters();
        self.changed.notify_all();
    }

    pub fn note_saved(&self, saved: Arc<CheckpointRow>) {
        let mut state = self.state.lock();
        state.saved = saved;
        state.saving_bytes = 0;
        state.is_stalled = false;
        state.largest_bytes[1] = 0;
        self.ended.notify_waiters();
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn one_large_write_holds_back_other_large_ones_and_not_apply() {
        let schedule = Schedule::new(Arc::default(), 100);
        schedule.count(150, Duration::ZERO);
        assert!(schedule.wait_until_not_behind(|| 0).now_or_never().is_some());
        assert!(schedule.wait_until_not_behind(|| 60).now_or_never().is_none());

        schedule.count(5000, Duration::ZERO);
        schedule.note_cut();
        schedule.count(10, Duration::ZERO);
        schedule.wait_until_caught_up();
        let mut large = Box::pin(schedule.wait_until_not_behind(|| 0));
        assert!((&mut large).now_or_never().is_none());
        schedule.note_saved(Arc::default());
        assert!(large.now_or_never().is_some());
    }
}
