//! The time that a node gives to records, and reads at.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

/// The wall clock can jump during a sleep, so it is looked at again this often.
const SLEEP_MS_MAX: u64 = 1000;

/// Milliseconds since 1970. The only source of the times that reach the log.
///
/// It follows the wall clock forward. After that has stepped back, it runs on at nine tenths of its
/// speed until the wall clock catches up, so that deadlines still come. On a follower it shows the
/// leader's time.
#[derive(Clone, Debug)]
pub struct Clock {
    manual: Option<watch::Receiver<u64>>,
    started: Instant,
    /// The latest time shown, less nine tenths of the uptime then. It only rises on a leader.
    offset_ms: Arc<AtomicU64>,
    /// The leader's time at `started`, or 0.
    followed_ms: Arc<AtomicU64>,
}

impl Default for Clock {
    fn default() -> Self {
        Self {
            manual: None,
            started: Instant::now(),
            offset_ms: Arc::default(),
            followed_ms: Arc::default(),
        }
    }
}

impl Clock {
    /// A clock that shows what it is sent, so that tests need not wait.
    pub fn manual(time_ms: watch::Receiver<u64>) -> Self {
        Self { manual: Some(time_ms), ..Self::default() }
    }

    #[expect(clippy::disallowed_methods, reason = "this is the one place")]
    pub fn now_ms(&self) -> u64 {
        match (&self.manual, self.followed_ms.load(Ordering::Relaxed)) {
            (Some(time_ms), _) => *time_ms.borrow(),
            (None, followed_ms @ 1..) => followed_ms + self.started.elapsed().as_millis() as u64,
            (None, 0) => {
                let since_1970 = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
                self.at_least(
                    since_1970.unwrap_or_default().as_millis() as u64,
                    self.started.elapsed(),
                )
            }
        }
    }

    /// Has the clock go on from a time in the log, if that is ahead of it.
    pub fn keep_after(&self, time_ms: u64) {
        self.at_least(time_ms, self.started.elapsed());
    }

    /// Shows the leader's time from now on.
    pub fn follow(&self, leaders_ms: u64) {
        let uptime_ms = self.started.elapsed().as_millis() as u64;
        self.followed_ms.store(leaders_ms.saturating_sub(uptime_ms).max(1), Ordering::Relaxed);
    }

    fn is_following(&self) -> bool {
        self.followed_ms.load(Ordering::Relaxed) > 0
    }

    /// Goes back to this node's wall clock. Any jump that it made while following is forgotten.
    pub fn lead_from(&self, time_ms: u64) {
        if self.is_following() {
            self.offset_ms.store(0, Ordering::Relaxed);
            self.keep_after(time_ms);
            self.followed_ms.store(0, Ordering::Relaxed);
        }
    }

    pub async fn reaches(&self, time_ms: u64) {
        if let Some(mut manual) = self.manual.clone() {
            _ = manual.wait_for(|&now_ms| now_ms >= time_ms).await;
        }
        while let left_ms @ 1.. = time_ms.saturating_sub(self.now_ms()) {
            tokio::time::sleep(Duration::from_millis(left_ms.min(SLEEP_MS_MAX))).await;
        }
    }

    fn at_least(&self, time_ms: u64, uptime: Duration) -> u64 {
        let crept_ms = uptime.as_millis() as u64 * 9 / 10;
        let offset_ms = self.offset_ms.load(Ordering::Relaxed);
        if time_ms > offset_ms + crept_ms {
            self.offset_ms.fetch_max(time_ms - crept_ms, Ordering::Relaxed);
        }
        time_ms.max(offset_ms + crept_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_goes_on_after_a_step_back_until_the_wall_clock_catches_up() {
        let clock = Clock::default();
        let readings = [(500, 0), (600, 10), (590, 20), (640, 70), (780, 210), (800, 230)];
        let shown = readings
            .map(|(wall_s, up_s)| clock.at_least(wall_s * 1000, Duration::from_secs(up_s)) / 1000);
        assert_eq!(shown, [500, 600, 609, 654, 780, 800]);
    }
}
