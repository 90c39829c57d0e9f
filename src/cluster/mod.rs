//! Replication. This is the only module that names openraft.
//!
//! - `log_store` and `machine`: the node's log and engine, as Raft's.
//! - `types`, `link` and `peer`: Raft's messages as ours, and both ends of a call between nodes.
//! - `proposer`: sees this node's records into the log. `rounds`: keeps it in contact.
//! - `founding`, `members` and `service`: who belongs, and the public calls that change that.
//! - `snapshots`: catching a node up from a checkpoint, and keeping the log that it needs next.

mod founding;
mod link;
mod log_store;
mod machine;
mod members;
mod peer;
mod proposer;
mod rounds;
mod service;
mod snapshots;
#[cfg(test)]
mod tests;
mod types;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Config, SnapshotPolicy};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::Result;
use crate::api::internal::Member;
use crate::net::{ClientTls, Listener};
use crate::node::{Node, no_quorum};
use link::{Dialer, Link};
use log_store::LogStore;
use machine::Machine;
pub use service::ClusterFront;
use types::Raft;

/// The wait before a call to the leader is made again.
const RETRY_PAUSE: Duration = Duration::from_millis(25);

#[derive(Clone, Debug, Default)]
pub struct Peering {
    /// The addresses of the first nodes, by ID. It counts only until the node is part of a cluster.
    pub initial: BTreeMap<u64, String>,
    pub tls: Option<ClientTls>,
}

pub struct Cluster {
    node: Arc<Node>,
    dialer: Dialer,
    /// Set once the node is part of a cluster.
    raft: OnceLock<Raft>,
    /// The link to the node that last led.
    to_leader: Mutex<Option<Link>>,
    installing: Semaphore,
    managing: tokio::sync::Mutex<()>,
    first_refusal: Once,
    stopping: CancellationToken,
}

/// A cluster with its tasks, which run until it is closed.
pub struct OpenCluster {
    cluster: Arc<Cluster>,
    proposer: JoinHandle<()>,
    tasks: TaskTracker,
}

/// A follower stands 1.1 to 1.4 s after its leader fell silent: the longest timeout, which is the
/// leader's lease, and then one of its own.
fn config() -> Config {
    Config {
        heartbeat_interval: 150,
        election_timeout_min: 400,
        election_timeout_max: 700,
        backoff: "50ms ...500ms".into(),
        enable_pre_vote: Some(true),
        // A leader that can send but not hear must fall silent, or no other would be elected.
        quorum_loss_probe_interval: Some(2000),
        // The commit index is not stored, so a restarted leader does not know it.
        enable_leader_restore: Some(false),
        // A damaged final record makes a log shorter. The default is a panic on the leader.
        allow_log_reversion: Some(true),
        broadcast_submitted_on_append: Some(true),
        // The node decides when to checkpoint, and `snapshots` when to purge.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}

impl OpenCluster {
    pub fn start(node: Arc<Node>, listener: Listener, peering: Peering) -> Self {
        let cluster = Arc::new(Cluster {
            dialer: Dialer::new(node.clone(), peering.tls),
            node,
            raft: OnceLock::new(),
            to_leader: Mutex::default(),
            installing: Semaphore::new(1),
            managing: tokio::sync::Mutex::default(),
            first_refusal: Once::new(),
            stopping: CancellationToken::new(),
        });
        let (tasks, stopping) = (TaskTracker::new(), &cluster.stopping);
        tasks.spawn(
            stopping.clone().run_until_cancelled_owned(peer::serve(cluster.clone(), listener)),
        );
        tasks.spawn(stopping.clone().run_until_cancelled_owned(cluster.clone().run_rounds()));
        tasks.spawn(
            stopping
                .clone()
                .run_until_cancelled_owned(cluster.clone().run_until_failure(peering.initial)),
        );
        Self { proposer: cluster.start_proposer(), cluster, tasks }
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    /// Sees the writes that were admitted through, and leaves the node ready to be closed.
    pub async fn close(self) {
        self.cluster.node.stop_admitting();
        _ = self.proposer.await;
        self.cluster.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        if let Some(raft) = self.cluster.raft.get() {
            _ = raft.shutdown().await;
        }
    }
}

impl Cluster {
    async fn run_until_failure(self: Arc<Self>, initial: BTreeMap<u64, String>) {
        let Err(error) = self.run(initial).await;
        self.node.fail(&io::Error::other(format!("{error:#}")));
    }

    async fn run(
        &self,
        initial: BTreeMap<u64, String>,
    ) -> anyhow::Result<std::convert::Infallible> {
        self.join(initial).await?;
        let (log, machine) =
            (LogStore::open(self.node.clone())?, Machine::start(self.node.clone())?);
        let raft =
            Raft::new(self.id(), config().validate()?.into(), self.dialer.clone(), log, machine)
                .await?;
        let raft = self.raft.get_or_init(|| raft);
        tokio::select! {
            stopped = self.keep_log(raft) => stopped,
            () = report_changes(raft) => anyhow::bail!("replication has stopped: {:?}", raft.metrics().borrow_watched().running_state),
        }
    }

    fn id(&self) -> u64 {
        self.dialer.identity().node_id
    }

    fn raft(&self) -> Result<&Raft> {
        self.raft.get().ok_or_else(no_quorum)
    }

    /// The node that leads as far as this one knows, which may be itself.
    fn leader(&self) -> Result<Leader> {
        let metrics = self.raft()?.server_metrics();
        let metrics = metrics.borrow_watched();
        let id = metrics.current_leader.ok_or_else(no_quorum)?;
        if id == self.id() {
            return Ok(Leader::Here);
        }
        let member: &Member = metrics.membership_config.get_node(&id).ok_or_else(no_quorum)?;
        let mut link = self.to_leader.lock();
        link.take_if(|link| link.member() != member);
        Ok(Leader::There(link.get_or_insert_with(|| self.dialer.link(member.clone())).clone()))
    }

    /// Resolves once the vote is another than at this call, so that a call to a leader that has
    /// gone silent is not waited for.
    fn next_vote(&self) -> impl Future<Output = ()> + use<> {
        let metrics = self.raft.get().map(Raft::server_metrics);
        let vote = metrics.as_ref().map(|it| it.borrow_watched().vote);
        async move {
            if let Some(mut metrics) = metrics {
                while Some(metrics.borrow_watched().vote) == vote && metrics.changed().await.is_ok()
                {
                }
            }
        }
    }
}

async fn report_changes(raft: &Raft) {
    let (mut metrics, mut reported) = (raft.server_metrics(), None);
    while metrics.changed().await.is_ok() {
        let now = metrics.borrow_watched().clone();
        let (term, voters) = (now.vote.leader_id.term, now.membership_config.get_joint_config());
        let state = now.current_leader.map(|leader| (term, leader, voters.clone()));
        if state.is_some() && !voters.is_empty() && state != reported {
            tracing::info!(term, leader = now.current_leader, ?voters, "the cluster has changed");
            reported = state;
        }
    }
}

enum Leader {
    Here,
    There(Link),
}
