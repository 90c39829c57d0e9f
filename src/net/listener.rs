//! Accepting connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::ServerTls;
use crate::api::{Reason, Result};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);
/// The wait after a failed accept.
const PAUSE: Duration = Duration::from_millis(100);

/// This many connections over the limit are kept for this long, to be told why they are refused.
const STANDING_ROOM: usize = 64;
const STANDING_TIME: Duration = Duration::from_secs(1);

pub type Connection = Either<TcpStream, TlsStream<TcpStream>>;

/// A limit on connections, which listeners can share.
#[derive(Clone, Debug)]
pub struct Seats {
    seats: Arc<Semaphore>,
    standing: Arc<Semaphore>,
    limit: usize,
}

impl Seats {
    pub fn new(limit: usize) -> Self {
        Self {
            seats: Semaphore::new(limit).into(),
            standing: Semaphore::new(STANDING_ROOM).into(),
            limit,
        }
    }

    pub fn taken(&self) -> usize {
        self.limit - self.seats.available_permits()
    }
}

pub struct Listener {
    socket: TcpListener,
    tls: Option<ServerTls>,
    seats: Seats,
}

impl Listener {
    pub async fn bind(address: &str, tls: Option<ServerTls>, seats: Seats) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address).await;
        Ok(Self {
            socket: socket.with_context(|| format!("cannot listen on {address}"))?,
            tls,
            seats,
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Accepts until `closing`, and then waits for the conversations to end. One that is over the
    /// limit is given the error to pass on.
    pub async fn serve<F>(
        self,
        closing: CancellationToken,
        converse: impl Fn(Connection, Result<()>) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = io::Result<()>> + Send,
    {
        let (Self { socket, tls, seats }, converse, mut tasks) =
            (self, Arc::new(converse), JoinSet::new());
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
            let (place, admission, time) = if let Ok(seat) = seats.seats.clone().try_acquire_owned()
            {
                (seat, Ok(()), Duration::MAX)
            } else if let Ok(place) = seats.standing.clone().try_acquire_owned() {
                let message = format!(
                    "the server has {} connections, which is its --max-connections",
                    seats.limit
                );
                (place, Err(Reason::Overloaded.error(message)), STANDING_TIME)
            } else {
                continue;
            };
            let (converse, tls) = (converse.clone(), tls.clone());
            tasks.spawn(async move {
                let talk = async {
                    Box::pin(converse(Box::pin(set_up(stream, tls)).await?, admission)).await
                };
                if let Ok(Err(error)) = timeout(time, talk).await {
                    tracing::debug!(%peer, %error, "a connection failed");
                }
                drop(place);
            });
        }
        drop(socket);
        while tasks.join_next().await.is_some() {}
    }
}

async fn set_up(stream: TcpStream, tls: Option<ServerTls>) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(match tls {
        None => Either::Left(stream),
        Some(tls) => Either::Right(timeout(HANDSHAKE_TIME, tls.acceptor().accept(stream)).await??),
    })
}
