//! Answering another node.

use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest,
};
use tonic::{Request, Response, Status, Streaming};
use tower_service::Service;

use super::Cluster;
use super::types::{self, Raft, from_wire, to_wire, vote_from_wire, vote_to_wire};
use crate::api::internal::peer_service_server::{PeerService, PeerServiceServer};
use crate::api::internal::*;
use crate::api::{Reason, Result};
use crate::grpc::{Answered, converse};
use crate::net::Listener;
use crate::node::no_quorum;

/// A batch of records that ends with the largest, which ends with the largest request.
const MESSAGE_BYTES_MAX: usize = 64 << 20;

struct Peer(Arc<Cluster>);

pub async fn serve(cluster: Arc<Cluster>, listener: Listener) {
    let stopping = cluster.stopping.clone();
    let service =
        PeerServiceServer::new(Peer(cluster)).max_decoding_message_size(MESSAGE_BYTES_MAX);
    let conversations = listener.serve(stopping.clone(), move |connection, _| {
        let service = service.clone();
        converse(connection, stopping.clone(), move |request| service.clone().call(request))
    });
    conversations.await;
}

pub fn failed(error: impl std::fmt::Display) -> Status {
    Status::unavailable(error.to_string())
}

impl Cluster {
    /// Refuses a call that is from another cluster, or meant for another disk.
    pub(super) async fn admit(&self, route: Option<Route>) -> Result<&Raft> {
        let (Route { sender, disk }, own) = (route.unwrap_or_default(), self.dialer.identity());
        let cluster = sender.unwrap_or_default().cluster;
        let fault = if disk != own.disk {
            "is meant for another data directory; if this one was wiped, remove the node and add it"
        } else if ![0, cluster].contains(&own.cluster) {
            "is from another cluster"
        } else {
            if own.cluster == 0 {
                self.accept_invitation(cluster).await?;
            }
            return self.raft();
        };
        let message = format!("node {} refuses a call that {fault}", own.node_id);
        // Such calls come several times a second.
        self.first_refusal.call_once(|| tracing::error!("{message}"));
        Err(Reason::BadMembership.error(message))
    }

    /// As `admit`, and refuses a node that has been removed too.
    async fn admit_member(&self, route: Option<Route>) -> Result<()> {
        let (metrics, sender) = (
            self.admit(route).await?.server_metrics(),
            route.and_then(|it| it.sender).unwrap_or_default(),
        );
        let is_member = metrics
            .borrow_watched()
            .membership_config
            .get_node(&sender.node_id)
            .is_some_and(|it| it.disk == sender.disk);
        if is_member { Ok(()) } else { Err(no_quorum()) }
    }
}

#[tonic::async_trait]
impl PeerService for Peer {
    async fn hello(&self, _: Request<HelloRequest>) -> Answered<HelloResponse> {
        Ok(Response::new(self.0.introduction()))
    }

    async fn append(&self, request: Request<AppendRequest>) -> Answered<AppendResponse> {
        let AppendRequest { route, vote, previous, committed, records } = request.into_inner();
        let entries = records
            .into_iter()
            .map(|it| types::decode(types::position(from_wire(it.id)), it.payload));
        let request = AppendEntriesRequest {
            vote: vote_from_wire(vote),
            prev_log_id: from_wire(previous),
            leader_commit: from_wire(committed),
            entries: entries.collect::<std::io::Result<_>>()?,
        };
        Ok(Response::new(
            match self.0.admit(route).await?.append_entries(request).await.map_err(failed)? {
                AppendEntriesResponse::Success => AppendResponse::default(),
                AppendEntriesResponse::Conflict => {
                    AppendResponse { is_conflict: true, higher_vote: None }
                }
                AppendEntriesResponse::HigherVote(vote) => {
                    AppendResponse { is_conflict: false, higher_vote: vote_to_wire(vote) }
                }
                AppendEntriesResponse::PartialSuccess(_) => {
                    unreachable!("only a network cuts a request short")
                }
            },
        ))
    }

    async fn elect(&self, request: Request<ElectRequest>) -> Answered<ElectResponse> {
        let ElectRequest { route, vote, last, is_trial, is_transfer } = request.into_inner();
        let raft = self.0.admit(route).await?;
        let request = VoteRequest {
            vote: vote_from_wire(vote),
            last_log_id: from_wire(last),
            leadership_transfer: is_transfer,
        };
        let reply = if is_trial { raft.pre_vote(request).await } else { raft.vote(request).await }
            .map_err(failed)?;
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
        Ok(Response::new(InstallResponse {
            vote: vote_to_wire(self.0.receive_snapshot(request.into_inner()).await?),
        }))
    }

    async fn take_over(&self, request: Request<TakeOverRequest>) -> Answered<TakeOverResponse> {
        let TakeOverRequest { route, vote, last, node_id } = request.into_inner();
        let request = TransferLeaderRequest::new(vote_from_wire(vote), node_id, from_wire(last));
        self.0
            .admit(route)
            .await?
            .handle_transfer_leader(request)
            .await
            .map_err(failed)?
            .map_err(failed)?;
        Ok(Response::new(TakeOverResponse {}))
    }

    async fn submit(&self, request: Request<SubmitRequest>) -> Answered<SubmitResponse> {
        let SubmitRequest { route, payload } = request.into_inner();
        self.0.admit_member(route).await?;
        self.0.submit_here(payload).await?;
        Ok(Response::new(SubmitResponse {}))
    }

    async fn confirm(&self, request: Request<ConfirmRequest>) -> Answered<ConfirmResponse> {
        self.0.admit_member(request.into_inner().route).await?;
        Ok(Response::new(self.0.confirm_here().await?))
    }

    async fn manage(&self, request: Request<ManageRequest>) -> Answered<ManageResponse> {
        let ManageRequest { route, request } = request.into_inner();
        self.0.admit_member(route).await?;
        let request =
            request.ok_or_else(|| Status::unimplemented("the leader is too old for this call"))?;
        Ok(Response::new(self.0.manage_here(request).await?))
    }
}
