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
