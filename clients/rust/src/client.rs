//! The client, and the path that every call takes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use crate::connections::Connection;
use crate::keys::FirstKey;
use crate::pipeline::AsCommand;
use crate::retry::Retry;
use crate::router::Router;
use crate::{ClientBuilder, Result};

/// A handle on a server or a cluster. Clones are cheap, and share their connections.
///
/// A write with an empty `request_id` gets one, and a call that fails for a passing cause is sent
/// again under the same ID. Dropping a call's future cancels it.
#[derive(Clone)]
pub struct Client {
    pub(crate) router: Arc<Router>,
    pub(crate) authorization: Option<AsciiMetadataValue>,
    pub(crate) local_reads: bool,
    pub(crate) pipelining: bool,
    pub(crate) retry_budget: Duration,
    pub(crate) heartbeat_timeout: Duration,
    pub(crate) timeout: Option<Duration>,
}

impl Client {
    /// A client for one `host:port`, with the defaults. See [`ClientBuilder::build`].
    pub fn new(address: impl Into<String>) -> Result<Self> {
        Self::builder([address]).build()
    }

    /// Starts on a client for these addresses, each `host:port` or an `http` or `https` URL. It
    /// uses the first until that fails, and then the next.
    pub fn builder(addresses: impl IntoIterator<Item = impl Into<String>>) -> ClientBuilder {
        ClientBuilder::new(addresses.into_iter().map(Into::into).collect())
    }

    /// A clone whose calls fail with `DeadlineExceeded` after this long, retries included. For a
    /// call that streams, this covers only its opening.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self.clone() }
    }

    pub(crate) fn request<M>(&self, message: M) -> Request<M> {
        let mut request = Request::new(message);
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        if self.local_reads {
            request
                .metadata_mut()
                .insert("fourfold-read", AsciiMetadataValue::from_static("local"));
        }
        request
    }

    /// Sends a message, which has its `request_id` if it needs one, until there is an answer. It is
    /// routed by `key`.
    pub(crate) async fn call<M: Clone, R, F>(
        &self,
        key: Option<&str>,
        message: &M,
        send: impl Fn(Channel, Request<M>) -> F,
    ) -> Result<R>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        // tonic's futures take kilobytes, which would otherwise be copied into the caller's.
        self.retry(key, |connection| {
            let call = Box::pin(send(connection.channel.clone(), self.request(message.clone())));
            async { call.await.map(Response::into_inner) }
        })
        .await
    }

    /// As `call`, but through the pipeline if that is on and suits the message.
    pub(crate) async fn command<C: AsCommand + FirstKey, F>(
        &self,
        message: &C,
        send: impl Fn(Channel, Request<C>) -> F,
    ) -> Result<C::Response>
    where
        F: Future<Output = Result<Response<C::Response>, Status>>,
    {
        if !self.pipelining || !message.suits_a_pipeline() {
            return self.call(message.first_key(), message, send).await;
        }
        let deadline = self.timeout.and_then(|limit| Instant::now().checked_add(limit));
        self.retry(message.first_key(), |connection| {
            let pipeline = connection.pipeline(|| self.request(()));
            async move { pipeline.call(message, deadline.map(|it| it - Instant::now())).await }
        })
        .await
    }

    async fn retry<R, F>(&self, mut key: Option<&str>, send: impl Fn(&Connection) -> F) -> Result<R>
    where
        F: Future<Output = Result<R, Status>>,
    {
        let attempts = async {
            let mut retry = Retry::within(self.retry_budget);
            loop {
                let connection = self.router.choose(self, key);
                let error = match connection.attempt(send(&connection)).await {
                    Ok(response) => {
                        connection.answered();
                        return Ok(response);
                    }
                    Err(error) => error,
                };
                if self.router.report(&connection, &error) {
                    key = None;
                } else {
                    retry.after(error).await?;
                }
            }
        };
        match self.timeout {
            None => attempts.await,
            Some(limit) => tokio::time::timeout(limit, attempts).await.unwrap_or_else(|_| {
                Err(Status::deadline_exceeded(format!("no answer in {limit:?}")).into())
            }),
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
