//! Answering another node.

use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest};
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use super::cluster::Cluster;
use super::link::{MESSAGE_BYTES_MAX, check_size};
use super::machine::Raft;
use super::snapshots::{self, unavailable};
use super::types::{self, from_wire, to_wire, vote_from_wire, vote_to_wire};
use super::{connected, founding, mend, proposer, read_index, space};
use crate::api::{Error, Reason, Result};
use crate::format::peer_service_server::{PeerService, PeerServiceServer};
use crate::format::*;

type Answered<T> = Result<Response<T>, Status>;

struct Peer(Arc<Cluster>);

pub fn routes(cluster: Arc<Cluster>) -> Routes {
    let service =
        PeerServiceServer::new(Peer(cluster)).max_decoding_message_size(MESSAGE_BYTES_MAX);
    Routes::new(service).prepare()
}

impl Peer {
    /// Refuses a call that is from another cluster, or meant for another disk.
    async fn check_route(&self, route: Option<Route>) -> Result<&Raft> {
        let Route { sender, disk } = route.unwrap_or_default();
        let own = self.0.identity.get();
        let cluster_id = sender.unwrap_or_default().cluster;
        if disk != own.disk {
            return Err(self.refusal("is meant for another data directory; if this one was wiped, remove the node and add it"));
        }
        if own.cluster == 0 {
            founding::accept_invitation(&self.0, cluster_id).await?;
        } else if own.cluster != cluster_id {
            return Err(self.refusal("is from another cluster"));
        }
        self.0.raft()
    }

    /// As `check_route`, and refuses a node that has been removed too.
    async fn check_member(&self, route: Option<Route>) -> Result<()> {
        let metrics = self.check_route(route).await?.server_metrics();
        let sender = route.and_then(|it| it.sender).unwrap_or_default();
        let members = metrics.borrow_watched().membership_config.clone();
        let is_member = members.get_node(&sender.node_id).is_some_and(|it| it.disk == sender.disk);
        if is_member { Ok(()) } else { Err(Error::no_quorum()) }
    }

    fn refusal(&self, fault: &str) -> Error {
        let message = format!("node {} refuses a call that {fault}", self.0.id());
        // Such calls come several times a second.
        self.0.first_refusal.call_once(|| tracing::error!("{message}"));
        Reason::BadMembership.error(message)
    }
}

#[tonic::async_trait]
impl PeerService for Peer {
    async fn hello(&self, _: Request<HelloRequest>) -> Answered<HelloResponse> {
        Ok(Response::new(self.0.hello()))
    }

    async fn append(&self, request: Request<AppendRequest>) -> Answered<AppendResponse> {
        let AppendRequest { route, vote, previous, committed, records } = request.into_inner();
        let raft = self.check_route(route).await?;
        let committed = from_wire(committed);
        self.0.dialer.candidacy().note_committed(committed);
        if let Some(last) = records.last() {
            let bytes = records.iter().map(|it| it.payload.len() as u64).sum();
            space::admit_records(&self.0, bytes, from_wire(last.id) <= committed)?;
        }
        let entry = |record: PeerRecord| {
            types::decode(types::position(from_wire(record.id)), record.payload)
        };
        let request = AppendEntriesRequest {
            vote: vote_from_wire(vote),
            prev_log_id: from_wire(previous),
            leader_commit: self.0.gate.limit_commit(committed),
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
        let raft = self.check_route(route).await?;
        let vote = vote_from_wire(vote);
        let last_log_id = from_wire(last);
        if self.0.dialer.candidacy().lacks_commits(last_log_id) {
            return Err(unavailable("the candidate lacks records that are committed"));
        }
        if is_pre_vote && self.0.can_elect_without(vote.leader_id.voted_for) {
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
        let head = snapshots::next_message(&mut messages, self.0.timing.call()).await?;
        let head = head.unwrap_or_default();
        self.check_route(head.route).await?;
        let vote = snapshots::install(&self.0, head, messages).await?;
        Ok(Response::new(InstallResponse { vote: vote_to_wire(vote) }))
    }

    type MendStream = mend::Donation;

    async fn mend(&self, request: Request<MendRequest>) -> Answered<mend::Donation> {
        self.check_member(request.into_inner().route).await?;
        Ok(Response::new(mend::donate(&self.0).await?))
    }

    async fn take_over(&self, request: Request<TakeOverRequest>) -> Answered<TakeOverResponse> {
        let TakeOverRequest { route, vote, last, node_id } = request.into_inner();
        let raft = self.check_route(route).await?;
        let request = TransferLeaderRequest::new(vote_from_wire(vote), node_id, from_wire(last));
        raft.handle_transfer_leader(request).await.map_err(unavailable)?.map_err(unavailable)?;
        Ok(Response::new(TakeOverResponse {}))
    }

    async fn list_connected(
        &self,
        request: Request<ListConnectedRequest>,
    ) -> Answered<ListConnectedResponse> {
        let ListConnectedRequest { route, groups } = request.into_inner();
        self.check_member(route).await?;
        Ok(Response::new(connected::here(&self.0, &groups)))
    }

    async fn submit(&self, request: Request<SubmitRequest>) -> Answered<SubmitResponse> {
        let SubmitRequest { route, payload } = request.into_inner();
        self.check_member(route).await?;
        check_size(&payload)?;
        proposer::submit_as_leader(&self.0, payload).await?;
        Ok(Response::new(SubmitResponse {}))
    }

    async fn confirm(&self, request: Request<ConfirmRequest>) -> Answered<ConfirmResponse> {
        self.check_member(request.into_inner().route).await?;
        Ok(Response::new(read_index::confirm_as_leader(&self.0).await?))
    }

    async fn manage(&self, request: Request<ManageRequest>) -> Answered<ManageResponse> {
        let ManageRequest { route, request } = request.into_inner();
        self.check_member(route).await?;
        let too_old = || Reason::UpgradePending.error("the leader's release lacks this call");
        Ok(Response::new(self.0.manage_as_leader(request.ok_or_else(too_old)?).await?))
    }
}
