//! How many calls took how long, in buckets fine enough for a client to work out percentiles.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::api::LatencyBucket;

/// The bounds within a power of ten. Each is at most 1.7 times the last.
const STEPS_MICROS: [u64; 6] = [10, 15, 20, 30, 50, 70];
/// From 10 microseconds to 70 seconds.
const BOUNDS: usize = 7 * STEPS_MICROS.len();

const BOUNDS_MICROS: [u64; BOUNDS] = {
    let mut bounds = [0; BOUNDS];
    let mut at = 0;
    while at < BOUNDS {
        let power = (at / STEPS_MICROS.len()) as u32;
        bounds[at] = STEPS_MICROS[at % STEPS_MICROS.len()] * 10_u64.pow(power);
        at += 1;
    }
    bounds
};

pub struct Latency([AtomicU64; BOUNDS + 1]);

impl Default for Latency {
    fn default() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::new(0)))
    }
}

impl Latency {
    pub fn count(&self, time: Duration) {
        let nanos = time.as_nanos();
        let bucket = BOUNDS_MICROS.partition_point(|&bound| u128::from(bound * 1000) < nanos);
        self.0[bucket].fetch_add(1, Ordering::Relaxed);
    }

    pub fn buckets(&self) -> Vec<LatencyBucket> {
        let bucket = |(at, calls): (usize, &AtomicU64)| LatencyBucket {
            upper_bound: BOUNDS_MICROS
                .get(at)
                .and_then(|&it| Duration::from_micros(it).try_into().ok()),
            calls: calls.load(Ordering::Relaxed),
        };
        self.0.iter().enumerate().map(bucket).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_bucket_and_the_last_has_none() {
        let latency = Latency::default();
        for nanos in [0, 10_000, 10_001, 1_000_000, 70_000_000_001] {
            latency.count(Duration::from_nanos(nanos));
        }
        let used = latency.buckets().into_iter().filter(|it| it.calls > 0);
        let used = Vec::from_iter(used.map(|it| (it.upper_bound.map(|it| it.nanos), it.calls)));
        assert_eq!(used, [(Some(10_000), 2), (Some(15_000), 1), (Some(1_000_000), 1), (None, 1)]);
    }
}
