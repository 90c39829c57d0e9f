//! The server's end of HTTP/2.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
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

tokio::task_local! {
    static RESET: RefCell<Option<BoxFuture<'static, bool>>>;
}

/// Has the current call's stream reset, and what it has not sent dropped, if `verdict` gives true.
/// A body cannot do that with an error, since hyper does not poll it while the peer has no window.
pub fn reset_call_if(verdict: impl Future<Output = bool> + Send + 'static) {
    RESET.with(|reset| reset.replace(Some(Box::pin(verdict))));
}

/// Runs each call as a task that `reset_call_if` can end.
#[derive(Clone)]
struct Calls;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Calls {
    fn execute(&self, call: F) {
        let verdict = poll_fn(|context| {
            RESET.with(|reset| {
                let mut reset = reset.borrow_mut();
                let Some(verdict) = &mut *reset else { return Poll::Pending };
                if ready!(verdict.as_mut().poll(context)) {
                    return Poll::Ready(());
                }
                *reset = None;
                Poll::Pending
            })
        });
        tokio::spawn(RESET.scope(RefCell::new(None), async {
            tokio::select! {
                biased;
                () = call => {}
                () = verdict => {}
            }
        }));
    }
}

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
    let mut builder = http2::Builder::new(Calls);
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
