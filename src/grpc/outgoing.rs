//! A message on its way through HTTP/2, which says that it has sent some bytes only by dropping them.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::backlog::{Backlog, Unsent};
use crate::net::reset_call_if;
use crate::node::{SMALL_BYTES, STALL_TIME};

/// A message is handed over in pieces, so that a slow reader can be told from a stalled one.
const PIECE_BYTES: usize = 2 * SMALL_BYTES as usize;
/// About what the transport keeps for a call, with tonic's buffer.
const CALL_BYTES: u64 = 2048;

/// A message that must have left before its call goes on.
pub struct Outgoing {
    /// What has not been handed over.
    rest: Option<(Bytes, Arc<Progress>)>,
    left: oneshot::Receiver<()>,
}

struct Progress {
    sent_bytes: AtomicU64,
    /// A subscription's slot pays for a small frame.
    unsent: Option<Unsent>,
    _left: oneshot::Sender<()>,
}

/// Bytes that call `on_sent` when they are dropped.
struct Piece<F: FnMut(u64)> {
    bytes: Bytes,
    on_sent: F,
}

/// A small unary reply, which is counted and not waited for.
pub fn counted(bytes: Bytes, backlog: &Arc<Backlog>) -> Bytes {
    let unsent = backlog.hold(CALL_BYTES + bytes.len() as u64);
    Bytes::from_owner(Piece { bytes, on_sent: move |len| unsent.note_sent(CALL_BYTES + len) })
}

impl Outgoing {
    /// If the message is large, the call is reset once it has stalled while others wait for room.
    pub fn new(bytes: Bytes, backlog: &Arc<Backlog>) -> Self {
        let len = bytes.len() as u64;
        let (sender, left) = oneshot::channel();
        let unsent = (len > SMALL_BYTES).then(|| backlog.hold(len));
        let progress = Arc::new(Progress { sent_bytes: 0.into(), unsent, _left: sender });
        if progress.unsent.is_some() {
            let budget = backlog.node.replies.clone();
            let progress = Arc::downgrade(&progress);
            let sent = move || Some(progress.upgrade()?.sent_bytes.load(Relaxed));
            reset_call_if(async move { budget.watch(STALL_TIME, sent).await });
        }
        Self { rest: Some((bytes, progress)), left }
    }

    /// Gives `None` once every piece has been sent.
    pub fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let Some((mut rest, progress)) = self.rest.take() else {
            return Pin::new(&mut self.left).poll(context).map(|_| None);
        };
        let bytes = rest.split_to(rest.len().min(PIECE_BYTES));
        if !rest.is_empty() {
            self.rest = Some((rest, progress.clone()));
        }
        let on_sent = move |len| {
            progress.sent_bytes.fetch_add(len, Relaxed);
            progress.unsent.iter().for_each(|unsent| unsent.note_sent(len));
        };
        Poll::Ready(Some(Bytes::from_owner(Piece { bytes, on_sent })))
    }
}

impl<F: FnMut(u64)> AsRef<[u8]> for Piece<F> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl<F: FnMut(u64)> Drop for Piece<F> {
    fn drop(&mut self) {
        (self.on_sent)(self.bytes.len() as u64);
    }
}
