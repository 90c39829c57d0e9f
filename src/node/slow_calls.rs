//! The log of slow calls. When the disk stalls every call is slow, so it has a limit.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use super::stopwatch::Subject;
use crate::access::Gate;
use crate::api::Quoted;

const INTERVAL: Duration = Duration::from_secs(10);
const LINES_PER_INTERVAL: u32 = 10;

pub struct SlowCalls {
    threshold: Duration,
    gate: Gate,
    limit: Mutex<RateLimit>,
    pub count: Counter,
}

#[derive(Default)]
struct RateLimit {
    started: Option<Instant>,
    lines: u32,
    skipped: u64,
}

impl RateLimit {
    /// If a line may be written, how many were skipped since the last.
    fn admit(&mut self, now: Instant) -> Option<u64> {
        if self.started.is_none_or(|started| now - started >= INTERVAL) {
            self.started = Some(now);
            self.lines = 0;
        }
        if self.lines == LINES_PER_INTERVAL {
            self.skipped += 1;
            return None;
        }
        self.lines += 1;
        Some(std::mem::take(&mut self.skipped))
    }
}

impl SlowCalls {
    pub fn new(threshold: Duration, gate: Gate) -> Self {
        Self { threshold, gate, limit: Mutex::default(), count: Counter::default() }
    }

    pub fn note(&self, rpc: &str, code: &str, time: Duration, subject: Option<&Subject>) {
        if time < self.threshold {
            return;
        }
        self.count.inc();
        let Some(skipped) = self.limit.lock().admit(Instant::now()) else { return };
        let rights = subject.and_then(|it| self.gate.rights(it.credential).ok()?);
        tracing::warn!(
            rpc,
            command = subject.and_then(|it| it.command).filter(|&command| command != rpc),
            commands = subject.map(|it| it.commands).filter(|&count| count > 1),
            key = subject
                .and_then(|it| it.key.as_deref())
                .map(|key| tracing::field::display(Quoted(key))),
            token = rights.as_ref().map(|it| it.name.as_str()),
            code,
            ms = time.as_millis() as u64,
            skipped = Some(skipped).filter(|&count| count > 0),
            "slow call"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_of_an_interval_says_how_many_were_skipped() {
        let mut limit = RateLimit::default();
        let start = Instant::now();
        assert_eq!((0..25).filter_map(|_| limit.admit(start)).collect::<Vec<_>>(), [0; 10]);
        assert_eq!(limit.admit(start + INTERVAL / 2), None);
        assert_eq!([0, 1].map(|_| limit.admit(start + INTERVAL)), [Some(16), Some(0)]);
    }
}
