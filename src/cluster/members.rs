//! What the leader knows of the members, and how it changes them.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::ClientWriteError;
use openraft::{ChangeMembers, Instant, RaftMetrics, ServerState};
use tokio::time::timeout;

use super::Cluster;
use super::types::{self, Types};
use crate::api::internal::manage_request::Request;
use crate::api::internal::{ManageResponse, Member};
use crate::api::*;
use crate::node::no_quorum;

const RESPONSIVE_WITHIN: Duration = Duration::from_secs(3);
const TRANSFER_TIME: Duration = Duration::from_secs(2);
/// A learner gets a vote once it can fetch all that it lacks within this.
const CATCH_UP_TIME: Duration = Duration::from_secs(1);

type Metrics = RaftMetrics<Types>;

fn refused(message: impl Into<String>) -> Error {
    Reason::BadMembership.error(message)
}

/// Only the leader can tell.
pub fn is_responsive(metrics: &Metrics, id: u64) -> bool {
    let answered = metrics.heartbeat.as_ref().and_then(|it| *it.get(&id)?);
    id == metrics.id || answered.is_some_and(|time| time.elapsed() < RESPONSIVE_WITHIN)
}

fn lag(metrics: &Metrics, id: u64) -> Option<u64> {
    let matched = types::position(*metrics.replication.as_ref()?.get(&id)?).index;
    Some(metrics.last_log_index.map_or(0, types::our_index).saturating_sub(matched))
}

fn is_voter(metrics: &Metrics, id: u64) -> bool {
    metrics.membership_config.voter_ids().any(|voter| voter == id)
}

fn check_majority(metrics: &Metrics, voters: impl Iterator<Item = u64>) -> Result<()> {
    let (up, down): (Vec<u64>, Vec<u64>) = voters.partition(|&id| is_responsive(metrics, id));
    if up.len() > down.len() {
        return Ok(());
    }
    Err(refused(format!(
        "that would leave no majority: the voters that answer would be {up:?}, and the others {down:?}"
    )))
}

impl Cluster {
    /// From this node alone.
    pub fn view(&self) -> GetClusterResponse {
        let has_quorum = Some(self.node.is_current());
        let own = GetClusterResponse {
            node_id: self.id(),
            has_quorum,
            role: NodeRole::Joining.into(),
            ..Default::default()
        };
        let Ok(metrics) = self.metrics() else { return own };
        let role = |id| match id {
            _ if metrics.current_leader == Some(id) => NodeRole::Leader,
            _ if id == metrics.id && metrics.state == ServerState::Candidate => NodeRole::Candidate,
            _ if is_voter(&metrics, id) => NodeRole::Follower,
            _ if metrics.membership_config.get_node(&id).is_some() => NodeRole::Learner,
            _ => NodeRole::Joining,
        };
        let nodes = metrics.membership_config.nodes().map(|(&node_id, member)| ClusterNode {
            node_id,
            address: member.address.clone(),
            role: role(node_id).into(),
            lag: lag(&metrics, node_id),
            is_responsive: metrics.heartbeat.is_some().then(|| is_responsive(&metrics, node_id)),
        });
        GetClusterResponse {
            role: role(metrics.id).into(),
            term: Some(metrics.current_term),
            nodes: nodes.collect(),
            ..own
        }
    }

    /// Has another node lead, if there is one, and keeps this one from standing again.
    pub async fn retire(&self) {
        if let Ok(raft) = self.raft() {
            raft.runtime_config().elect(false);
            if raft.is_leader() && raft.voter_ids().count() > 1 {
                _ = self
                    .transfer(0)
                    .await
                    .inspect_err(|error| tracing::warn!(%error, "cannot hand over"));
            }
        }
    }

    pub(super) async fn manage_here(self: &Arc<Self>, request: Request) -> Result<ManageResponse> {
        self.confirm_here().await?;
        let mut reply = ManageResponse::default();
        match request {
            Request::Add(AddNodeRequest { node_id: 0, .. })
            | Request::Remove(RemoveNodeRequest { node_id: 0 }) => {
                return Err(Error::invalid("node_id", "is required"));
            }
            Request::Get(_) => reply.cluster = Some(self.view()),
            Request::Add(request) => self.add(request).await?,
            Request::Remove(request) => reply.removed = self.remove(request.node_id).await?,
            Request::Transfer(request) => reply.leader_id = self.transfer(request.node_id).await?,
        }
        Ok(reply)
    }

    fn metrics(&self) -> Result<Metrics> {
        Ok(self.raft()?.metrics().borrow_watched().clone())
    }

