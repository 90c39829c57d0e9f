//! Pausing apply at a chosen record, while the log goes on.

use std::sync::Arc;

use tokio::sync::watch;

use super::types::{self, LogId};
use crate::storage::log::Position;

#[derive(Default)]
pub struct Gate {
    /// During a pause, the last record that may be applied.
    limit: watch::Sender<Option<Position>>,
    /// Sent after each record.
    progress: watch::Sender<()>,
}

/// Apply goes on when this is dropped.
pub struct Pause(Arc<Gate>);

impl Gate {
    /// A record that has passed the gate is still applied. There may be only one pause at a time.
    pub fn pause(self: &Arc<Self>) -> Pause {
        let earlier = self.limit.send_replace(Some(Position::default()));
        assert!(earlier.is_none(), "apply is paused already");
        Pause(self.clone())
    }

    /// Resolves once the state may advance to this record.
    pub async fn pass(&self, index: u64) {
        let is_open = |limit: &Option<Position>| limit.is_none_or(|it| index <= it.index);
        _ = self.limit.subscribe().wait_for(is_open).await;
    }

    pub fn note_applied(&self) {
        self.progress.send_replace(());
    }

    /// What a follower's Raft is told of the leader's commit index. Each rise takes a place in Raft's
    /// queue for apply, and with that queue full Raft would stop logging and voting.
    pub fn limit_commit(&self, committed: Option<LogId>) -> Option<LogId> {
        self.limit.borrow().map_or(committed, |limit| committed.min(types::log_id(limit)))
    }
}

impl Pause {
    /// Lets apply go on as far as this record, which must be committed.
    pub fn allow_through(&self, last: Position) {
        self.0.limit.send_replace(Some(last));
    }

    /// Resolves once `is_done`, which is asked again after each record.
    pub async fn wait_until(&self, is_done: impl Fn() -> bool) {
        _ = self.0.progress.subscribe().wait_for(|()| is_done()).await;
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.limit.send_replace(None);
    }
}
