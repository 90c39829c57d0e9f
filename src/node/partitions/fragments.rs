//! Many tagged messages of any size on one stream. Short ones share a frame, and pass a long one.

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use futures_util::stream::{self, Stream};
use tokio::sync::mpsc::{self, error::TrySendError};

use crate::format::Fragment;

const FRAGMENT_BYTES: usize = 256 << 10;
/// This many fit in a message between nodes.
const FRAGMENTS_QUEUED: usize = 128;

#[derive(Clone)]
pub struct Sender(mpsc::Sender<Fragment>);

/// Each item of the stream is what has come since the last.
pub fn channel() -> (Sender, impl Stream<Item = Vec<Fragment>> + Send + 'static) {
    let (sender, queue) = mpsc::channel(FRAGMENTS_QUEUED);
    let frames = stream::unfold(queue, async |mut queue| {
        let mut fragments = vec![queue.recv().await?];
        // The tasks that are ready get to add theirs.
        tokio::task::yield_now().await;
        fragments.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(FRAGMENTS_QUEUED));
        Some((fragments, queue))
    });
    (Sender(sender), frames)
}

impl Sender {
    /// Returns false if the stream has ended.
    pub async fn send(&self, tag: u64, mut message: Bytes) -> bool {
        if message.len() <= FRAGMENT_BYTES {
            return self
                .0
                .send(Fragment { tag, data: message, ..Fragment::default() })
                .await
                .is_ok();
        }
        // A caller that gives up must not leave half a message at the other end.
        let sender = self.0.clone();
        let send_all = async move {
            while !message.is_empty() {
                let data = message.split_to(FRAGMENT_BYTES.min(message.len()));
                sender
                    .send(Fragment { tag, data, has_more: !message.is_empty(), cancels: false })
                    .await
                    .ok()?;
            }
            Some(())
        };
        matches!(tokio::spawn(send_all).await, Ok(Some(())))
    }

    pub fn cancel(&self, tag: u64) {
        let sender = self.0.clone();
        let cancel = Fragment { tag, cancels: true, ..Fragment::default() };
        // It goes ahead of whatever its caller sends next, unless the queue is full.
        if let Err(TrySendError::Full(cancel)) = sender.try_send(cancel) {
            tokio::spawn(async move { sender.send(cancel).await });
        }
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

/// The messages that have come in part.
#[derive(Default)]
pub struct Joiner(HashMap<u64, BytesMut>);

impl Joiner {
    /// Returns the message that this fragment ends.
    pub fn add(&mut self, Fragment { tag, data, has_more, .. }: Fragment) -> Option<Bytes> {
        if !has_more && !self.0.contains_key(&tag) {
            return Some(data);
        }
        self.0.entry(tag).or_default().extend_from_slice(&data);
        if has_more { None } else { self.0.remove(&tag).map(BytesMut::freeze) }
    }
}