    async fn add(
        self: &Arc<Self>,
        AddNodeRequest { node_id: id, address, learner }: AddNodeRequest,
    ) -> Result<()> {
        let member = self.meet(id, address).await?;
        match self.metrics()?.membership_config.get_node(&id) {
            Some(known) if known.disk != member.disk => {
                return Err(refused(format!(
                    "node {id} is a member with another data directory; if that was wiped, remove the node first"
                )));
            }
            Some(known) if *known == member => {}
            _ => self.change(ChangeMembers::SetNodes([(id, member)].into())).await?,
        }
        if learner {
            return if is_voter(&self.metrics()?, id) {
                Err(refused(format!("node {id} is a voter already")))
            } else {
                Ok(())
            };
        }
        self.await_caught_up(id).await?;
        self.change(ChangeMembers::AddVoterIds([id].into())).await
    }

    async fn meet(&self, id: u64, address: String) -> Result<Member> {
        let hello = self.dialer.hello(&address).await;
        let hello = hello.map_err(|status| {
            refused(format!(
                "the leader cannot reach a node at {}: {}",
                Quoted(&address),
                status.message()
            ))
        })?;
        let (theirs, at) = (hello.identity.unwrap_or_default(), Quoted(&address));
        match theirs.cluster {
            _ if theirs.node_id != id => {
                Err(refused(format!("the node at {at} is {}, and not {id}", theirs.node_id)))
            }
            0 if hello.has_data => Err(refused(format!("the node at {at} has data of its own"))),
            cluster if cluster != 0 && cluster != self.dialer.identity().cluster => {
                Err(refused(format!("the node at {at} belongs to another cluster")))
            }
            _ => Ok(Member { address, disk: theirs.disk }),
        }
    }

    /// A voter that is far behind would hold up writes whenever another is down.
    async fn await_caught_up(&self, id: u64) -> Result<()> {
        loop {
            let metrics = self.metrics()?;
            let has_all = |now: &Metrics| {
                now.replication
                    .iter()
                    .flat_map(|it| it.get(&id))
                    .flatten()
                    .any(|it| Some(it.index) >= metrics.last_log_index)
            };
            if self.raft()?.wait(Some(CATCH_UP_TIME)).metrics(has_all, "a learner").await.is_ok() {
                return Ok(());
            }
            self.confirm_here().await?;
            let member = metrics
                .membership_config
                .get_node(&id)
                .ok_or_else(|| refused(format!("node {id} was removed meanwhile")))?;
            self.meet(id, member.address.clone()).await?;
        }
    }

    async fn remove(self: &Arc<Self>, id: u64) -> Result<bool> {
        let metrics = self.metrics()?;
        if metrics.membership_config.get_node(&id).is_none() {
            return Ok(false);
        }
        if is_voter(&metrics, id) {
            check_majority(&metrics, metrics.membership_config.voter_ids().filter(|&it| it != id))?;
            if id == metrics.id {
                // The caller then asks the new leader.
                return self.transfer(0).await.and(Err(no_quorum()));
            }
            self.change(ChangeMembers::RemoveVoters([id].into())).await?;
        }
        self.change(ChangeMembers::RemoveNodes([id].into())).await.map(|()| true)
    }

    /// A change of voters takes two records, and a caller that leaves must not stop it between them.
    async fn change(self: &Arc<Self>, change: ChangeMembers<u64, Member>) -> Result<()> {
        let cluster = self.clone();
        let changed = tokio::spawn(async move {
            let _turn = cluster.managing.lock().await;
            let changed = cluster.raft()?.change_membership(change, true).await;
            changed.map(drop).map_err(|error| match error.into_api_error() {
                Some(ClientWriteError::ChangeMembershipError(error)) => refused(error.to_string()),
                _ => no_quorum(),
            })
        });
        changed.await.map_err(|_| no_quorum())?
    }

    async fn transfer(&self, wanted: u64) -> Result<u64> {
        let (raft, metrics) = (self.raft()?, self.metrics()?);
        if wanted == metrics.id {
            return Ok(wanted);
        }
        let others = metrics
            .membership_config
            .voter_ids()
            .filter(|&id| id != metrics.id && is_responsive(&metrics, id));
        let heir =
            others.filter(|&id| wanted == 0 || id == wanted).min_by_key(|&id| lag(&metrics, id));
        let heir = heir.ok_or_else(|| match wanted {
            0 => refused("no other voter answers"),
            _ => refused(format!("node {wanted} is not a voter that answers")),
        })?;
        raft.trigger().transfer_leader(heir).await.map_err(|_| no_quorum())?;
        let waiting = raft.wait(None);
        match timeout(TRANSFER_TIME, waiting.current_leader(heir, "a transfer")).await {
            Ok(Ok(_)) => Ok(heir),
            _ => Err(no_quorum()),
        }
    }
}
