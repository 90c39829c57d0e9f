//! Between protobuf's times and the milliseconds that the server counts in.

use prost_types::{Duration, Timestamp};

const NANOS_PER_MS: i64 = 1_000_000;

pub fn duration(ms: impl Into<i128>) -> Duration {
    let ms = ms.into();
    Duration { seconds: (ms / 1000) as i64, nanos: (ms % 1000) as i32 * NANOS_PER_MS as i32 }
}

pub fn timestamp(ms: impl Into<i128>) -> Timestamp {
    let ms = ms.into();
    Timestamp {
        seconds: ms.div_euclid(1000) as i64,
        nanos: ms.rem_euclid(1000) as i32 * NANOS_PER_MS as i32,
    }
}

/// Rounds up, so that a positive duration stays positive. `None` if it is beyond an `i64`.
pub fn duration_ms(duration: Duration) -> Option<i64> {
    to_ms(duration.seconds, duration.nanos)
}

/// Rounds up, so that a deadline is never early. `None` if it is beyond an `i64`.
pub fn timestamp_ms(timestamp: Timestamp) -> Option<i64> {
    to_ms(timestamp.seconds, timestamp.nanos)
}

fn to_ms(seconds: i64, nanos: i32) -> Option<i64> {
    let part_ms = (i64::from(nanos) + NANOS_PER_MS - 1).div_euclid(NANOS_PER_MS);
    (i128::from(seconds) * 1000 + i128::from(part_ms)).try_into().ok()
}
