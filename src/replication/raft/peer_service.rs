//! Answering another node.

use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest};
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use super::cluster::Cluster;
use super::link::{MESSAGE_BYTES_MAX, check_size};
use super::peer::Peer;
use super::snapshots::{self, unavailable};
use super::types::{self, from_wire, to_wire, vote_from_wire, vote_to_wire};
use super::{connected, mend, proposer, read_index, space};
use crate::api::{Reason, Result};
use crate::format::peer_service_server::{PeerService, PeerServiceServer};
use crate::format::*;

type Answered<T> = Result<Response<T>, Status>;

/// The replicas of this node.
#[tonic::async_trait]
pub trait Host: Send + Sync + 'static {
    /// By the partition's first slot. `None` is the root.
    fn peer(&self, partition: Option<u32>) -> Option<Peer>;

    /// Another node takes this one to have a replica that it lacks.
    async fn note_unknown(self: Arc<Self>, first_slot: u32, route: Route);
}

struct Service(Arc<dyn Host>);

pub fn routes(host: Arc<dyn Host>) -> Routes {
    Routes::new(PeerServiceServer::new(Service(host)).max_decoding_message_size(MESSAGE_BYTES_MAX))
}

impl Service {
    fn replica(&self, partition: Option<u32>) -> Result<Arc<Cluster>> {
        let missing = || Reason::NoQuorum.error("this node has no replica of that partition");
        Ok(self.0.peer(partition).ok_or_else(missing)?.0)
    }

    /// The replica that a call is for, unless that refuses it.
    async fn routed(&self, route: Option<Route>) -> Result<Arc<Cluster>> {
        let partition = route.and_then(|it| it.partition);
        if let Some((route, first_slot)) = route.zip(partition)
            && self.0.peer(partition).is_none()
        {
            self.0.clone().note_unknown(first_slot, route).await;
        }
        let cluster = self.replica(partition)?;
        cluster.check_route(route).await?;
        Ok(cluster)
    }

    /// The same, for a call that only a member may make.
    async fn of_member(&self, route: Option<Route>) -> Result<Arc<Cluster>> {
        let cluster = self.replica(route.and_then(|it| it.partition))?;
        cluster.check_member(route).await.map(|()| cluster)
    }
}

#[tonic::async_trait]
impl PeerService for Service {
    async fn hello(&self, request: Request<HelloRequest>) -> Answered<HelloResponse> {
        Ok(Response::new(self.replica(request.into_inner().partition)?.hello()))
    }

    async fn append(&self, request: Request<AppendRequest>) -> Answered<AppendResponse> {
        let AppendRequest { route, vote, previous, committed, records } = request.into_inner();
        let cluster = self.routed(route).await?;
        let raft = cluster.raft()?;
        let committed = from_wire(committed);
        cluster.dialer.candidacy().note_committed(committed);
        if let Some(last) = records.last() {
            let bytes = records.iter().map(|it| it.payload.len() as u64).sum();
            space::admit_records(&cluster, bytes, from_wire(last.id) <= committed)?;
        }
        let entry = |record: PeerRecord| {
            types::decode(types::position(from_wire(record.id)), record.payload)
        };
        let request = AppendEntriesRequest {
            vote: vote_from_wire(vote),
            prev_log_id: from_wire(previous),
            leader_commit: cluster.gate.limit_commit(committed),
            entries: records.into_iter().map(entry).collect::<std::io::Result<_>>()?,
        };
        Ok(Response::new(match raft.append_entries(request).await.map_err(unavailable)? {
            Ok(_) => AppendResponse::default(),
            Err(AppendError::Conflict { .. }) => {
                AppendResponse { is_conflict: true, higher_vote: None }
            }
            Err(AppendError::HigherVote(vote)) => {
                AppendResponse { is_conflict: false, higher_vote: vote_to_wire(vote) }
            }
        }))
    }

