//! Raft's calls to another node, as our messages.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt, future, stream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::*;
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use tonic::{Code, Status};

use super::link::{Dialer, Link, Traffic};
use super::machine::{self, Files, RaftSnapshot};
use super::types::{
    self, SnapshotMeta, Types, Vote, from_wire, to_wire, vote_from_wire, vote_to_wire,
};
use crate::api::Error;
use crate::format::*;

/// The wait after a snapshot that was refused for space or damage is ten times what the try took,
/// within these. Each try costs a checkpoint and a reading of it, and Raft's own back-off is short.
const SNAPSHOT_RETRY_MIN: Duration = Duration::from_secs(2);
const SNAPSHOT_RETRY_MAX: Duration = Duration::from_secs(60);

/// Raft backs off after this error, and after no other.
fn unreachable(status: Status) -> Unreachable<Types> {
    Unreachable::from_string(status.message())
}

impl RaftNetworkFactory<Types> for Dialer {
    type Network = Link;

    async fn new_client(&mut self, id: u64, member: &Member) -> Link {
        self.link(id, member)
    }

    async fn new_snapshot_client(&mut self, id: u64, member: &Member) -> Link {
        self.separate_link(id, member)
    }
}

impl Link {
    async fn request_vote(
        &self,
        request: VoteRequest<Types>,
        is_pre_vote: bool,
    ) -> Result<VoteResponse<Types>, Status> {
        let candidacy = self.dialer.candidacy();
        if is_pre_vote && candidacy.is_election_under_way() {
            return Err(Status::unavailable("the last election may yet succeed"));
        }
        if candidacy.lacks_commits(request.last_log_id) {
            return Err(Status::unavailable("this node lacks records that are committed"));
        }
        let request = ElectRequest {
            route: self.route(),
            vote: vote_to_wire(request.vote),
            last: to_wire(request.last_log_id),
            is_pre_vote,
            is_transfer: request.leadership_transfer_from.is_some(),
        };
        let reply =
            self.call(Traffic::Control, |mut it| async move { it.elect(request).await }).await?;
        Ok(VoteResponse::new(vote_from_wire(reply.vote), from_wire(reply.last), reply.is_granted))
    }

    /// Returns the other node's vote.
    async fn send_snapshot(&self, vote: Vote, files: Files) -> Result<Vote, Status> {
        // A snapshot saves a checkpoint, which a node that is down or was wiped is not worth.
        if self.hello().await?.identity.is_none_or(|it| it.disk != self.disk()) {
            return Err(Status::unavailable("another node is at that address"));
        }
        let _transfer = self.dialer.transfers().token();
        let snapshot = files.await.map_err(Error::from)?;
        if snapshot.summary.term > vote.leader_id.term {
            return Err(Status::unavailable("this node no longer leads"));
        }
        let SnapshotMeta { last_log_id, last_membership } = machine::meta(&snapshot.summary)?;
        let head = InstallRequest {
            route: self.route(),
            vote: vote_to_wire(vote),
            last: to_wire(last_log_id),
            membership: Some(types::membership(
                *last_membership.log_id(),
                last_membership.membership(),
            )),
            piece: None,
        };
        // After an error the stream ends early, and the other node refuses it.
        let pieces = snapshot.into_pieces().filter_map(|piece| {
            let piece =
                piece.inspect_err(|error| tracing::error!(%error, "cannot read a snapshot"));
            future::ready(
                piece.ok().map(|it| InstallRequest { piece: Some(it), ..Default::default() }),
            )
        });
        let dialer = self.dialer.clone();
        let paced = pieces.then(move |request| {
            let time = dialer.time_to_send(request.piece.as_ref().map_or(0, |it| it.data.len()));
            tokio::time::sleep(time).map(|()| request)
        });
        let messages = stream::iter([head]).chain(paced);
        let reply = self.call_without_deadline(Traffic::Control, |mut it| async move {
            it.install(messages).await
        });
        Ok(vote_from_wire(reply.await?.vote))
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Files;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let previous = request.prev_log_id;
        let last = request.last_log_id();
        let record = |entry: &types::Entry| PeerRecord {
            id: to_wire(Some(entry.log_id)),
            payload: types::encode(entry).1,
        };
        let request = AppendRequest {
            route: self.route(),
            vote: vote_to_wire(request.vote),
            previous: to_wire(previous),
            committed: to_wire(request.leader_commit),
            records: request.entries.iter().map(record).collect(),
        };
        let traffic = if request.records.is_empty() { Traffic::Control } else { Traffic::Records };
        let reply = self.call(traffic, |mut it| async move { it.append(request).await }).await;
        let AppendResponse { is_conflict, higher_vote } = reply.map_err(unreachable)?;
        if higher_vote.is_some() {
            return Ok(Err(AppendError::HigherVote(vote_from_wire(higher_vote))));
        }
        match (is_conflict, previous) {
            (false, _) => Ok(Ok(last)),
            (true, Some(log_id)) => Ok(Err(AppendError::Conflict { log_id, hint: None })),
            (true, None) => {
                Err(Unreachable::from_string("a conflict before the first record").into())
            }
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.request_vote(request, false).await.map_err(unreachable)?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.request_vote(request, true).await.map_err(unreachable)?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: RaftSnapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let sent = async {
            let started = Instant::now();
            let sent = self.send_snapshot(vote, snapshot.snapshot).await;
            if let Err(status) = &sent
                && matches!(status.code(), Code::ResourceExhausted | Code::DataLoss)
            {
                let delay = (10 * started.elapsed()).clamp(SNAPSHOT_RETRY_MIN, SNAPSHOT_RETRY_MAX);
                tokio::time::sleep(delay).await;
            }
            sent
        };
        tokio::select! {
            vote = sent => Ok(SnapshotResponse::new(vote.map_err(unreachable)?)),
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = TakeOverRequest {
            route: self.route(),
            vote: vote_to_wire(*request.from_leader()),
            last: to_wire(request.last_log_id().copied()),
            node_id: *request.to_node_id(),
        };
        let reply =
            self.call(Traffic::Control, |mut it| async move { it.take_over(request).await });
        reply.await.map_err(unreachable)?;
        Ok(Ok(()))
    }
}
