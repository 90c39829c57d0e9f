//! Accepting connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::tls::ServerTls;
use crate::api::{Reason, Result};
use crate::net::Connection;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);
/// The kernel would otherwise keep megabytes for each client that does not read, on our cgroup's account.
#[cfg(target_os = "linux")]
const UNSENT_BYTES: u32 = 128 << 10;
/// The wait after a failed accept.
const PAUSE: Duration = Duration::from_millis(100);

/// This many connections over the limit are kept for this long, to be told why they are refused.
const REFUSED_MAX: usize = 64;
const REFUSAL_TIME: Duration = Duration::from_secs(1);

/// A limit on connections, which listeners can share.
#[derive(Clone, Debug)]
pub struct ConnectionLimit {
    limit: usize,
    accepted: Arc<Semaphore>,
    refused: Arc<Semaphore>,
}

/// A connection counts for as long as this lives.
struct Slot {
    _permit: OwnedSemaphorePermit,
    /// An error for a connection that is over the limit.
    admission: Result<()>,
}

impl ConnectionLimit {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            accepted: Semaphore::new(limit).into(),
            refused: Semaphore::new(REFUSED_MAX).into(),
        }
    }

    pub fn open_connections(&self) -> usize {
        self.limit - self.accepted.available_permits()
    }

    /// `None` if there is no room even to refuse it.
    fn slot(&self) -> Option<Slot> {
        if let Ok(permit) = self.accepted.clone().try_acquire_owned() {
            return Some(Slot { _permit: permit, admission: Ok(()) });
        }
        let permit = self.refused.clone().try_acquire_owned().ok()?;
        let message =
            format!("the server has {} connections, which is its --max-connections", self.limit);
        Some(Slot { _permit: permit, admission: Err(Reason::Overloaded.error(message)) })
    }
}

pub struct Listener {
    socket: TcpListener,
    tls: Option<ServerTls>,
    limit: ConnectionLimit,
}

impl Listener {
    pub async fn bind(
        address: &str,
        tls: Option<ServerTls>,
        limit: ConnectionLimit,
    ) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address).await;
        Ok(Self {
            socket: socket.with_context(|| format!("cannot listen on {address}"))?,
            tls,
            limit,
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Accepts until `closing`, and then waits for the connections to end. One that is over the
    /// limit is given the error to pass on.
    pub async fn serve<F>(
        self,
        closing: CancellationToken,
        serve: impl Fn(Connection, Result<()>) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = io::Result<()>> + Send,
    {
        let Self { socket, tls, limit } = self;
        let serve = Arc::new(serve);
        let mut tasks = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                () = closing.cancelled() => break,
                Some(_) = tasks.join_next() => continue,
                accepted = socket.accept() => accepted,
            };
            let Ok((stream, peer)) =
                accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept"))
            else {
                tokio::time::sleep(PAUSE).await;
                continue;
            };
            let Some(slot) = limit.slot() else { continue };
            let serve = serve.clone();
            let tls = tls.clone();
            tasks.spawn(async move {
                let served = async {
                    let connection = Box::pin(set_up(stream, tls)).await?;
                    Box::pin(serve(connection, slot.admission.clone())).await
                };
                let ended = match slot.admission {
                    Ok(()) => served.await,
                    Err(_) => timeout(REFUSAL_TIME, served).await.unwrap_or(Ok(())),
                };
                if let Err(error) = ended {
                    tracing::debug!(%peer, %error, "a connection failed");
                }
                drop(slot);
            });
        }
        drop(socket);
        while tasks.join_next().await.is_some() {}
    }
}

async fn set_up(stream: TcpStream, tls: Option<ServerTls>) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES)?;
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(match tls {
        None => Either::Left(stream),
        Some(tls) => Either::Right(timeout(HANDSHAKE_TIME, tls.acceptor().accept(stream)).await??),
    })
}