    async fn elect(&self, request: Request<ElectRequest>) -> Answered<ElectResponse> {
        let ElectRequest { route, vote, last, is_pre_vote, is_transfer } = request.into_inner();
        let cluster = self.routed(route).await?;
        let raft = cluster.raft()?;
        let vote = vote_from_wire(vote);
        let last_log_id = from_wire(last);
        if cluster.dialer.candidacy().lacks_commits(last_log_id) {
            return Err(unavailable("the candidate lacks records that are committed"));
        }
        if is_pre_vote && cluster.can_elect_without(vote.leader_id.voted_for) {
            return Err(unavailable("the candidate does not answer at its address"));
        }
        // A term has one leader, so the one that handed over is the one of the term before.
        let followed = raft.server_metrics().borrow_watched().vote;
        let has_handed_over = is_transfer && followed.leader_id.term + 1 == vote.leader_id.term;
        let request = VoteRequest {
            vote,
            last_log_id,
            leadership_transfer_from: has_handed_over.then_some(followed),
        };
        let reply =
            if is_pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await };
        let reply = reply.map_err(unavailable)?;
        Ok(Response::new(ElectResponse {
            vote: vote_to_wire(reply.vote),
            last: to_wire(reply.last_log_id),
            is_granted: reply.vote_granted,
        }))
    }

    async fn install(
        &self,
        request: Request<Streaming<InstallRequest>>,
    ) -> Answered<InstallResponse> {
        let mut messages = request.into_inner();
        let head =
            snapshots::next_message(&mut messages, self.replica(None)?.timing.call()).await?;
        let head = head.unwrap_or_default();
        let cluster = self.routed(head.route).await?;
        let vote = snapshots::install(&cluster, head, messages).await?;
        Ok(Response::new(InstallResponse { vote: vote_to_wire(vote) }))
    }

    type MendStream = mend::Donation;

    async fn mend(&self, request: Request<MendRequest>) -> Answered<mend::Donation> {
        let cluster = self.of_member(request.into_inner().route).await?;
        Ok(Response::new(mend::donate(&cluster).await?))
    }

    async fn take_over(&self, request: Request<TakeOverRequest>) -> Answered<TakeOverResponse> {
        let TakeOverRequest { route, vote, last, node_id } = request.into_inner();
        let cluster = self.routed(route).await?;
        let raft = cluster.raft()?;
        let request = TransferLeaderRequest::new(vote_from_wire(vote), node_id, from_wire(last));
        raft.handle_transfer_leader(request).await.map_err(unavailable)?.map_err(unavailable)?;
        Ok(Response::new(TakeOverResponse {}))
    }

    async fn list_connected(
        &self,
        request: Request<ListConnectedRequest>,
    ) -> Answered<ListConnectedResponse> {
        let ListConnectedRequest { route, groups } = request.into_inner();
        let cluster = self.of_member(route).await?;
        Ok(Response::new(connected::here(&cluster, &groups)))
    }

    async fn submit(&self, request: Request<SubmitRequest>) -> Answered<SubmitResponse> {
        let SubmitRequest { route, payload } = request.into_inner();
        let cluster = self.of_member(route).await?;
        check_size(&payload)?;
        proposer::submit_as_leader(&cluster, payload).await?;
        Ok(Response::new(SubmitResponse {}))
    }

    async fn confirm(&self, request: Request<ConfirmRequest>) -> Answered<ConfirmResponse> {
        let cluster = self.of_member(request.into_inner().route).await?;
        Ok(Response::new(read_index::confirm_as_leader(&cluster).await?))
    }

    async fn manage(&self, request: Request<ManageRequest>) -> Answered<ManageResponse> {
        let ManageRequest { route, request, .. } = request.into_inner();
        let cluster = self.of_member(route).await?;
        let too_old = || Reason::UpgradePending.error("the leader's release lacks this call");
        Ok(Response::new(cluster.manage_as_leader(request.ok_or_else(too_old)?).await?))
    }
}
