//! A server stream that outlives its connections.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Response, Status, Streaming};

use crate::connections::Connection;
use crate::retry::Retry;
use crate::{Client, Result};

pub(crate) type Opened<Frame> = Result<Response<Streaming<Frame>>, Status>;

/// A request whose stream can be taken up again after a break.
pub(crate) trait Resumable: Send + 'static {
    type Frame: Send;

    /// The key by which the stream is routed.
    fn key(&self) -> Option<&str>;

    fn open(
        &mut self,
        client: &Client,
        channel: Channel,
    ) -> impl Future<Output = Opened<Self::Frame>> + Send;

    /// Becomes the request that goes on after this frame.
    fn advance(&mut self, frame: &Self::Frame);
}

/// The request's frames, until an error that retrying cannot cure. The first must come within the
/// retry budget, so that a wrong address is reported. After it, reconnecting goes on for ever.
pub(crate) fn subscribe<R: Resumable>(
    client: &Client,
    request: R,
) -> BoxStream<'static, Result<R::Frame>> {
    let subscription = Subscription {
        client: client.clone(),
        request,
        retry: Retry::within(client.retry_budget),
        has_started: false,
        open: None,
    };
    stream::try_unfold(subscription, |mut it| async { Ok(Some((it.next().await?, it))) }).boxed()
}

struct Subscription<R: Resumable> {
    client: Client,
    request: R,
    retry: Retry,
    has_started: bool,
    open: Option<(Arc<Connection>, Streaming<R::Frame>)>,
}

impl<R: Resumable> Subscription<R> {
    async fn next(&mut self) -> Result<R::Frame> {
        loop {
            let (connection, stream) = match self.open.take() {
                Some((connection, stream)) => (connection, Some(stream)),
                None => (self.client.router.choose(&self.client, self.request.key()), None),
            };
            // A stream that breaks right after its first frame has not recovered.
            let is_progress = stream.is_some() || !self.has_started;
            match Self::receive(&self.client, &mut self.request, &connection, stream).await {
                Ok((frame, stream)) => {
                    if is_progress {
                        self.retry = Retry::forever();
                    }
                    connection.answered();
                    self.has_started = true;
                    self.request.advance(&frame);
                    self.open = Some((connection, stream));
                    return Ok(frame);
                }
                Err(error) => {
                    if !self.client.router.report(&connection, &error) {
                        self.retry.after(error).await?;
                    }
                }
            }
        }
    }

    /// The clock starts only when a frame is wanted, so the caller's own work does not count.
    async fn receive(
        client: &Client,
        request: &mut R,
        connection: &Connection,
        stream: Option<Streaming<R::Frame>>,
    ) -> Result<(R::Frame, Streaming<R::Frame>)> {
        let receive = async {
            let mut stream = match stream {
                Some(stream) => stream,
                None => {
                    let open = request.open(client, connection.channel.clone());
                    connection.attempt(Box::pin(open)).await?.into_inner()
                }
            };
            // The request sets no limit, so an end is a break.
            let frame = stream.message().await?;
            Ok((frame.ok_or_else(|| Status::unavailable("the stream ended"))?, stream))
        };
        let limit = client.heartbeat_timeout;
        let silence = |_| Status::unavailable(format!("no frame in {limit:?}"));
        timeout(limit, receive).await.map_err(silence)?
    }
}
