//! The time that a node gives to records, and reads at.
//!
//! **Layout.** Time runs on a *steady* base that nobody can set: the wall clock as it was at
//! start-up, plus the time since. Every clock, this node's or another's, is kept as a [`Reading`]:
//! its offset from that base. Replication says which reading to show.
//!
//! **Invariants.** The time shown is never behind the log's. While the reading is, the time runs on
//! from the log's at nine tenths of its speed, so that deadlines still come and the gap closes. Only
//! a rewind record takes it back.
//!
//! **Costs.** Showing the time takes one look at the kernel's clock, and no lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rustix::time::ClockId;
use tokio::sync::watch;

use super::wall_clock::{JUMP_MS, WallClock};

/// Another reading can be shown during a sleep, so the time is looked at again this often.
const SLEEP_MS_MAX: u64 = 1000;

/// It goes on while the machine is suspended.
#[cfg(target_os = "linux")]
const SINCE_BOOT: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const SINCE_BOOT: ClockId = ClockId::Monotonic;

/// In place of an offset, until there is a reading to show.
const UNSET: i64 = i64::MIN;

/// What some clock showed. It runs on with the steady time, so it does not grow stale.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Reading {
    offset_ms: i64,
}

impl Reading {
    pub fn is_near(self, other: Self) -> bool {
        self.offset_ms.abs_diff(other.offset_ms) <= JUMP_MS
    }
}

/// Milliseconds since 1970. The only source of the times that reach the log.
#[derive(Clone, Debug)]
pub struct Clock {
    manual: Option<watch::Receiver<u64>>,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    /// The steady time at which the machine started.
    boot: Duration,
    wall: Mutex<WallClock>,
    shown_offset_ms: AtomicI64,
    /// The log's time, less nine tenths of the steady time at which it was applied.
    floor_ms: AtomicI64,
    rewinds: AtomicU64,
}

#[expect(clippy::disallowed_methods, reason = "this is the one place")]
fn wall_time() -> Duration {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

fn since_boot() -> Duration {
    rustix::time::clock_gettime(SINCE_BOOT).try_into().unwrap_or_default()
}

fn slowed(steady_ms: i64) -> i64 {
    steady_ms * 9 / 10
}

impl Default for Clock {
    fn default() -> Self {
        let shared = Shared {
            boot: wall_time().saturating_sub(since_boot()),
            wall: Mutex::default(),
            shown_offset_ms: UNSET.into(),
            floor_ms: UNSET.into(),
            rewinds: AtomicU64::default(),
        };
        Self { manual: None, shared: Arc::new(shared) }
    }
}

/// Telling the time.
impl Clock {
    /// A clock that shows what it is sent, and is believed at once, so that tests need not wait.
    pub fn manual(time_ms: watch::Receiver<u64>) -> Self {
        Self { manual: Some(time_ms), ..Self::default() }
    }

    /// Each log has its own time to keep up with.
    pub fn for_another_log(&self) -> Self {
        Self { manual: self.manual.clone(), ..Self::default() }
    }

    pub fn is_manual(&self) -> bool {
        self.manual.is_some()
    }

    pub fn now_ms(&self) -> u64 {
        self.manual.as_ref().map_or_else(|| self.shown_at(self.steady_ms()), |it| *it.borrow())
    }

    /// Resolves early after a rewind, since `time_ms` was then worked out from a wrong time.
    pub async fn reaches(&self, time_ms: u64) {
        if let Some(mut manual) = self.manual.clone() {
            _ = manual.wait_for(|&now_ms| now_ms >= time_ms).await;
        }
        let rewinds = self.rewinds();
        while let left_ms @ 1.. = time_ms.saturating_sub(self.now_ms())
            && self.rewinds() == rewinds
        {
            tokio::time::sleep(Duration::from_millis(left_ms.min(SLEEP_MS_MAX))).await;
        }
    }

    fn steady_ms(&self) -> i64 {
        if self.is_manual() { 0 } else { (self.shared.boot + since_boot()).as_millis() as i64 }
    }

    fn shown_at(&self, steady_ms: i64) -> u64 {
        let shown_ms = self.shared.shown_offset_ms.load(Ordering::Relaxed) + steady_ms;
        let floor_ms = self.shared.floor_ms.load(Ordering::SeqCst) + slowed(steady_ms);
        shown_ms.max(floor_ms).max(0) as u64
    }
}

/// Comparing clocks, and choosing among them.
impl Clock {
    /// Of a clock that shows this time now.
    pub fn reading(&self, time_ms: u64) -> Reading {
        Reading { offset_ms: time_ms as i64 - self.steady_ms() }
    }

    /// What the clock of that reading shows now.
    pub fn time_ms(&self, reading: Reading) -> u64 {
        (reading.offset_ms + self.steady_ms()).max(0) as u64
    }

    /// This node's wall clock, without any jump that has yet to last.
    pub fn own(&self) -> Reading {
        if self.is_manual() {
            return self.reading(self.now_ms());
        }
        let mut wall = self.shared.wall.lock();
        Reading { offset_ms: wall.observe(self.wall_offset_ms(), self.steady_ms()) }
    }

    /// Believes the wall clock as it is now. At start-up, there is nothing to compare it with.
    pub fn trust_wall_clock(&self) {
        *self.shared.wall.lock() = WallClock::trusting(self.wall_offset_ms());
    }

    pub fn show(&self, reading: Reading) {
        self.shared.shown_offset_ms.store(reading.offset_ms, Ordering::Relaxed);
    }

    /// The last reading given to `show`. Before the first, the log's time.
    pub fn shown(&self) -> Reading {
        match self.shared.shown_offset_ms.load(Ordering::Relaxed) {
            UNSET => self.reading(self.now_ms()),
            offset_ms => Reading { offset_ms },
        }
    }

    fn wall_offset_ms(&self) -> i64 {
        // In this order, a pause between the two can only make the wall clock seem behind.
        let wall = wall_time();
        let steady = self.shared.boot + since_boot();
        ((wall.as_micros() as i64) - (steady.as_micros() as i64)) / 1000
    }
}

/// Keeping up with the log.
impl Clock {
    /// How many rewinds the log has had. A time that is taken after this is from after all of them.
    pub fn rewinds(&self) -> u64 {
        self.shared.rewinds.load(Ordering::SeqCst)
    }

    /// Follows each change of the state. Only the thread that makes those may call it.
    pub(super) fn note_log(&self, time_ms: u64, rewinds: u64) {
        self.note_log_at(time_ms, rewinds, self.steady_ms());
    }

    fn note_log_at(&self, time_ms: u64, rewinds: u64, steady_ms: i64) {
        let floor_ms = time_ms as i64 - slowed(steady_ms);
        if rewinds == self.rewinds() {
            self.shared.floor_ms.fetch_max(floor_ms, Ordering::SeqCst);
        } else {
            self.shared.floor_ms.store(floor_ms, Ordering::SeqCst);
            self.shared.rewinds.store(rewinds, Ordering::SeqCst);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_goes_on_after_a_step_back_until_the_wall_clock_catches_up() {
        let clock = Clock::default();
        let shown = |steady_s: i64| clock.shown_at(steady_s * 1000) / 1000;
        clock.note_log_at(600_000, 0, 10_000);
        assert_eq!(shown(20), 609);
        clock.show(Reading { offset_ms: 570_000 });
        assert_eq!([20, 70, 210, 230].map(shown), [609, 654, 780, 800]);

        clock.note_log_at(900_000, 0, 230_000);
        assert_eq!(shown(230), 900);
        clock.note_log_at(790_000, 1, 230_000);
        assert_eq!(shown(230), 800);
    }
}
