//! What the tasks of a node in a cluster share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, OnceLock};
use std::time::Instant;

use openraft::RaftMetrics;
use openraft::async_runtime::WatchReceiver;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;

use super::gate::Gate;
use super::identity::OwnIdentity;
use super::link::{Dialer, Link};
use super::machine::Raft;
use super::timing::Timing;
use super::types::{self, Types};
use crate::api::{Error, RELEASE, Reason, Result};
use crate::blocking::blocking;
use crate::format::{HelloResponse, Route, Version};
use crate::partition::{Partition, Reading, Submitter};
use crate::replication::{Limits, Quorum, Resources};

pub type Metrics = RaftMetrics<Types>;

pub struct Cluster {
    pub resources: Arc<Resources>,
    pub identity: OwnIdentity,
    pub submitter: Arc<Submitter>,
    pub quorum: Quorum,
    pub dialer: Dialer,
    pub timing: Timing,
    /// Set once the node is part of a cluster.
    pub raft: OnceLock<Raft>,
    /// What each other member last said of itself.
    pub reports: Mutex<BTreeMap<u64, Report>>,
    /// The least of the limits in those, which every write looks at.
    pub tightest: RwLock<Limits>,
    pub gate: Arc<Gate>,
    /// Held while a snapshot comes in, or goes out to a damaged peer.
    pub installing: Arc<Semaphore>,
    /// The disk had no room for the last records or snapshot.
    pub lacks_space: AtomicBool,
    pub changing_membership: tokio::sync::Mutex<()>,
    pub first_refusal: Once,
}

pub struct Report {
    pub hello: HelloResponse,
    /// `None` from a release that reports none.
    pub clock: Option<Reading>,
    pub disk: Option<DiskRoom>,
    /// False once a later call has failed. The node may come back as another release.
    pub is_fresh: bool,
}

/// A member's room on disk, as it last reported while it had contact.
#[derive(Clone, Copy)]
pub struct DiskRoom {
    /// What this node's count of logged bytes will be, when that room is gone.
    pub full_at_bytes: u64,
    pub reported: Instant,
}

pub enum Leader {
    Here,
    There(Link),
}

impl Cluster {
    pub fn id(&self) -> u64 {
        self.identity.get().node_id
    }

    pub fn partition(&self) -> &Partition {
        &self.resources.partition
    }

    pub fn raft(&self) -> Result<&Raft> {
        self.raft.get().ok_or_else(Error::no_quorum)
    }

    pub fn metrics(&self) -> Result<Metrics> {
        Ok(self.raft()?.metrics().borrow_watched().clone())
    }

    /// What this node says of itself.
    pub fn hello(&self) -> HelloResponse {
        let stored = self
            .raft
            .get()
            .map(|raft| raft.server_metrics().borrow_watched().membership_config.clone());
        let clock = self.partition().clock();
        let own_limits = self.resources.own_limits();
        HelloResponse {
            identity: Some(self.identity.get()),
            has_data: self.has_data(),
            membership: stored.map(|it| types::membership(*it.log_id(), it.membership())),
            release: RELEASE.into(),
            version: Version::CURRENT.number(),
            settings: Some(self.partition().options().settings),
            digests: self.partition().digests(),
            clock_ms: Some(clock.time_ms(clock.own())),
            max_memory: Some(own_limits.memory.bytes),
            largest_request_bytes: Some(own_limits.request.bytes),
            disk_room_bytes: self.quorum.check().is_ok().then(|| self.resources.room.bytes()),
            is_sound: !self.resources.checkpointer.is_damaged(),
            lacks_space: self.lacks_space.load(Ordering::Relaxed),
        }
    }

