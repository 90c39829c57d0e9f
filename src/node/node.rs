//! What all of a process's callers share.

use std::io;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::meters::Meters;
use super::reservations::Reservations;
use super::settings::Settings;
use crate::api::{Error, Reason, Result};
use crate::engine::stream::LetterCache;
use crate::partition::Partition;
use crate::replication::{Replica, Replication, Resources};

/// Each keeps files that would otherwise be deleted.
pub(super) const BACKUPS_MAX: usize = 4;

/// Each lasts as long as its client takes, and can keep an old copy of a value meanwhile.
const PINNED_READS_MAX: usize = 4;

const LONG_READ_LANES: usize = 1024;

pub struct Node {
    pub(super) settings: Settings,
    replica: Replica,
    pub requests: Budget,
    pub replies: Budget,
    pub(super) subscribed_names: Budget,
    pub meters: Meters,
    pub(super) letter_cache: LetterCache,
    pub(super) slots: Slots,
    pub(super) reservations: Reservations,
    /// Ends subscriptions. Other calls go on until the node is closed.
    draining: CancellationToken,
}

/// How many calls of each costly kind may run at once.
pub(super) struct Slots {
    /// Long reads, by a hash of their first key, so that those of one key leave cores for the rest.
    pub long_reads: Box<[Arc<Semaphore>]>,
    /// A reply with no pages can take several times its limit while it is made, and its size is not
    /// known beforehand.
    pub unpaged_replies: Arc<Semaphore>,
    pub pinned_reads: Arc<Semaphore>,
    pub backups: Arc<Semaphore>,
    pub subscriptions: Arc<Semaphore>,
}

impl Node {
    /// Recovers the data, and starts threads that run until `close`. It blocks, and needs a tokio
    /// runtime at hand.
    pub fn open(settings: Settings) -> io::Result<Arc<Self>> {
        let cores = std::thread::available_parallelism()?.get();
        Ok(Arc::new(Self {
            replica: Replica::open(settings.replica())?,
            requests: Budget::new("requests", settings.request_bytes),
            replies: Budget::new("replies", settings.reply_bytes),
            subscribed_names: Budget::new(
                "the names of subscribed streams",
                settings.subscription_bytes,
            ),
            meters: Meters::new(settings.slow_call, settings.gate.clone()),
            letter_cache: LetterCache::default(),
            reservations: Reservations::default(),
            slots: Slots {
                long_reads: (0..LONG_READ_LANES).map(|_| Semaphore::new(cores).into()).collect(),
                unpaged_replies: Semaphore::new(settings.unpaged_replies_max()).into(),
                pinned_reads: Semaphore::new(PINNED_READS_MAX).into(),
                backups: Semaphore::new(BACKUPS_MAX).into(),
                subscriptions: Semaphore::new(settings.subscriptions_max()).into(),
            },
            draining: CancellationToken::new(),
            settings,
        }))
    }

    /// Commits the writes that were admitted, and checkpoints. It blocks.
    pub fn close(&self) -> io::Result<()> {
        self.drain();
        self.replica.close()
    }

    /// Ends every subscription with `UNAVAILABLE`.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn partition(&self) -> &Arc<Partition> {
        self.replica.partition()
    }

    pub fn replication(&self) -> &dyn Replication {
        &*self.replica.replication
    }

    pub fn resources(&self) -> &Resources {
        &self.replica.resources
    }

    /// Resolves once `drain` has been called.
    pub async fn draining(&self) {
        self.draining.cancelled().await;
    }

    /// For a call that may last without end.
    pub fn subscription_slot(&self) -> Result<OwnedSemaphorePermit> {
        self.slots.subscriptions.clone().try_acquire_owned().map_err(|_| {
            let limit = self.settings.max_subscriptions;
            Reason::Overloaded.error(format!(
                "the server has {limit} subscriptions, pipelines and blocked reads, which is its --max-subscriptions"
            ))
        })
    }

    pub(super) fn subscription_count(&self) -> usize {
        self.settings.subscriptions_max() - self.slots.subscriptions.available_permits()
    }

    pub(super) fn check_health(&self) -> Result<()> {
        self.partition().failure().map_or(Ok(()), |_| Err(Error::shutting_down()))
    }

    pub(super) fn check_uninterrupted(&self) -> Result<()> {
        if self.draining.is_cancelled() {
            return Err(Error::shutting_down());
        }
        self.replication().quorum().check()
    }

    /// Resolves when subscriptions must end, with the reason.
    pub(super) async fn interruption(&self) -> Error {
        tokio::select! {
            () = self.draining.cancelled() => Error::shutting_down(),
            () = self.replication().quorum().lost() => Error::no_quorum(),
        }
    }
}
