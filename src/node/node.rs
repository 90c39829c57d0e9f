//! What all of a process's callers share.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::meters::Meters;
use super::partitions::directory::Directory;
use super::partitions::forward::Forwarder;
use super::partitions::map::Map;
use super::partitions::own_rounds::OwnRounds;
use super::reservations::Reservations;
use super::settings::Settings;
use crate::api::{Error, Reason, Result};
use crate::blocking::blocking;
use crate::engine::stream::LetterCache;
use crate::format::{ControlResponse, Slots, control_request};
use crate::replication::{Peer, Replica, Replicas};
use crate::rounds::Layout;

/// Each keeps files that would otherwise be deleted.
pub(super) const BACKUPS_MAX: usize = 4;

/// Each lasts as long as its client takes, and can keep an old copy of a value meanwhile.
const PINNED_READS_MAX: usize = 4;

const LONG_READ_LANES: usize = 1024;

const HEALTH_INTERVAL: Duration = Duration::from_millis(100);

pub struct Node {
    pub(super) settings: Settings,
    pub replicas: Arc<Replicas>,
    pub(super) directory: Directory,
    /// The map until the cluster is split.
    whole: Arc<Map>,
    pub(super) forwarder: Forwarder,
    pub(super) own_rounds: OwnRounds,
    pub(super) copies: Budget,
    pub requests: Budget,
    pub replies: Budget,
    pub(super) subscribed_names: Budget,
    pub meters: Meters,
    pub(super) letter_cache: LetterCache,
    pub(super) turns: Turns,
    pub(super) reservations: Reservations,
    /// Ends subscriptions. Other calls go on until the node is closed.
    draining: CancellationToken,
    pub(super) closed: CancellationToken,
}

/// How many calls of each costly kind may run at once.
pub(super) struct Turns {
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
    pub(super) fn new(settings: Settings) -> io::Result<Self> {
        let cores = std::thread::available_parallelism()?.get();
        let replicas = Replicas::open(settings.replica())?;
        Ok(Self {
            directory: Directory::new(replicas.clone(), settings.node_id(), settings.zone.clone()),
            whole: Map { layout: Layout::new([Slots::ALL]), ..Map::default() }.into(),
            replicas,
            forwarder: Forwarder::default(),
            own_rounds: OwnRounds::new(settings.node_id()),
            copies: Budget::new("calls across partitions", settings.copy_bytes),
            closed: CancellationToken::new(),
            requests: Budget::new("requests", settings.request_bytes),
            replies: Budget::new("replies", settings.reply_bytes),
            subscribed_names: Budget::new(
                "the names of subscribed streams",
                settings.subscription_bytes,
            ),
            meters: Meters::new(settings.slow_call, settings.gate.clone()),
            letter_cache: LetterCache::default(),
            reservations: Reservations::default(),
            turns: Turns {
                long_reads: (0..LONG_READ_LANES).map(|_| Semaphore::new(cores).into()).collect(),
                unpaged_replies: Semaphore::new(settings.unpaged_replies_max()).into(),
                pinned_reads: Semaphore::new(PINNED_READS_MAX).into(),
                backups: Semaphore::new(BACKUPS_MAX).into(),
                subscriptions: Semaphore::new(settings.subscriptions_max()).into(),
            },
            draining: CancellationToken::new(),
            settings,
        })
    }

    /// Commits the writes that were admitted, and checkpoints. It blocks.
    pub fn close(&self) -> io::Result<()> {
        self.drain();
        self.closed.cancel();
        self.forwarder.close();
        self.replicas.close()
    }

    /// Ends every subscription with `UNAVAILABLE`.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Where clients reach this node. With no host, that is the host of its peer address.
    pub fn advertise(&self, client_address: String) {
        _ = self.directory.client_address.set(client_address);
    }

    pub fn is_split(&self) -> bool {
        self.replicas.is_split()
    }

    /// Whether it is a single node with one partition, which nothing can change while it runs.
    pub(super) fn is_alone(&self) -> bool {
        self.settings.cluster.is_none() && !self.is_split()
    }

    pub(super) fn map(&self) -> Arc<Map> {
        if self.is_split() { self.directory.map() } else { self.whole.clone() }
    }

    /// The one here of the partition with this first slot.
    pub(super) fn replica(&self, first_slot: u32) -> Option<Arc<Replica>> {
        if self.is_split() {
            self.replicas.get(first_slot)
        } else {
            Some(self.replicas.root().clone())
        }
    }

    /// `None` on a single node.
    pub(super) fn root_peer(&self) -> Option<Peer> {
        self.replicas.root().replication.peer()
    }

    /// Resolves once it differs from this whether the node takes calls. In a split cluster it does while
    /// any of its replicas has a majority, since calls within a partition need no other.
    pub async fn stops_being(&self, is_healthy: bool) {
        let root = self.replicas.root().replication.quorum();
        tokio::select! {
            biased;
            () = self.replicas.split() => {}
            () = root.becomes(!is_healthy) => return,
        }
        while self.is_healthy() == is_healthy {
            tokio::time::sleep(HEALTH_INTERVAL).await;
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.replicas.all().iter().any(|it| it.replication.quorum().is_current())
    }

    /// What a rebalance or a resolver asks of a node.
    pub(super) async fn control(
        &self,
        request: control_request::Request,
    ) -> Result<ControlResponse> {
        match request {
            control_request::Request::Host(first_slot) => {
                let replicas = self.replicas.clone();
                let failed = |error| {
                    Reason::BadMembership.error(format!("a replica cannot be started: {error}"))
                };
                blocking(move || replicas.host(first_slot)).await.map_err(failed)?;
            }
            control_request::Request::Leave(first_slot) => {
                OptionFuture::from(self.replicas.get(first_slot).as_deref().map(Replica::leave))
                    .await;
            }
            control_request::Request::Round(id) => {
                return Ok(ControlResponse { is_open: self.own_rounds.is_open(id) });
            }
        }
        Ok(ControlResponse::default())
    }

    pub(super) fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// As `draining`, with the error for a subscription.
    pub(super) async fn drained(&self) -> Error {
        self.draining().await;
        Error::shutting_down()
    }

    /// Resolves once `drain` has been called.
    pub async fn draining(&self) {
        self.draining.cancelled().await;
    }

    /// For a call that may last without end.
    pub fn subscription_slot(&self) -> Result<OwnedSemaphorePermit> {
        self.turns.subscriptions.clone().try_acquire_owned().map_err(|_| {
            let limit = self.settings.max_subscriptions;
            Reason::Overloaded.error(format!(
                "the server has {limit} subscriptions, pipelines and blocked reads, which is its --max-subscriptions"
            ))
        })
    }

    pub(super) fn subscription_count(&self) -> usize {
        self.settings.subscriptions_max() - self.turns.subscriptions.available_permits()
    }

    pub(super) fn check_health(&self) -> Result<()> {
        let has_stopped =
            self.closed.is_cancelled() || self.replicas.root().partition().failure().is_some();
        if has_stopped { Err(Error::shutting_down()) } else { Ok(()) }
    }
}
