//! Catching a node up from a checkpoint, and keeping the log that it needs next.
//!
//! A snapshot goes from file to file a piece at a time, so its size is bounded by disk.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, future, stream};
use openraft::async_runtime::WatchReceiver;
use tokio::time::timeout;
use tonic::{Status, Streaming};

use super::Cluster;
use super::link::Link;
use super::machine::{self, Files, Snapshot};
use super::members::is_responsive;
use super::peer::failed;
use super::types::{
    self, Raft, SnapshotMeta, Vote, from_wire, to_wire, vote_from_wire, vote_to_wire,
};
use crate::api::internal::InstallRequest;
use crate::node::Node;
use crate::storage::snapshot::Receiver;

const PURGE_INTERVAL: Duration = Duration::from_millis(250);
const PIECE_TIME: Duration = Duration::from_secs(10);

/// The log is kept this many checkpoints back, so that a node that restarts needs no snapshot.
const CHECKPOINTS_KEPT: u64 = 4;

impl Link {
    /// Returns the other node's vote.
    pub(super) async fn send_snapshot(
        &self,
        node: &Arc<Node>,
        vote: Vote,
        files: Files,
    ) -> Result<Vote, Status> {
        // Pinning saves a checkpoint, which a node that is down or was wiped is not worth.
        if self.hello().await?.identity.is_none_or(|it| it.disk != self.member().disk) {
            return Err(failed("another node is at that address"));
        }
        let _transfer = self.dialer.transfers.token();
        let pinned = files.await?;
        let SnapshotMeta { last_log_id, last_membership } = machine::meta(&pinned.summary)?;
        if pinned.summary.term > vote.leader_id.term {
            return Err(failed("this node no longer leads"));
        }
        let members = Some(types::members(*last_membership.log_id(), last_membership.membership()));
        let head = InstallRequest {
            route: self.route(),
            vote: vote_to_wire(vote),
            last: to_wire(last_log_id),
            members,
            piece: None,
        };
        // After an error the stream ends early, and the other node refuses it.
        let pieces = node.pieces(pinned).filter_map(|piece| {
            let piece =
                piece.inspect_err(|error| tracing::error!(%error, "cannot read a snapshot"));
            future::ready(
                piece
                    .ok()
                    .map(|it| InstallRequest { piece: Some(it), ..InstallRequest::default() }),
            )
        });
        let messages = stream::iter([head]).chain(pieces);
        Ok(vote_from_wire(
            self.call_patiently(|mut it| async move { it.install(messages).await }).await?.vote,
        ))
    }
}

impl Cluster {
    pub(super) async fn receive_snapshot(
        &self,
        mut messages: Streaming<InstallRequest>,
    ) -> Result<Vote, Status> {
        let mut next = async || timeout(PIECE_TIME, messages.message()).await.map_err(failed)?;
        let InstallRequest { route, vote, last, members, .. } = next().await?.unwrap_or_default();
        let raft = self.admit(route).await?;
        let _turn = self.installing.try_acquire().map_err(failed)?;
        let scratch = self.node.scratch();
        let mut receiver = Receiver::create(&scratch.0)?;
        while let Some(InstallRequest { piece: Some(piece), .. }) = next().await? {
            self.node.check_disk()?;
            receiver =
                self.node.blocking(move |_| receiver.write(&piece).map(|()| receiver)).await?;
        }
        let pinned = self.node.blocking(|_| receiver.finish_checkpoint(scratch)).await?;
        let meta = SnapshotMeta {
            last_log_id: from_wire(last),
            last_membership: types::stored_membership(members)?,
        };
        let snapshot = Snapshot { meta, snapshot: future::ok(pinned).boxed() };
        Ok(raft.install_full_snapshot(vote_from_wire(vote), snapshot).await.map_err(failed)?.vote)
    }

    /// Tells Raft of each checkpoint, and purges behind it. Returns only if Raft has stopped.
    pub(super) async fn keep_log(&self, raft: &Raft) -> anyhow::Result<Infallible> {
        let segments = self.node.blocking(|node| node.with_log(|log| Ok(log.segments()))).await?;
        loop {
            tokio::time::sleep(PURGE_INTERVAL).await;
            let metrics = raft.metrics().borrow_watched().clone();
            metrics.running_state.clone()?;
            let known = types::position(metrics.snapshot).index;
            if known < self.node.saved().index {
                raft.trigger().snapshot().await?;
            }
            let mut through = known;
            // A node that is catching up would otherwise need snapshot after snapshot.
            if self.node.has_disk_to_spare() {
                let is_sending = !self.dialer.transfers.is_empty();
                let following = metrics
                    .replication
                    .iter()
                    .flatten()
                    .filter(|(id, _)| is_responsive(&metrics, **id));
                let needed = following.map(|(_, &matched)| types::position(matched).index);
                let kept =
                    segments.index_behind(CHECKPOINTS_KEPT * self.node.settings().checkpoint_bytes);
                through = needed.chain([known, kept]).min().filter(|_| !is_sending).unwrap_or(0);
            }
            if let Some(index) = types::raft_index(through)
                .filter(|_| through > types::position(metrics.purged).index)
            {
                raft.trigger().purge_log(index).await?;
            }
        }
    }
}
