//! The buckets that every timing is counted in.

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// From 50 microseconds to 26 seconds.
pub fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.000_05, 3.0, 13))
}
