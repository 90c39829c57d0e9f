//! A RESP connection's socket and buffers, which count as bytes in flight.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::io::{poll_read_buf, poll_write_buf};

use crate::api;
use crate::blocking::in_place;
use crate::net::Connection;
use crate::node::{Charge, Node, STALL_TIME};

const READ_BYTES: usize = 16 << 10;
/// What has come is read up to here at once, so that a pipeline shares a sync and a read barrier.
const READ_AHEAD_BYTES: usize = 256 << 10;
/// A buffer that grew past this is replaced once it is nearly empty.
const IDLE_BUFFER_BYTES: usize = 2 * READ_BYTES + 1;

pub struct Link<'a> {
    socket: Connection,
    pub input: BytesMut,
    pub output: BytesMut,
    pub has_hung_up: bool,
    pub frame_bytes_max: usize,
    /// For `input`, for the commands that were parsed from it, and for `output`.
    input_charge: Charge,
    commands_charge: Charge,
    output_charge: Charge,
    traffic: &'a Traffic,
}

/// What tells whether a client has stalled, and holds anything that others could use.
#[derive(Default)]
pub struct Traffic {
    received_bytes: AtomicU64,
    sent_bytes: AtomicU64,
    /// Whether a large request or transaction waits for the client, and not for the server.
    holds_requests: AtomicBool,
    holds_replies: AtomicBool,
}

impl Traffic {
    /// Resolves if the connection must be closed.
    pub async fn eviction(&self, node: &Node) {
        let moved = |holds: &AtomicBool, bytes: &AtomicU64| {
            holds.load(Relaxed).then(|| bytes.load(Relaxed))
        };
        tokio::select! {
            () = node.requests.eviction(STALL_TIME, || moved(&self.holds_requests, &self.received_bytes)) => {}
            () = node.replies.eviction(STALL_TIME, || moved(&self.holds_replies, &self.sent_bytes)) => {}
        }
    }
}

/// A buffer keeps its memory as it drains, so its charge falls only when it is replaced.
fn account(buffer: &mut BytesMut, charge: &mut Charge) {
    if buffer.len() > READ_BYTES {
        charge.set(charge.bytes().max(buffer.len() as u64));
        return;
    }
    if buffer.try_reclaim(IDLE_BUFFER_BYTES) {
        *buffer = BytesMut::from(&buffer[..]);
    }
    // The connection's own allowance covers this little.
    charge.set(0);
}

impl<'a> Link<'a> {
    pub fn new(socket: Connection, node: &Node, traffic: &'a Traffic) -> Self {
        Self {
            socket,
            input: BytesMut::new(),
            output: BytesMut::new(),
            has_hung_up: false,
            frame_bytes_max: node.settings().largest_request_bytes,
            input_charge: node.requests.charge(0),
            commands_charge: node.requests.charge(0),
            output_charge: node.replies.charge(0),
            traffic,
        }
    }

    pub fn account(&mut self) {
        account(&mut self.input, &mut self.input_charge);
        account(&mut self.output, &mut self.output_charge);
        self.traffic.holds_replies.store(self.output_charge.bytes() > 0, Relaxed);
    }

    /// Counts what the session holds.
    pub fn account_commands(&mut self, bytes: usize) {
        self.commands_charge.set(if bytes > READ_BYTES { bytes as u64 } else { 0 });
    }

    /// Whether there is room for the input so far.
    pub fn check_budget(&self) -> api::Result<()> {
        if self.input.len() <= READ_BYTES {
            return Ok(());
        }
        self.input_charge.budget().check(u64::MAX)
    }

    /// While the budget is spent, a pipeline is parsed a little at a time.
    pub fn has_room_for_commands(&self, held_bytes: usize) -> bool {
        held_bytes < READ_BYTES || !self.commands_charge.budget().is_spent()
    }

    pub fn has_room_for_output(&self, bytes_max: usize) -> bool {
        self.output.len() < bytes_max
            && (self.output.is_empty() || !self.output_charge.budget().is_spent())
    }

    /// Adds to the output, which counts for about `bytes` more while that is being done.
    pub fn write(&mut self, bytes: usize, encode: impl FnOnce(&mut BytesMut)) {
        if bytes > READ_BYTES {
            self.output_charge
                .set(self.output_charge.bytes().max((self.output.len() + bytes) as u64));
        }
        in_place(bytes, || encode(&mut self.output));
        self.account();
    }

    /// Sends or receives a little, whichever can be done first.
    pub async fn exchange(&mut self) -> io::Result<()> {
        let holds_requests = self.input_charge.bytes() + self.commands_charge.bytes() > 0;
        self.traffic.holds_requests.store(holds_requests, Relaxed);
        self.input.reserve(READ_BYTES);
        // Input that nobody is parsing yet waits in the socket while the budget is spent.
        let can_take_more = !self.has_hung_up
            && self.input.len() < self.frame_bytes_max + READ_BYTES
            && (self.output.is_empty() || self.has_room_for_commands(self.input.len()));
        poll_fn(|context| {
            if self.poll_send(context)?.is_ready() {
                return Poll::Ready(Ok::<_, io::Error>(()));
            } else if !can_take_more {
                return Poll::Pending;
            }
            ready!(self.poll_receive(context))?;
            while self.input.len() == self.input.capacity()
                && self.input.len() < READ_AHEAD_BYTES
                && self.has_room_for_commands(self.input.len())
            {
                self.input.reserve(self.input.len());
                _ = self.poll_receive(context)?;
            }
            Poll::Ready(Ok(()))
        })
        .await?;
        self.traffic.holds_requests.store(false, Relaxed);
        self.account();
        Ok(())
    }

    /// Waits until the client has taken all but a little of the output.
    pub async fn drain(&mut self) -> io::Result<()> {
        while self.output.len() > READ_BYTES {
            self.exchange().await?;
        }
        Ok(())
    }

    /// Keeps much output moving during some work, or the client would seem to have stalled.
    pub async fn while_sending<T>(
        &mut self,
        mut work: Pin<&mut impl Future<Output = T>>,
    ) -> io::Result<T> {
        poll_fn(|context| {
            if let Poll::Ready(done) = work.as_mut().poll(context) {
                return Poll::Ready(Ok(done));
            }
            while self.output.len() > READ_BYTES {
                ready!(self.poll_send(context))?;
                self.account();
            }
            Poll::Pending
        })
        .await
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
        while !self.output.is_empty() {
            poll_fn(|context| self.poll_send(context)).await?;
        }
        self.account();
        self.socket.shutdown().await?;
        _ = tokio::time::timeout(linger, tokio::io::copy(&mut self.socket, &mut tokio::io::sink()))
            .await;
        Ok(())
    }

    /// The input must have room.
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let len = ready!(poll_read_buf(Pin::new(&mut self.socket), context, &mut self.input))?;
        self.traffic.received_bytes.fetch_add(len as u64, Relaxed);
        self.has_hung_up = len == 0;
        Poll::Ready(Ok(()))
    }

    /// Ready if some output was taken. With none, it still pushes out what TLS holds back.
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let socket = Pin::new(&mut self.socket);
        if self.output.is_empty() {
            ready!(socket.poll_flush(context))?;
            return Poll::Pending;
        }
        let len = ready!(poll_write_buf(socket, context, &mut self.output))?;
        self.traffic.sent_bytes.fetch_add(len as u64, Relaxed);
        Poll::Ready(Ok(()))
    }
}
