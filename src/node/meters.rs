//! What the node counts and times as it works. Every label comes from a fixed list.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tonic::Code;

use super::latency::Latency;
use super::slow_calls::SlowCalls;
use super::stopwatch::Stopwatch;
use crate::access::Gate;
use crate::api::reply::Response;
use crate::api::schema::Rpc;
use crate::api::{ExecuteResponse, LatencyBucket, Reason, Result};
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

/// A client that tries a damaged key again and again must not flood the log.
const DAMAGE_LOG_INTERVAL: Duration = Duration::from_secs(1);

pub struct Meters {
    damage_logged: Mutex<Option<Instant>>,
    latency: Latency,
    slow_calls: SlowCalls,
    failed_calls: Counter,
    pub(super) forwarded_calls: Counter,
    pub(super) spanning_calls: Counter,
    pub(super) rounds: Counter,
    calls: Family<Labels<2>, Counter>,
    call_seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    /// The series that nearly every call needs, so that it takes no family's lock.
    usual: HashMap<&'static str, (OnceLock<Histogram>, OnceLock<Counter>)>,
}

impl Meters {
    pub fn new(slow_call: Duration, gate: Gate) -> Self {
        Self {
            damage_logged: Mutex::default(),
            latency: Latency::default(),
            slow_calls: SlowCalls::new(slow_call, gate),
            failed_calls: Counter::default(),
            forwarded_calls: Counter::default(),
            spanning_calls: Counter::default(),
            rounds: Counter::default(),
            calls: Family::default(),
            call_seconds: Family::new_with_constructor(histogram::seconds),
            usual: Rpc::names().chain(["RESP"]).map(|rpc| (rpc, Default::default())).collect(),
        }
    }

    /// Times a call that has been answered, or whose stream has started.
    pub fn time_call(&self, rpc: &'static str, code: Code, stopwatch: &Stopwatch) {
        let (time, busy_time) = stopwatch.read();
        let find = || self.call_seconds.get_or_create_owned(&[("rpc", rpc)]);
        self.usual[rpc].0.get_or_init(find).observe(time.as_secs_f64());
        self.latency.count(busy_time);
        self.slow_calls.note(rpc, CODES[code as usize], busy_time, stopwatch.subject());
    }

    /// Counts how a call ended. `message` is asked for only if it met damage, which is logged too.
    pub fn count_call(&self, rpc: &'static str, code: Code, message: impl FnOnce() -> String) {
        let find =
            || self.calls.get_or_create_owned(&[("rpc", rpc), ("code", CODES[code as usize])]);
        if code == Code::Ok {
            self.usual[rpc].1.get_or_init(find).inc()
        } else {
            find().inc()
        };
        // A cancellation is how a subscriber leaves.
        if ![Code::Ok, Code::Cancelled].contains(&code) {
            self.failed_calls.inc();
        }
        if code == Code::DataLoss {
            let mut logged = self.damage_logged.lock();
            if logged.is_none_or(|it| it.elapsed() >= DAMAGE_LOG_INTERVAL) {
                *logged = Some(Instant::now());
                tracing::error!(rpc, error = message(), "a call met damaged data");
            }
        }
    }

    /// Times and counts a call that has ended.
    pub fn count_outcome<T>(&self, rpc: &'static str, stopwatch: &Stopwatch, outcome: &Result<T>) {
        let error = outcome.as_ref().err();
        let code = error.map_or(Code::Ok, |error| error.reason.code());
        self.time_call(rpc, code, stopwatch);
        self.count_call(rpc, code, || error.map(|it| it.message.clone()).unwrap_or_default());
    }

    /// A batch ends with OK even if one of its commands met damage, so that one is counted apart.
    pub(super) fn note_batch(&self, batch: &ExecuteResponse) {
        for reply in &batch.results {
            if let Some(Response::Error(error)) = &reply.response
                && error.reason == Reason::Unreadable.name()
            {
                self.count_call("batched", Code::DataLoss, || error.message.clone());
            }
        }
    }

    pub(super) fn latency(&self) -> Vec<LatencyBucket> {
        self.latency.buckets()
    }

    pub(super) fn failed_calls(&self) -> u64 {
        self.failed_calls.get()
    }

    pub fn register(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            (
                "forwarded_calls",
                "Calls and steps sent to another node's replica",
                &self.forwarded_calls,
            ),
            ("spanning_calls", "Calls whose keys were in several partitions", &self.spanning_calls),
            ("rounds", "Rounds of two-phase commit that this node began", &self.rounds),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register("calls", "Calls answered", self.calls.clone());
        registry.register("slow_calls", "Calls over --slow-call", self.slow_calls.count.clone());
        registry.register(
            "call_seconds",
            "Time to the reply, or to the start of a stream",
            self.call_seconds.clone(),
        );
    }
}
