//! A member of a consumer group, which runs a handler on each of its entries.

mod call;
mod commit;
mod failure;
mod handlers;
mod held;
mod leaving;
mod member;
mod policy;
mod reading;
mod stalls;
mod transaction;
mod worker;

use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryFutureExt;
use tonic::Status;

pub use self::failure::Failure;
use self::handlers::Handlers;
use self::member::Member;
use self::reading::Reading;
pub use self::transaction::Transaction;
use self::worker::Worker;
use crate::proto::{Entry, GroupPolicy};
use crate::{Client, Result};

/// Runs a handler on a group's entries, at least once each.
///
/// An entry is acknowledged when its handler succeeds, and nacked when it fails, panics or runs out
/// of time. Its deadline is extended while it waits or runs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Consumer {
    client: Client,
    key: String,
    group: String,
    name: Option<String>,
    concurrency: usize,
    max_in_flight: Option<usize>,
    max_handling_time: Duration,
    retry_delay: Option<Duration>,
    claim_idle: Option<Duration>,
    new_group: Option<(String, GroupPolicy)>,
}

impl Consumer {
    /// A consumer of the stream `key`. Each run has a new name, `HOSTNAME-PID-RANDOM`, which a
    /// clean stop deletes from the group.
    pub fn in_group(client: &Client, key: impl Into<String>, group: impl Into<String>) -> Self {
        Self {
            // A stale policy or list of pending entries would mislead it.
            client: Client { local_reads: false, ..client.clone() },
            key: key.into(),
            group: group.into(),
            name: None,
            concurrency: 1,
            max_in_flight: None,
            max_handling_time: Duration::from_mins(15),
            retry_delay: None,
            claim_idle: None,
            new_group: None,
        }
    }

    /// A consumer with a `name`, which no other that is running may have. One that returns under
    /// the same name first gets what it held.
    pub fn new(
        client: &Client,
        key: impl Into<String>,
        group: impl Into<String>,
        name: impl Into<String>,
    ) -> Self {
        Self { name: Some(name.into()), ..Self::in_group(client, key, group) }
    }

    /// How many handlers run at once. The default is 1.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// The most entries to hold unacknowledged. Within it, the server keeps about a second of work
    /// here. The default is 100, or twice the concurrency if that is more.
    pub fn max_in_flight(self, entries: usize) -> Self {
        Self { max_in_flight: Some(entries), ..self }
    }

    /// After this long, a handler is aborted and its entry fails. The default is 15 minutes.
    pub fn max_handling_time(self, max_handling_time: Duration) -> Self {
        Self { max_handling_time, ..self }
    }

    /// How long a failed entry rests before its next delivery, in place of the back-off.
    pub fn retry_delay(self, delay: Duration) -> Self {
        Self { retry_delay: Some(delay), ..self }
    }

    /// Takes over entries that their consumer has left alone for this long. The default is 30 s in
    /// a group with no `ack_deadline`, and otherwise never.
    pub fn claim_idle(self, idle: Duration) -> Self {
        Self { claim_idle: Some(idle), ..self }
    }

    /// As [`create_group`](Self::create_group), to read every entry under the default policy.
    pub fn ensure_group(mut self) -> Self {
        self.new_group.get_or_insert_with(|| ("0".into(), GroupPolicy::default()));
        self
    }

    /// First creates the stream and the group, to read after `start`: `"0"` for every entry, or
    /// `"$"` for new ones. Unless the policy sets them, `ack_deadline` is 30 s and
    /// `idle_consumer_timeout` an hour.
    ///
    /// A group that exists is left as it is, with a warning if a field that is set here differs.
    pub fn create_group(self, start: impl Into<String>, policy: GroupPolicy) -> Self {
        Self { new_group: Some((start.into(), policy)), ..self }
    }

    /// Runs until an error that retrying cannot cure, such as `NOGROUP`.
    pub async fn run<F>(self, handler: impl FnMut(Entry) -> F) -> Result<()>
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.run_until(pending::<()>(), handler).await
    }

    /// As [`run`](Self::run), until `shutdown` resolves. It then stops reading, gives back the
    /// entries that have not started, and returns once the rest are finished and acknowledged.
    ///
    /// Dropping the future aborts the handlers, and leaves their entries pending.
    pub async fn run_until<F>(
        self,
        shutdown: impl Future,
        mut handler: impl FnMut(Entry) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let attaching_nothing = move |entry| handler(entry).map_ok(|()| Transaction::new());
        self.run_transactional_until(shutdown, attaching_nothing).await
    }

    /// As [`run`](Self::run), with a handler that returns a [`Transaction`]. Its commands and the
    /// acknowledgement take effect together, and only if this consumer still holds the entry.
    pub async fn run_transactional<F>(self, handler: impl FnMut(Entry) -> F) -> Result<()>
    where
        F: Future<Output = Result<Transaction, Failure>> + Send + 'static,
    {
        self.run_transactional_until(pending::<()>(), handler).await
    }

    /// As [`run_transactional`](Self::run_transactional), until `shutdown` resolves. It then stops
    /// as [`run_until`](Self::run_until) does, and waits for the transactions too.
    pub async fn run_transactional_until<F>(
        self,
        shutdown: impl Future,
        handler: impl FnMut(Entry) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<Transaction, Failure>> + Send + 'static,
    {
        self.check()?;
        let member = Arc::new(self.member());
        let mut shutdown = pin!(shutdown);
        let mut expected = None;
        if let Some((start, policy)) = self.new_group {
            let is_new = tokio::select! {
                created = member.create_group(start, policy::with_defaults(&policy)) => created?,
                _ = &mut shutdown => return Ok(()),
            };
            expected = (!is_new).then_some(policy);
        }
        let max_in_flight =
            self.max_in_flight.unwrap_or(self.concurrency.saturating_mul(2).max(100));
        let reading = Reading::new(&member, self.concurrency, max_in_flight, expected);
        let handlers = Handlers::new(self.concurrency, self.max_handling_time);
        Worker::new(member, handlers, max_in_flight).run(reading, shutdown, handler).await
    }

    fn check(&self) -> Result<(), Status> {
        if self.concurrency == 0 || self.max_in_flight == Some(0) {
            return Err(Status::invalid_argument(
                "concurrency and max_in_flight must be at least 1",
            ));
        }
        if self.max_handling_time.is_zero() || self.claim_idle == Some(Duration::ZERO) {
            return Err(Status::invalid_argument(
                "max_handling_time and claim_idle must be above zero",
            ));
        }
        Ok(())
    }

    fn member(&self) -> Member {
        Member {
            client: self.client.clone(),
            key: self.key.clone(),
            group: self.group.clone(),
            name: self.name.clone().unwrap_or_else(generate_name),
            is_name_generated: self.name.is_none(),
            retry_delay: self.retry_delay,
            claim_idle: self.claim_idle,
            policy: Mutex::default(),
        }
    }
}

fn generate_name() -> String {
    let host = gethostname::gethostname();
    // Not `fastrand`, whose seed can repeat from one process to the next.
    let random = uuid::Uuid::new_v4().as_fields().0 >> 8;
    format!("{}-{}-{random:06x}", host.display(), std::process::id())
}

/// One that is too long is left for the server to refuse.
fn to_proto(duration: Duration) -> prost_types::Duration {
    duration.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 })
}
