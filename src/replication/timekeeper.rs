//! Keeping a partition's time right: at start-up, while it runs, and once it has gone wrong.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::interface::Replication;
use super::resources::Resources;
use crate::partition::Partition;

const INTERVAL: Duration = Duration::from_millis(250);

/// At start-up, a wall clock that is this far from the log's time may have yet to be set.
const DOUBTFUL_GAP_MS: u64 = 24 * 60 * 60 * 1000;
const SETTLING_TIME: Duration = Duration::from_secs(5);

/// A log that is further ahead of the clocks than this, for this long, is rewound. A smaller lead
/// closes by itself within ten minutes.
const LEAD_MS_MAX: u64 = 60_000;
const REWIND_AFTER: Duration = Duration::from_secs(30);

/// The start of 2026. A clock that shows less was never set, and the log knows better.
const EARLIEST_MS: u64 = 1_767_225_600_000;

/// An own clock that is this far from the time in use is logged.
const NOTABLE_OFFSET_MS: u64 = 5000;

/// Starts to trust the wall clock. It blocks for a while if that is far from the log's time.
pub fn settle(partition: &Partition) {
    let clock = partition.clock();
    let log_ms = partition.engine().time_ms();
    let is_doubtful = || {
        clock.trust_wall_clock();
        log_ms > 0 && clock.time_ms(clock.own()).abs_diff(log_ms) > DOUBTFUL_GAP_MS
    };
    if clock.is_manual() || !is_doubtful() {
        return;
    }
    tracing::warn!(
        "the wall clock is over a day from the log's time, and gets {SETTLING_TIME:?} to settle"
    );
    let started = Instant::now();
    while is_doubtful() && started.elapsed() < SETTLING_TIME {
        std::thread::sleep(INTERVAL);
    }
}

pub async fn run(resources: Arc<Resources>, replication: Arc<dyn Replication>) {
    let partition = &resources.partition;
    let clock = partition.clock();
    let patience = if clock.is_manual() { Duration::ZERO } else { REWIND_AFTER };
    let mut ahead_since = None;
    let mut was_off = false;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let latest_ms = replication.set_clock().map(|latest| clock.time_ms(latest));
        let now_ms = partition.now_ms();

        if replication.quorum().is_current() {
            let offset_ms = clock.time_ms(clock.own()) as i64 - now_ms as i64;
            resources.clock_offset_seconds.set(offset_ms as f64 / 1000.0);
            let is_off = offset_ms.unsigned_abs() > NOTABLE_OFFSET_MS;
            if is_off && !was_off {
                tracing::warn!(
                    seconds = offset_ms / 1000,
                    "this node's clock differs from the time in use"
                );
            }
            was_off = is_off;
        }

        let Some(to_ms) = latest_ms.filter(|&ms| ms >= EARLIEST_MS && now_ms > ms + LEAD_MS_MAX)
        else {
            ahead_since = None;
            continue;
        };
        if ahead_since.get_or_insert_with(Instant::now).elapsed() >= patience
            && partition.rewind(to_ms)
        {
            ahead_since = None;
            // If the record is lost, the time is still ahead, and the wait begins again.
            _ = partition.tick().await;
        }
    }
}