    /// Refuses a call that is from another cluster, or meant for another disk.
    pub async fn check_route(self: &Arc<Self>, route: Option<Route>) -> Result<&Raft> {
        let Route { sender, disk, .. } = route.unwrap_or_default();
        let own = self.identity.get();
        let cluster_id = sender.unwrap_or_default().cluster;
        if disk != own.disk {
            return Err(self.refusal("is meant for another data directory; if this one was wiped, remove the node and add it"));
        }
        if own.cluster == 0 {
            self.accept_invitation(cluster_id).await?;
        } else if own.cluster != cluster_id {
            return Err(self.refusal("is from another cluster"));
        }
        self.raft()
    }

    /// As `check_route`, and refuses a node that has been removed too.
    pub async fn check_member(self: &Arc<Self>, route: Option<Route>) -> Result<()> {
        let metrics = self.check_route(route).await?.server_metrics();
        let sender = route.and_then(|it| it.sender).unwrap_or_default();
        let members = metrics.borrow_watched().membership_config.clone();
        let is_member = members.get_node(&sender.node_id).is_some_and(|it| it.disk == sender.disk);
        if is_member { Ok(()) } else { Err(Error::no_quorum()) }
    }

    /// Joins the cluster whose leader has called this node.
    async fn accept_invitation(self: &Arc<Self>, cluster_id: u64) -> Result<()> {
        if self.has_data() {
            return Err(
                Reason::BadMembership.error(format!("node {} has data of its own", self.id()))
            );
        }
        let cluster = self.clone();
        Ok(blocking(move || cluster.identity.join(&cluster.resources, cluster_id, None)).await?)
    }

    fn refusal(&self, fault: &str) -> Error {
        let message = format!("node {} refuses a call that {fault}", self.id());
        // Such calls come several times a second.
        self.first_refusal.call_once(|| tracing::error!("{message}"));
        Reason::BadMembership.error(message)
    }

    /// The other members that answered the last survey, and said this of themselves.
    pub fn members_that(&self, said: impl Fn(&HelloResponse) -> bool) -> Vec<u64> {
        let reports = self.reports.lock();
        reports.iter().filter(|(_, it)| it.is_fresh && said(&it.hello)).map(|(&id, _)| id).collect()
    }

    /// Has a record say that some node's consumers may have been cut off.
    pub fn note_outage(&self) {
        self.partition().note_outage();
        drop(self.partition().tick());
    }

    /// Whether this member cannot be called, and a majority can. One that has moved can still call
    /// out, and would make a leader to which no other node could send a write.
    pub fn can_elect_without(&self, id: u64) -> bool {
        let voters = Vec::from_iter(self.raft.get().into_iter().flat_map(Raft::voter_ids));
        let reports = self.reports.lock();
        let answers = |id: u64| reports.get(&id).map(|report| report.is_fresh);
        let answering =
            voters.iter().filter(|&&voter| voter == self.id() || answers(voter) == Some(true));
        answers(id) == Some(false) && answering.count() > voters.len() / 2
    }

    pub fn has_data(&self) -> bool {
        self.partition().applied_index() > 0
    }

    /// The node that leads as far as this one knows, which may be itself.
    pub fn leader(&self) -> Result<Leader> {
        let metrics = self.raft()?.server_metrics();
        let metrics = metrics.borrow_watched();
        let id = metrics.current_leader.ok_or_else(Error::no_quorum)?;
        if id == self.id() {
            return Ok(Leader::Here);
        }
        let member = metrics.membership_config.get_node(&id).ok_or_else(Error::no_quorum)?;
        Ok(Leader::There(self.dialer.link(id, member)))
    }

    /// Resolves once the vote differs from what it is at this call. A call to a leader that has gone
    /// silent is then no longer worth waiting for.
    pub fn vote_changes(&self) -> impl Future<Output = ()> + use<> {
        let metrics = self.raft.get().map(Raft::server_metrics);
        let vote = metrics.as_ref().map(|it| it.borrow_watched().vote);
        async move {
            let Some(mut metrics) = metrics else { return };
            while Some(metrics.borrow_watched().vote) == vote {
                if metrics.changed().await.is_err() {
                    return;
                }
            }
        }
    }
}
