//! What one connection has in flight, so that its excess falls on it alone.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio_util::sync::CancellationToken;
use tonic::Code;

use crate::api::Result;
use crate::node::{Charge, Node, SMALL_BYTES, STALL_TIME};

/// A connection with no more than this in flight never has a small call refused.
const FREE_CALLS: u64 = 16;
const FREE_UNSENT_BYTES: u64 = 256 << 10;

pub struct Backlog {
    pub node: Arc<Node>,
    /// Calls whose replies have not begun.
    calls: AtomicU64,
    unsent_bytes: AtomicU64,
    sent_bytes: AtomicU64,
    /// Has the connection send GOAWAY.
    leave: CancellationToken,
}

pub struct OpenCall<'a>(&'a Backlog);

/// A message that counts until the transport has let go of all of it.
pub struct Unsent {
    backlog: Arc<Backlog>,
    charge: Charge,
}

impl Backlog {
    pub fn new(node: Arc<Node>, leave: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            node,
            calls: 0.into(),
            unsent_bytes: 0.into(),
            sent_bytes: 0.into(),
            leave,
        })
    }

    /// After `UNAVAILABLE` the client is told to dial again, and a balancer may give it another node.
    pub fn note_outcome(&self, code: Code) {
        if code == Code::Unavailable {
            self.leave.cancel();
        }
    }

    pub fn open_call(&self) -> Result<OpenCall<'_>> {
        // Small replies never wait for room, so only this stops a client that asks and does not read.
        if self.unsent_bytes.load(Relaxed) > FREE_UNSENT_BYTES && self.node.replies.is_overdrawn() {
            return Err(self.node.replies.refuse());
        }
        self.calls.fetch_add(1, Relaxed);
        Ok(OpenCall(self))
    }

    /// Whether there is room for a request of which this much has come.
    pub fn check_request(&self, bytes: u64) -> Result<()> {
        if bytes <= SMALL_BYTES && self.calls.load(Relaxed) <= FREE_CALLS {
            return Ok(());
        }
        self.node.requests.check(bytes)
    }

    pub fn hold(self: &Arc<Self>, bytes: u64) -> Unsent {
        self.unsent_bytes.fetch_add(bytes, Relaxed);
        Unsent { backlog: self.clone(), charge: self.node.replies.charge(bytes) }
    }

    /// Resolves if the connection must be closed. A stalled call is reset sooner, but that frees
    /// nothing if the socket itself is not read.
    pub async fn eviction(&self) {
        let sent = || (self.unsent_bytes.load(Relaxed) > 0).then(|| self.sent_bytes.load(Relaxed));
        self.node.replies.eviction(3 * STALL_TIME, sent).await;
    }
}

impl Unsent {
    pub fn note_sent(&self, bytes: u64) {
        self.backlog.sent_bytes.fetch_add(bytes, Relaxed);
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.backlog.unsent_bytes.fetch_sub(self.charge.bytes(), Relaxed);
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        self.0.calls.fetch_sub(1, Relaxed);
    }
}
