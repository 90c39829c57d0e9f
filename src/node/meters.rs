//! What the node counts and times as it works. Every label comes from a fixed list.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tonic::Code;

use crate::histogram;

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
}

impl Default for Meters {
    fn default() -> Self {
        Self {
            all_calls: Counter::default(),
            calls: Family::default(),
            call_seconds: Family::new_with_constructor(histogram::seconds),
        }
    }
}

impl Meters {
    pub fn count_call(&self, rpc: &'static str, code: Code, time: Duration) {
        self.all_calls.inc();
        self.calls.get_or_create(&[("rpc", rpc), ("code", CODES[code as usize])]).inc();
        self.call_seconds.get_or_create(&[("rpc", rpc)]).observe(time.as_secs_f64());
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
    }
}
