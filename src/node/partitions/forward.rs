//! The standing stream of calls to each other node.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::stream::{self, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::fragments::{self, Joiner};
use crate::api::{Error, Result};
use crate::format::{ForwardRequest, Fragment};
use crate::replication::Peer;

#[derive(Default)]
pub struct Forwarder(Mutex<BTreeMap<u64, Arc<Line>>>);

struct Line {
    sender: fragments::Sender,
    callers: Arc<Mutex<Callers>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Callers {
    waiting: HashMap<u64, oneshot::Sender<Bytes>>,
    last_tag: u64,
    has_ended: bool,
}

/// Cancels the call at the other node, if it is dropped before the reply has come.
struct Awaited<'a>(&'a Line, u64);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        let Self(line, tag) = *self;
        if line.callers.lock().waiting.remove(&tag).is_some() {
            line.sender.cancel(tag);
        }
    }
}

impl Forwarder {
    /// Sends an encoded `PartitionCall`, and returns the encoded reply.
    pub async fn call(&self, root: &Peer, node_id: u64, call: Bytes) -> Result<Bytes> {
        let line = self.line(root, node_id);
        let (reply, replied) = oneshot::channel();
        let tag = line.callers.lock().add(reply).ok_or_else(Error::no_quorum)?;
        let _awaited = Awaited(&line, tag);
        line.sender.send(tag, call).await;
        replied.await.map_err(|_| Error::outcome_unknown("another node fell silent"))
    }

    pub fn close(&self) {
        self.0.lock().clear();
    }

    fn line(&self, root: &Peer, node_id: u64) -> Arc<Line> {
        let mut lines = self.0.lock();
        let is_sound = |it: &&Arc<Line>| !it.sender.is_closed() && !it.callers.lock().has_ended;
        if let Some(line) = lines.get(&node_id).filter(is_sound) {
            return line.clone();
        }
        let (sender, frames) = fragments::channel();
        let callers = Arc::<Mutex<Callers>>::default();
        let task = tokio::spawn(run(root.clone(), node_id, frames, callers.clone()));
        let line = Arc::new(Line { sender, callers, _task: AbortOnDropHandle::new(task) });
        lines.insert(node_id, line.clone());
        line
    }
}

impl Callers {
    fn add(&mut self, reply: oneshot::Sender<Bytes>) -> Option<u64> {
        self.last_tag += 1;
        (!self.has_ended)
            .then(|| self.waiting.insert(self.last_tag, reply))
            .and(Some(self.last_tag))
    }
}

async fn run(
    root: Peer,
    node_id: u64,
    frames: impl Stream<Item = Vec<Fragment>> + Send + 'static,
    callers: Arc<Mutex<Callers>>,
) {
    let opened = root.call(node_id, true, |mut client, route| async move {
        let first = ForwardRequest { route, fragments: Vec::new() };
        let later = frames.map(|fragments| ForwardRequest { route: None, fragments });
        client.forward(stream::iter([first]).chain(later)).await
    });
    if let Ok(mut replies) = opened.await {
        let mut joiner = Joiner::default();
        while let Ok(Some(frame)) = replies.message().await {
            for fragment in frame.fragments {
                let tag = fragment.tag;
                if let Some(reply) = joiner.add(fragment) {
                    _ = callers.lock().waiting.remove(&tag).map(|caller| caller.send(reply));
                }
            }
        }
    }
    *callers.lock() = Callers { has_ended: true, ..Callers::default() };
}
