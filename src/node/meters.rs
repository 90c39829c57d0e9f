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

use crate::api::reply::Response;
use crate::api::schema::Rpc;
use crate::api::{ExecuteResponse, Reason, Result};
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
    all_calls: Counter,
    calls: Family<Labels<2>, Counter>,
    call_seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    /// The series that nearly every call needs, so that it takes no family's lock.
    usual: HashMap<&'static str, (OnceLock<Histogram>, OnceLock<Counter>)>,
}

impl Default for Meters {
    fn default() -> Self {
        Self {
            damage_logged: Mutex::default(),
            all_calls: Counter::default(),
            calls: Family::default(),
            call_seconds: Family::new_with_constructor(histogram::seconds),
            usual: Rpc::names().chain(["RESP"]).map(|rpc| (rpc, Default::default())).collect(),
        }
    }
}

impl Meters {
    pub fn time_call(&self, rpc: &'static str, time: Duration) {
        self.all_calls.inc();
        let find = || self.call_seconds.get_or_create_owned(&[("rpc", rpc)]);
        self.usual[rpc].0.get_or_init(find).observe(time.as_secs_f64());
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
        if code == Code::DataLoss {
            let mut logged = self.damage_logged.lock();
            if logged.is_none_or(|it| it.elapsed() >= DAMAGE_LOG_INTERVAL) {
                *logged = Some(Instant::now());
                tracing::error!(rpc, error = message(), "a call met damaged data");
            }
        }
    }

    /// Times and counts a call that has ended.
    pub fn count_outcome<T>(&self, rpc: &'static str, started: Instant, outcome: &Result<T>) {
        self.time_call(rpc, started.elapsed());
        match outcome {
            Ok(_) => self.count_call(rpc, Code::Ok, String::new),
            Err(error) => self.count_call(rpc, error.reason.code(), || error.message.clone()),
        }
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
