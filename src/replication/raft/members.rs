//! Showing the members, and changing them.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use openraft::errors::ClientWriteError;
use openraft::{ChangeMembers, Instant as _, ServerState};
use tokio::time::{sleep, timeout};

use super::cluster::{Cluster, Leader, Metrics};
use super::link::Traffic;
use super::read_index::confirm_as_leader;
use super::timing::RETRY_PAUSE;
use super::types;
use crate::api::*;
use crate::format::manage_request::Request;
use crate::format::{ManageRequest, ManageResponse, Member, Version};

fn refused(message: impl Into<String>) -> Error {
    Reason::BadMembership.error(message)
}

fn lag(metrics: &Metrics, id: u64) -> Option<u64> {
    let matched = types::position(*metrics.replication.as_ref()?.get(&id)?).index;
    Some(metrics.last_log_index.map_or(0, types::our_index).saturating_sub(matched))
}

fn is_voter(metrics: &Metrics, id: u64) -> bool {
    metrics.membership_config.voter_ids().any(|voter| voter == id)
}

fn other_voters(metrics: &Metrics, id: u64) -> Vec<u64> {
    metrics.membership_config.voter_ids().filter(|&voter| voter != id).collect()
}

impl Cluster {
    /// From this node alone.
    pub fn view(&self) -> GetClusterResponse {
        let version = self.partition().cluster().version();
        let own = GetClusterResponse {
            node_id: self.id(),
            role: NodeRole::Joining.into(),
            has_quorum: Some(self.quorum.is_current()),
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
        let nodes = metrics.membership_config.nodes().map(|(&node_id, member)| {
            self.with_version(ClusterNode {
                node_id,
                address: member.address.clone(),
                role: role(node_id).into(),
                lag: lag(&metrics, node_id),
                is_responsive: metrics
                    .heartbeat
                    .is_some()
                    .then(|| self.is_responsive(&metrics, node_id)),
                ..Default::default()
            })
        });
        GetClusterResponse {
            role: role(metrics.id).into(),
            term: Some(metrics.current_term),
            nodes: nodes.collect(),
            version: version.release().into(),
            format_version: version.number(),
            ..own
        }
    }

    /// Only the leader can tell.
    pub fn is_responsive(&self, metrics: &Metrics, id: u64) -> bool {
        let answered = metrics.heartbeat.as_ref().and_then(|it| *it.get(&id)?);
        id == metrics.id || answered.is_some_and(|time| time.elapsed() < self.timing.quorum())
    }

    pub async fn step_down(&self) {
        let Ok(raft) = self.raft() else { return };
        raft.runtime_config().elect(false);
        if raft.is_leader()
            && raft.voter_ids().count() > 1
            && let Err(error) = self.transfer(0).await
        {
            tracing::warn!(%error, "cannot hand over");
        }
    }

    /// Passes a call on to the leader. A change looks for one for a while.
    pub async fn manage(self: &Arc<Self>, request: Request) -> Result<ManageResponse> {
        if let Request::Get(_) = request {
            return Ok(ManageResponse { cluster: Some(self.status().await), ..Default::default() });
        }
        let started = Instant::now();
        loop {
            self.quorum.check()?;
            match self.ask_leader(request.clone()).await {
                Err(error) if matches!(error.reason, Reason::NoQuorum | Reason::OutcomeUnknown) => {
                    if started.elapsed() > self.timing.find_leader() {
                        return Err(Error::outcome_unknown("this node lost contact"));
                    }
                    sleep(RETRY_PAUSE).await;
                }
                answer => return answer,
            }
        }
    }

    pub async fn manage_as_leader(self: &Arc<Self>, request: Request) -> Result<ManageResponse> {
        confirm_as_leader(self).await?;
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

    async fn ask_leader(self: &Arc<Self>, request: Request) -> Result<ManageResponse> {
        let Leader::There(link) = self.leader()? else {
            return self.manage_as_leader(request).await;
        };
        let request =
            ManageRequest { route: link.route(), request: Some(request), bytes_per_second: 0 };
        Ok(link
            .call_without_deadline(
                Traffic::Control,
                |mut it| async move { it.manage(request).await },
            )
            .await?)
    }

    /// This node's view, with the leader's list of nodes if that can be had.
    async fn status(self: &Arc<Self>) -> GetClusterResponse {
        let asked =
            timeout(self.timing.status(), self.ask_leader(Request::Get(GetClusterRequest {})))
                .await;
        let mut view = self.view();
        if let Ok(Ok(ManageResponse { cluster: Some(leaders), .. })) = asked {
            view.nodes = leaders.nodes.into_iter().map(|node| self.with_version(node)).collect();
        }
        view
    }

    /// Adds what this node has heard of that one's version.
    fn with_version(&self, mut node: ClusterNode) -> ClusterNode {
        if node.node_id == self.id() {
            node.version = RELEASE.into();
            node.format_version = Version::CURRENT.number();
        } else if let Some(report) = self.reports.lock().get(&node.node_id) {
            node.version.clone_from(&report.hello.release);
            node.format_version = report.hello.version;
        }
        node
    }

    /// Those of these members that answer now. One that has just stopped still looks responsive.
    async fn answering(&self, metrics: &Metrics, ids: &[u64]) -> Vec<u64> {
        let probe = |&id: &u64| async move {
            if id != metrics.id {
                let member = metrics
                    .membership_config
                    .get_node(&id)
                    .filter(|_| self.is_responsive(metrics, id))?;
                timeout(self.timing.status(), self.dialer.link(id, member).hello())
                    .await
                    .ok()?
                    .ok()?;
            }
            Some(id)
        };
        join_all(ids.iter().map(probe)).await.into_iter().flatten().collect()
    }

    async fn check_majority(&self, metrics: &Metrics, voters: &[u64]) -> Result<()> {
        let up = self.answering(metrics, voters).await;
        let down = Vec::from_iter(voters.iter().filter(|id| !up.contains(id)));
        if up.len() > down.len() {
            return Ok(());
        }
        Err(refused(format!(
            "that would leave no majority: the voters that answer would be {up:?}, and the others {down:?}"
        )))
    }

    async fn add(
        self: &Arc<Self>,
        AddNodeRequest { node_id: id, address, learner }: AddNodeRequest,
    ) -> Result<()> {
        let member = self.identify(id, address).await?;
        match self.metrics()?.membership_config.get_node(&id) {
            Some(known) if known.disk != member.disk => {
                return Err(refused(format!(
                    "node {id} is a member with another data directory; if that was wiped, remove the node first"
                )));
            }
            Some(known) if *known == member => {}
            // Every call names the disk that it is for, so a wrong address cannot gain a vote.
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

    /// Asks the node at this address who it is, and checks that it may be a member.
    async fn identify(&self, id: u64, address: String) -> Result<Member> {
        let hello = self.dialer.hello(&address).await;
        let hello = hello.map_err(|status| {
            refused(format!(
                "the leader cannot reach a node at {}: {}",
                Quoted(&address),
                status.message()
            ))
        })?;
        let theirs = hello.identity.unwrap_or_default();
        let at = Quoted(&address);
        let version = self.partition().version();
        match theirs.cluster {
            _ if theirs.node_id != id => {
                Err(refused(format!("the node at {at} is {}, and not {id}", theirs.node_id)))
            }
            0 if hello.has_data => Err(refused(format!("the node at {at} has data of its own"))),
            cluster if cluster != 0 && cluster != self.identity.get().cluster => {
                Err(refused(format!("the node at {at} belongs to another cluster")))
            }
            _ if hello.version < version.number() => {
                let release = Quoted(&hello.release);
                let needed = version.release();
                Err(refused(format!(
                    "the node at {at} runs {release}, and the cluster is at version {needed}"
                )))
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
            if self
                .raft()?
                .wait(Some(self.timing.catch_up()))
                .metrics(has_all, "a learner")
                .await
                .is_ok()
            {
                return Ok(());
            }
            confirm_as_leader(self).await?;
            let member = metrics
                .membership_config
                .get_node(&id)
                .ok_or_else(|| refused(format!("node {id} was removed meanwhile")))?;
            self.identify(id, member.address.clone()).await?;
        }
    }

    async fn remove(self: &Arc<Self>, id: u64) -> Result<bool> {
        let metrics = self.metrics()?;
        if metrics.membership_config.get_node(&id).is_none() {
            return Ok(false);
        }
        if is_voter(&metrics, id) {
            self.check_majority(&metrics, &other_voters(&metrics, id)).await?;
            if id == metrics.id {
                // The caller then asks the new leader.
                return self.transfer(0).await.and(Err(Error::no_quorum()));
            }
            self.change(ChangeMembers::RemoveVoters([id].into())).await?;
        }
        self.change(ChangeMembers::RemoveNodes([id].into())).await.map(|()| true)
    }

    /// A change of voters takes two records, and a caller that leaves must not stop it between them.
    async fn change(self: &Arc<Self>, change: ChangeMembers<u64, Member>) -> Result<()> {
        let cluster = self.clone();
        let changed = tokio::spawn(async move {
            let _turn = cluster.changing_membership.lock().await;
            let changed = cluster.raft()?.change_membership(change, true).await;
            changed.map(drop).map_err(|error| match error.into_api_error() {
                Some(ClientWriteError::ChangeMembershipError(error)) => refused(error.to_string()),
                _ => Error::no_quorum(),
            })
        });
        changed.await.map_err(|_| Error::no_quorum())?
    }

    /// Hands leadership to this voter, or with 0 to the one that is least behind.
    pub async fn transfer(&self, wanted: u64) -> Result<u64> {
        let raft = self.raft()?;
        let metrics = self.metrics()?;
        if wanted == metrics.id {
            return Ok(wanted);
        }
        let mut candidates = other_voters(&metrics, metrics.id);
        candidates.retain(|&id| wanted == 0 || id == wanted);
        let answering = self.answering(&metrics, &candidates).await;
        let successor = answering.into_iter().min_by_key(|&id| lag(&metrics, id));
        let successor = successor.ok_or_else(|| match wanted {
            0 => refused("no other voter answers"),
            _ => refused(format!("node {wanted} is not a voter that answers")),
        })?;
        raft.trigger().transfer_leader(successor).await.map_err(|_| Error::no_quorum())?;
        let waiting = raft.wait(None);
        match timeout(self.timing.find_leader(), waiting.current_leader(successor, "a transfer"))
            .await
        {
            Ok(Ok(_)) => Ok(successor),
            _ => Err(Error::no_quorum()),
        }
    }
}
