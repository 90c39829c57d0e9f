//! [`Replication`] for a node of a cluster, and the tasks that it runs.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::cluster::Cluster;
use super::identity::OwnIdentity;
use super::link::Dialer;
use super::log_store::LogStore;
use super::machine::{Machine, Raft};
use super::peer::Peer;
use super::timing::Timing;
use super::{
    connected, founding, mend, proposer, read_index, snapshots, space, survey, tightest, time,
};
use crate::api::{GetClusterResponse, Result};
use crate::engine::stream::{Connected, GroupHash};
use crate::format::{ManageResponse, manage_request};
use crate::net::ClientTls;
use crate::partition::{CheckpointLog, Draft, Reading};
use crate::replication::{Limits, Quorum, Replication, Resources};
use crate::storage::log::Position;

#[derive(Clone, Debug)]
pub struct ClusterOptions {
    pub node_id: u64,
    /// The addresses of the first nodes, by ID. It counts only until the node is part of a cluster.
    pub initial: BTreeMap<u64, String>,
    pub tls: Option<ClientTls>,
    pub election_timeout: Duration,
}

pub struct RaftReplication {
    cluster: Arc<Cluster>,
    runtime: Handle,
    tasks: Mutex<JoinSet<()>>,
}

impl RaftReplication {
    pub fn start(
        resources: Arc<Resources>,
        options: ClusterOptions,
        root: Option<Peer>,
    ) -> io::Result<Self> {
        let (identity, submitter) = OwnIdentity::load(&resources, options.node_id)?;
        let timing = Timing { election: options.election_timeout };
        let dialer = match root.as_ref().zip(resources.directory.partition()) {
            None => Dialer::new(identity.clone(), options.tls, timing),
            Some((root, first_slot)) => root.0.dialer.for_partition(first_slot, identity.clone()),
        };
        let cluster = Arc::new(Cluster {
            dialer,
            tightest: resources.own_limits().into(),
            resources,
            identity,
            submitter: submitter.into(),
            quorum: Quorum::of_several(),
            timing,
            raft: OnceLock::new(),
            reports: Mutex::default(),
            gate: Arc::default(),
            installing: Semaphore::new(1).into(),
            lacks_space: false.into(),
            changing_membership: tokio::sync::Mutex::default(),
            first_refusal: Once::new(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(read_index::run(cluster.clone()));
        let member = cluster.clone();
        tasks.spawn(async move {
            let Err(error) = run(&member, options.initial, root).await;
            member.partition().fail(&io::Error::other(format!("{error:#}")));
        });
        Ok(Self { cluster, runtime: Handle::current(), tasks: Mutex::new(tasks) })
    }
}

async fn run(
    cluster: &Arc<Cluster>,
    initial: BTreeMap<u64, String>,
    root: Option<Peer>,
) -> anyhow::Result<Infallible> {
    match root {
        None => founding::join(cluster, initial).await?,
        Some(root) => founding::join_beside(cluster, &root.0).await?,
    }
    let log = LogStore::open(cluster.resources.clone(), cluster.dialer.candidacy().clone())?;
    let machine =
        Machine::start(cluster.resources.clone(), cluster.submitter.clone(), cluster.gate.clone())?;
    let config = cluster.timing.config().validate()?.into();
    let raft = Raft::new(cluster.id(), config, cluster.dialer.clone(), log, machine).await?;
    let raft = cluster.raft.get_or_init(|| raft);
    tokio::select! {
        stopped = snapshots::purge_log(cluster, raft) => stopped,
        stopped = survey::run(cluster, raft) => stopped,
        never = mend::run(cluster) => Ok(never),
        never = space::hand_over_when_full(cluster, raft) => Ok(never),
        () = log_changes(raft, cluster.dialer.partition()) => {
            anyhow::bail!("replication has stopped: {:?}", raft.metrics().borrow_watched().running_state)
        }
    }
}

/// Returns only if Raft has stopped.
async fn log_changes(raft: &Raft, partition: Option<u32>) {
    let mut metrics = raft.server_metrics();
    let mut logged = None;
    while metrics.changed().await.is_ok() {
        let now = metrics.borrow_watched().clone();
        let term = now.vote.leader_id.term;
        let voters = now.membership_config.get_joint_config();
        let state = now.current_leader.map(|leader| (term, leader, voters.clone()));
        if state.is_some() && !voters.is_empty() && state != logged {
            tracing::info!(
                partition,
                term,
                leader = now.current_leader,
                ?voters,
                "the cluster has changed"
            );
            logged = state;
        }
    }
}

/// A majority has synced every record that was applied. `snapshots::purge_log` cuts the log, since
/// other nodes may still need it.
impl CheckpointLog for RaftReplication {
    fn make_durable(&self) -> io::Result<()> {
        Ok(())
    }

    fn release(&self, _: Position) -> io::Result<()> {
        Ok(())
    }
}

#[tonic::async_trait]
impl Replication for RaftReplication {
    fn propose(&self, draft: Draft) -> io::Result<()> {
        let outgoing = self.cluster.submitter.send(draft);
        self.runtime.block_on(proposer::send_until_settled(&self.cluster, outgoing));
        Ok(())
    }

    fn proposers(&self) -> usize {
        1
    }

    /// A record costs every node far more than its sync.
    fn sync_time(&self) -> std::time::Duration {
        std::time::Duration::MAX
    }

    fn quorum(&self) -> &Quorum {
        &self.cluster.quorum
    }

    fn limits(&self) -> Limits {
        tightest::limits(&self.cluster)
    }

    fn is_leader(&self) -> bool {
        self.cluster.raft().is_ok_and(Raft::is_leader)
    }

    fn set_clock(&self) -> Option<Reading> {
        let leads = self.is_leader() && self.cluster.quorum.is_current();
        leads.then(|| time::set_as_leader(&self.cluster).ok()).flatten()
    }

    fn view(&self) -> GetClusterResponse {
        self.cluster.view()
    }

    async fn manage(&self, request: manage_request::Request) -> Result<ManageResponse> {
        self.cluster.manage(request).await
    }

    async fn connected(&self, groups: &[GroupHash]) -> Connected {
        connected::everywhere(&self.cluster, groups).await
    }

    fn peer(&self) -> Option<Peer> {
        Some(Peer(self.cluster.clone()))
    }

    async fn step_down(&self) {
        self.cluster.step_down().await;
    }

    async fn announce_departure(&self) {
        if self.cluster.quorum.is_current() {
            self.cluster.partition().note_outage();
            _ = self.cluster.partition().tick().await;
        }
    }

    fn stop(&self) {
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        self.runtime.block_on(async {
            tasks.shutdown().await;
            if let Ok(raft) = self.cluster.raft() {
                _ = raft.shutdown().await;
            }
        });
    }
}
