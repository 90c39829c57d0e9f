//! RESP connections.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Backend, FrameParser, Session};
use crate::api::reply::Response;
use crate::api::{
    self, Command, ExecuteRequest, ExecuteResponse, REQUEST_BYTES_MAX, StatusResponse,
};
use crate::node::{Caller, Node};

const READ_BYTES: usize = 16 << 10;

/// A buffer that grew past this is freed once it is empty.
const IDLE_BUFFER_BYTES: usize = 256 << 10;

/// Closing a socket with unread input resets it, which can take the last reply with it.
const LINGER: Duration = Duration::from_secs(1);

/// The wait after a failed accept, which usually means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

impl Backend for Caller {
    fn check(&self, command: &Command) -> api::Result<()> {
        Self::check(self, command)
    }

    async fn execute(&self, command: Command) -> api::Result<Response> {
        Self::execute(self, command).await
    }

    async fn execute_all(&self, commands: Vec<Command>) -> api::Result<ExecuteResponse> {
        self.execute_batch(ExecuteRequest { commands, ..Default::default() }).await
    }

    async fn status(&self) -> api::Result<StatusResponse> {
        Ok(self.node().status())
    }
}

/// Serves until `closing`, and then until each connection has had its replies.
pub async fn serve(listener: TcpListener, node: Arc<Node>, closing: CancellationToken) {
    let reply_bytes = node.settings().unpaged_reply_bytes;
    let (caller, mut connections, mut last_id) =
        (Caller::new(node, reply_bytes), JoinSet::new(), 0);
    loop {
        tokio::select! {
            () = closing.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => {
                    last_id += 1;
                    let session = Session::new(caller.clone(), last_id);
                    connections.spawn(converse(socket, session, reply_bytes as usize, closing.clone()));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a RESP connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

/// Commands go on running while up to `output_bytes_max` is unsent, since many clients send a whole
/// pipeline before they read anything.
async fn converse(
    socket: TcpStream,
    mut session: Session<Caller>,
    output_bytes_max: usize,
    closing: CancellationToken,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut link =
        Link { socket, input: BytesMut::new(), output: BytesMut::new(), has_hung_up: false };
    let mut parser = FrameParser::new(REQUEST_BYTES_MAX);
    loop {
        if session.is_idle() && !closing.is_cancelled() {
            take_requests(&mut link.input, &mut parser, &mut session);
        }
        if !session.is_idle() && link.output.len() < output_bytes_max {
            let may_block = session.may_block();
            let replies = tokio::select! {
                biased;
                replies = session.advance() => replies,
                ended = link.exchange_until_hung_up(), if may_block => return ended,
            };
            replies
                .into_iter()
                .for_each(|(value, protocol)| value.encode(protocol, &mut link.output));
            if session.is_idle() {
                link.send_without_waiting()?;
            }
        } else if session.is_idle() && (session.has_ended() || link.has_hung_up) {
            return link.finish(LINGER).await;
        } else if closing.run_until_cancelled(link.exchange()).await.transpose()?.is_none() {
            return link.finish(Duration::ZERO).await;
        }
    }
}

fn take_requests(input: &mut BytesMut, parser: &mut FrameParser, session: &mut Session<Caller>) {
    while session.has_room() {
        match parser.parse(input, |words| session.accept(words)) {
            Ok(Some(len)) => input.advance(len),
            Ok(None) => break,
            Err(fault) => session.end_with(fault),
        }
    }
}

struct Link {
    socket: TcpStream,
    input: BytesMut,
    output: BytesMut,
    has_hung_up: bool,
}

impl Link {
    /// Sends or receives a little, whichever can be done first.
    async fn exchange(&mut self) -> io::Result<()> {
        for buffer in [&mut self.input, &mut self.output] {
            if buffer.is_empty() && buffer.try_reclaim(IDLE_BUFFER_BYTES) {
                *buffer = BytesMut::new();
            }
        }
        self.input.reserve(READ_BYTES);
        let can_take_more = !self.has_hung_up && self.input.len() < REQUEST_BYTES_MAX + READ_BYTES;
        let (mut reader, mut writer) = self.socket.split();
        tokio::select! {
            biased;
            sent = writer.write_buf(&mut self.output), if !self.output.is_empty() => sent.map(drop)?,
            read = reader.read_buf(&mut self.input), if can_take_more => self.has_hung_up = read? == 0,
            else => std::future::pending().await,
        }
        Ok(())
    }

    async fn exchange_until_hung_up(&mut self) -> io::Result<()> {
        while !self.has_hung_up || !self.output.is_empty() {
            self.exchange().await?;
        }
        Ok(())
    }

    fn send_without_waiting(&mut self) -> io::Result<()> {
        match self.socket.try_write(&self.output) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            sent => sent.map(|len| self.output.advance(len)),
        }
    }

    async fn finish(mut self, linger: Duration) -> io::Result<()> {
        self.input = BytesMut::new();
        self.socket.write_all_buf(&mut self.output).await?;
        self.socket.shutdown().await?;
        _ = tokio::time::timeout(linger, tokio::io::copy(&mut self.socket, &mut tokio::io::sink()))
            .await;
        Ok(())
    }
}
