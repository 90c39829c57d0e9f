//! A member of a consumer group, which runs a handler on each of its entries.

mod failure;
mod held;
mod member;
mod worker;

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use tonic::Status;

pub use self::failure::Failure;
use self::member::Member;
use self::worker::Worker;
use crate::proto::{Entry, GroupPolicy};
use crate::{Client, Result};

/// Runs a handler on a group's entries, at least once each.
///
/// An entry is acknowledged when its handler succeeds, and nacked when it fails or panics. Its
/// deadline is extended while it waits or runs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Consumer {
    member: Member,
    concurrency: usize,
    max_in_flight: Option<usize>,
    new_group: Option<(String, GroupPolicy)>,
}

impl Consumer {
    /// A consumer of the stream `key`. No other that is running may have its `name`. One that
    /// returns under the same name first gets what it held.
    pub fn new(
        client: &Client,
        key: impl Into<String>,
        group: impl Into<String>,
        name: impl Into<String>,
    ) -> Self {
        let member = Member {
            client: client.clone(),
            key: key.into(),
            group: group.into(),
            name: name.into(),
            retry_delay: None,
        };
        Self { member, concurrency: 1, max_in_flight: None, new_group: None }
    }

    /// How many handlers run at once. The default is 1.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// The most entries to hold unacknowledged. The default is 100, or twice the concurrency if
    /// that is more.
    pub fn max_in_flight(self, entries: usize) -> Self {
        Self { max_in_flight: Some(entries), ..self }
    }

    /// How long a failed entry rests before its next delivery, in place of the policy's back-off.
    /// Without this, a failed entry of a group with no policy waits for a claim.
    pub fn retry_delay(mut self, delay: Duration) -> Self {
        self.member.retry_delay = Some(delay);
        self
    }

    /// First creates the stream and the group, to read after `start`: `"0"` for every entry, or
    /// `"$"` for new ones. A group that exists is left as it is.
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
        handler: impl FnMut(Entry) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let max_in_flight =
            self.max_in_flight.unwrap_or(self.concurrency.saturating_mul(2).max(100));
        if self.concurrency == 0 || max_in_flight == 0 {
            let message = "concurrency and max_in_flight must be at least 1";
            return Err(Status::invalid_argument(message).into());
        }
        let mut shutdown = pin!(shutdown);
        if let Some((start, policy)) = self.new_group {
            tokio::select! {
                created = self.member.create_group(start, policy) => created?,
                _ = &mut shutdown => return Ok(()),
            }
        }
        Worker::new(self.member, self.concurrency, max_in_flight).run(shutdown, handler).await
    }
}
