//! The server's end of HTTP/2.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

pub type Connection = Either<TcpStream, TlsStream<TcpStream>>;

/// HTTP/2's windows start at 64 KiB, which would make a large batch wait for a round trip.
pub const STREAM_WINDOW_BYTES: u32 = 2 << 20;
pub const CONNECTION_WINDOW_BYTES: u32 = 8 << 20;
const FRAME_BYTES: u32 = 256 << 10;
/// A peer that is silent for this long is pinged, and dropped if it is silent as long again.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// The default of 20 cuts off a proxy that cancels a burst of calls.
const EARLY_RESETS: usize = 1024;

/// Answers calls until the peer goes. After `closing`, it takes no new ones.
pub async fn serve_http2<F, B>(
    connection: Connection,
    closing: CancellationToken,
    answer: impl Fn(http::Request<Incoming>) -> F,
) -> io::Result<()>
where
    F: Future<Output = Result<http::Response<B>, Infallible>> + Send + 'static,
    B: http_body::Body<Data = Bytes, Error = tonic::Status> + Send + 'static,
{
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        // At such a limit, 200 by default, clients wait in silence. Ours refuse, and say why.
        .max_concurrent_streams(None)
        .max_pending_accept_reset_streams(EARLY_RESETS)
        .keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .auto_date_header(false);
    let mut served = pin!(builder.serve_connection(TokioIo::new(connection), service_fn(answer)));
    if let Some(ended) = closing.run_until_cancelled(served.as_mut()).await {
        return ended.map_err(io::Error::other);
    }
    served.as_mut().graceful_shutdown();
    served.await.map_err(io::Error::other)
}
