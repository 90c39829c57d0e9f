//! Calling another node.

use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::*;
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use tonic::transport::Channel;
use tonic::{Response, Status};

use super::machine::{Files, Snapshot};
use super::types::{self, Types, Vote, from_wire, to_wire, vote_from_wire, vote_to_wire};
use crate::api::internal::peer_service_client::PeerServiceClient;
use crate::api::internal::*;
use crate::grpc;
use crate::net::ClientTls;
use crate::node::Node;

/// A silent peer is pinged after this, and dropped after twice as long again.
const KEEPALIVE: Duration = Duration::from_secs(1);
/// Far more than a sync takes. Keepalive finds a dead peer sooner.
const CALL_TIME: Duration = Duration::from_secs(20);

pub type Client = PeerServiceClient<Channel>;

#[derive(Clone)]
pub struct Dialer {
    node: Arc<Node>,
    tls: Option<ClientTls>,
    /// Each snapshot that is being sent holds a token.
    pub transfers: TaskTracker,
}

/// Clones share a connection.
#[derive(Clone)]
pub struct Link {
    pub dialer: Dialer,
    member: Arc<Member>,
    channel: Arc<Mutex<Option<Channel>>>,
}

impl Dialer {
    pub fn new(node: Arc<Node>, tls: Option<ClientTls>) -> Self {
        Self { node, tls, transfers: TaskTracker::new() }
    }

    pub fn identity(&self) -> Identity {
        *self.node.replica().identity.borrow()
    }

    pub fn link(&self, member: Member) -> Link {
        Link { dialer: self.clone(), member: member.into(), channel: Arc::default() }
    }

    pub async fn hello(&self, address: &str) -> Result<HelloResponse, Status> {
        self.link(Member { address: address.into(), disk: 0 }).hello().await
    }

    fn channel(&self, address: &str) -> anyhow::Result<Channel> {
        let endpoint = grpc::endpoint(address, self.tls.as_ref())?.connect_timeout(KEEPALIVE);
        Ok(endpoint
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(2 * KEEPALIVE)
            .connect_lazy())
    }
}

impl Link {
    pub fn member(&self) -> &Member {
        &self.member
    }

    pub fn route(&self) -> Option<Route> {
        Some(Route { sender: Some(self.dialer.identity()), disk: self.member.disk })
    }

    pub async fn hello(&self) -> Result<HelloResponse, Status> {
        self.call(|mut it| async move { it.hello(HelloRequest {}).await }).await
    }

    pub async fn call<T, F>(&self, call: impl FnOnce(Client) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let answered = tokio::time::timeout(CALL_TIME, self.call_patiently(call)).await;
        answered.unwrap_or_else(|_| Err(Status::deadline_exceeded("the node did not answer")))
    }

    pub async fn call_patiently<T, F>(&self, call: impl FnOnce(Client) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let client = self.client().map_err(|error| Status::unavailable(format!("{error:#}")))?;
        call(client).await.map(Response::into_inner).inspect_err(|status| {
            // Only the transport's errors have a source. The next call reads the certificates again.
            if std::error::Error::source(status).is_some() {
                *self.channel.lock() = None;
            }
        })
    }

    fn client(&self) -> anyhow::Result<Client> {
        let mut kept = self.channel.lock();
        let channel = kept.take().map_or_else(|| self.dialer.channel(&self.member.address), Ok)?;
        Ok(Client::new(kept.insert(channel).clone()))
    }

    async fn elect(
        &self,
        request: VoteRequest<Types>,
        is_trial: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = (vote_to_wire(request.vote), to_wire(request.last_log_id));
        let request = ElectRequest {
            route: self.route(),
            vote,
            last,
            is_trial,
            is_transfer: request.leadership_transfer,
        };
        let reply = self
            .call(|mut it| async move { it.elect(request).await })
            .await
            .map_err(unreachable)?;
        Ok(VoteResponse::new(vote_from_wire(reply.vote), from_wire(reply.last), reply.is_granted))
    }
}

/// Raft backs off after this error, and after no other.
fn unreachable(status: Status) -> Unreachable<Types> {
    Unreachable::from_string(status.message())
}

/// Raft asks for a link each for records, heartbeats and snapshots, so none waits behind another.
impl RaftNetworkFactory<Types> for Dialer {
    type Network = Link;

    async fn new_client(&mut self, _: u64, member: &Member) -> Link {
        self.link(member.clone())
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Files;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let records = request
            .entries
            .iter()
            .map(|it| PeerRecord { id: to_wire(Some(it.log_id)), payload: types::encode(it).1 });
        let request = AppendRequest {
            route: self.route(),
            vote: vote_to_wire(request.vote),
            previous: to_wire(request.prev_log_id),
            committed: to_wire(request.leader_commit),
            records: records.collect(),
        };
        Ok(
            match self
                .call(|mut it| async move { it.append(request).await })
                .await
                .map_err(unreachable)?
            {
                AppendResponse { is_conflict: true, .. } => AppendEntriesResponse::Conflict,
                AppendResponse { higher_vote: None, .. } => AppendEntriesResponse::Success,
                AppendResponse { higher_vote, .. } => {
                    AppendEntriesResponse::HigherVote(vote_from_wire(higher_vote))
                }
            },
        )
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.elect(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.elect(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(&self.dialer.node, vote, snapshot.snapshot) => Ok(SnapshotResponse::new(sent.map_err(unreachable)?)),
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (vote, last) =
            (vote_to_wire(*request.from_leader()), to_wire(request.last_log_id().copied()));
        let request =
            TakeOverRequest { route: self.route(), vote, last, node_id: *request.to_node_id() };
        self.call(|mut it| async move { it.take_over(request).await })
            .await
            .map_err(unreachable)?;
        Ok(Ok(()))
    }
}
