//! What the node counts and times as it works. Every label comes from a fixed list.

use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tonic::Code;

type Labels<const N: usize> = [(&'static str, &'static str); N];

const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

pub struct Meters {
    all_calls: Counter,
    calls: Family<Labels<2>, Counter>,
    call_seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    sync_seconds: Histogram,
    pub(super) checkpoint_seconds: Histogram,
    pub logged_bytes: Counter,
}

/// From 50 microseconds to 26 seconds.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.000_05, 3.0, 13))
}

impl Default for Meters {
    fn default() -> Self {
        Self {
            all_calls: Counter::default(),
            calls: Family::default(),
            call_seconds: Family::new_with_constructor(seconds),
            sync_seconds: seconds(),
            checkpoint_seconds: seconds(),
            logged_bytes: Counter::default(),
        }
    }
}

impl Meters {
    pub fn count_call(&self, rpc: &'static str, code: Code, time: Duration) {
        self.all_calls.inc();
        self.calls.get_or_create(&[("rpc", rpc), ("code", CODES[code as usize])]).inc();
        self.call_seconds.get_or_create(&[("rpc", rpc)]).observe(time.as_secs_f64());
    }

    pub fn time_sync<T>(&self, sync: impl FnOnce() -> T) -> T {
        let (started, synced) = (Instant::now(), sync());
        self.sync_seconds.observe(started.elapsed().as_secs_f64());
        synced
    }

    pub(super) fn calls(&self) -> u64 {
        self.all_calls.get()
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("calls", "Calls answered", self.calls.clone());
        registry.register(
            "call_seconds",
            "Time to the reply, or to the start of a stream",
            self.call_seconds.clone(),
        );
        registry.register("sync_seconds", "Time of a sync of the log", self.sync_seconds.clone());
        registry.register(
            "checkpoint_seconds",
            "Time to save a checkpoint",
            self.checkpoint_seconds.clone(),
        );
        registry.register("logged_bytes", "Bytes written to the log", self.logged_bytes.clone());
    }
}
