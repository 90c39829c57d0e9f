//! A RESP connection's socket and buffers, which count as bytes in flight.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::io::{poll_read_buf, poll_write_buf};

use crate::api;
use crate::net::Connection;
use crate::node::{Budget, Charge, Node};

const READ_BYTES: usize = 16 << 10;
/// A buffer that grew past this is freed once it is empty.
const IDLE_BUFFER_BYTES: usize = 256 << 10;

pub struct Link {
    socket: Connection,
    pub input: BytesMut,
    pub output: BytesMut,
    pub has_hung_up: bool,
    pub frame_bytes_max: usize,
    requests: (Budget, Charge),
    replies: (Budget, Charge),
}

impl Link {
    pub fn new(socket: Connection, node: &Node) -> Self {
        let [requests, replies] =
            [&node.requests, &node.replies].map(|it| (it.clone(), it.charge(0)));
        Self {
            socket,
            input: BytesMut::new(),
            output: BytesMut::new(),
            has_hung_up: false,
            frame_bytes_max: node.settings().largest_request_bytes,
            requests,
            replies,
        }
    }

    pub fn account(&mut self) {
        self.requests.1.set(self.input.len() as u64);
        self.replies.1.set(self.output.len() as u64);
    }

    /// Whether there is room for the input so far.
    pub fn check_budget(&self) -> api::Result<()> {
        self.requests.0.check(self.input.len() as u64)
    }

    pub fn has_room_for_output(&self, bytes_max: usize) -> bool {
        self.output.len() < bytes_max
            && (self.output.is_empty() || self.replies.0.check(u64::MAX).is_ok())
    }

    /// Sends or receives a little, whichever can be done first.
    pub async fn exchange(&mut self) -> io::Result<()> {
        for buffer in [&mut self.input, &mut self.output] {
            if buffer.is_empty() && buffer.try_reclaim(IDLE_BUFFER_BYTES) {
                *buffer = BytesMut::new();
            }
        }
        self.input.reserve(READ_BYTES);
        // Input that nobody is parsing yet waits in the socket while the budget is spent.
        let can_take_more = !self.has_hung_up
            && self.input.len() < self.frame_bytes_max + READ_BYTES
            && (self.output.is_empty() || self.check_budget().is_ok());
        poll_fn(|context| {
            if self.poll_send(context)?.is_ready() {
                return Poll::Ready(Ok::<_, io::Error>(()));
            } else if !can_take_more {
                return Poll::Pending;
            }
            self.has_hung_up =
                ready!(poll_read_buf(Pin::new(&mut self.socket), context, &mut self.input))? == 0;
            Poll::Ready(Ok(()))
        })
        .await?;
        self.account();
        Ok(())
    }

    pub async fn exchange_until_hung_up(&mut self) -> io::Result<()> {
        while !self.has_hung_up || !self.output.is_empty() {
            self.exchange().await?;
            self.check_budget().map_err(io::Error::other)?;
        }
        Ok(())
    }

    pub fn send_without_waiting(&mut self) -> io::Result<()> {
        _ = self.poll_send(&mut Context::from_waker(Waker::noop()))?;
        self.account();
        Ok(())
    }

    pub async fn finish(mut self, linger: Duration) -> io::Result<()> {
        self.input = BytesMut::new();
        self.account();
        self.socket.write_all_buf(&mut self.output).await?;
        self.socket.shutdown().await?;
        _ = tokio::time::timeout(linger, tokio::io::copy(&mut self.socket, &mut tokio::io::sink()))
            .await;
        Ok(())
    }

    /// Ready if some output was taken. With none, it still pushes out what TLS holds back.
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let socket = Pin::new(&mut self.socket);
        if self.output.is_empty() {
            ready!(socket.poll_flush(context))?;
            return Poll::Pending;
        }
        poll_write_buf(socket, context, &mut self.output).map_ok(drop)
    }
}
