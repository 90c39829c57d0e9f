//! Percentiles of the calls between two readings of a server's status.

use std::time::Duration;

use crate::api::StatusResponse;

/// The upper bound of the percentile's bucket, or the highest bound for the bucket that has none.
/// `None` if there was no call.
pub fn percentile(before: &StatusResponse, now: &StatusResponse, percent: u64) -> Option<Duration> {
    let buckets = now.call_latency.iter().zip(&before.call_latency);
    let added = buckets.map(|(now, before)| now.calls.saturating_sub(before.calls));
    let mut left = (added.clone().sum::<u64>() * percent).div_ceil(100).max(1);
    let place = { added }.position(|calls| {
        left = left.saturating_sub(calls);
        left == 0
    })?;
    now.call_latency[..=place].iter().rev().find_map(|it| it.upper_bound)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{LatencyBucket, time};

    #[test]
    fn percentiles_are_of_the_calls_between_two_readings() {
        let reading = |calls: [u64; 3]| {
            let bounds = [Some(time::duration(1)), Some(time::duration(20)), None];
            let buckets = bounds.into_iter().zip(calls);
            let buckets = buckets.map(|(upper_bound, calls)| LatencyBucket { upper_bound, calls });
            StatusResponse { call_latency: buckets.collect(), ..Default::default() }
        };
        let before = reading([0, 900, 900]);
        let between = |percent| percentile(&before, &reading([98, 901, 901]), percent);
        assert_eq!(
            [50, 99, 100].map(between),
            [1, 20, 20].map(|ms| Some(Duration::from_millis(ms)))
        );
        assert_eq!(percentile(&before, &before, 50), None);
    }
}
