//! Whether a replica is up to date, and the barrier that makes its reads linearizable.
//!
//! The cluster runs *rounds*: it has the leader confirm its place with a majority, and waits until
//! this node has applied that much. A read waits for a round that began after it did, so all that
//! arrive during one round share the next. A node whose round takes too long has lost contact.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{Notify, watch};

use crate::api::{Error, Reason, Result};

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Standing {
    /// Calls wait for the first round.
    #[default]
    Starting,
    Current,
    /// Calls are refused.
    Lost,
}

#[derive(Default)]
pub struct Contact {
    standing: watch::Sender<Standing>,
    begun: AtomicU64,
    finished: watch::Sender<u64>,
    wanted: Notify,
}

pub fn no_quorum() -> Error {
    Reason::NoQuorum
        .error("this node has no leader with a majority, or is far behind it; try another")
}

impl Contact {
    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.subscribe()
    }

    pub fn check(&self) -> Result<()> {
        if *self.standing.borrow() == Standing::Lost { Err(no_quorum()) } else { Ok(()) }
    }

    pub async fn lost(&self) {
        _ = self.standing().wait_for(|&it| it == Standing::Lost).await;
    }

    /// Resolves once this node has every write that was acknowledged before the call.
    pub(super) async fn barrier(&self) -> Result<()> {
        let (too_old, mut finished) =
            (self.begun.load(Ordering::SeqCst), self.finished.subscribe());
        self.wanted.notify_one();
        tokio::select! {
            _ = finished.wait_for(|&round| round > too_old) => Ok(()),
            () = self.lost() => Err(no_quorum()),
        }
    }

    /// Resolves when a read is waiting for a round.
    pub async fn wanted(&self) {
        self.wanted.notified().await;
    }

    pub fn begin_round(&self) {
        self.begun.fetch_add(1, Ordering::SeqCst);
    }

    pub fn finish_round(&self) {
        self.finished.send_replace(self.begun.load(Ordering::SeqCst));
        self.set(Standing::Current);
    }

    pub fn lose(&self) {
        self.set(Standing::Lost);
    }

    fn set(&self, new: Standing) {
        let changed = self.standing.send_if_modified(|it| std::mem::replace(it, new) != new);
        match new {
            Standing::Current if changed => tracing::info!("in contact with a majority"),
            Standing::Lost if changed => {
                tracing::warn!("no contact with a majority, so calls are refused")
            }
            _ => {}
        }
    }
}
