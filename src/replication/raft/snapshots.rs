//! Catching a node up from a checkpoint, and keeping the log that it needs next.
//!
//! A snapshot goes from file to file a piece at a time, so its size is bounded by disk.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::{FutureExt, future};
use openraft::async_runtime::WatchReceiver;
use tokio::time::timeout;
use tonic::{Status, Streaming};

use super::cluster::{Cluster, Metrics};
use super::machine::{Raft, RaftSnapshot};
use super::space;
use super::types::{self, SnapshotMeta, Vote, from_wire, vote_from_wire};
use crate::api::BackupResponse;
use crate::blocking::blocking;
use crate::format::InstallRequest;
use crate::storage::snapshot::{Receiver, Snapshot};

const PURGE_INTERVAL: Duration = Duration::from_millis(250);

/// The log is kept this many checkpoints back, so that a node that restarts needs no snapshot.
const CHECKPOINTS_KEPT: u64 = 4;

pub fn unavailable(error: impl std::fmt::Display) -> Status {
    Status::unavailable(error.to_string())
}

/// The next message of a snapshot, from a sender that may have gone silent.
pub async fn next_message<T>(
    messages: &mut Streaming<T>,
    patience: Duration,
) -> Result<Option<T>, Status> {
    timeout(patience, messages.message()).await.map_err(unavailable)?
}

/// Writes a snapshot's pieces to disk for as long as the rest would fit, and verifies it.
pub async fn receive<T>(
    cluster: &Cluster,
    mut messages: Streaming<T>,
    patience: Duration,
    piece_of: fn(T) -> Option<BackupResponse>,
) -> Result<Snapshot, Status> {
    let scratch = cluster.resources.directory.scratch();
    let mut receiver = Receiver::create(&scratch.0)?;
    while let Some(piece) = next_message(&mut messages, patience).await?.and_then(piece_of) {
        space::admit_snapshot(cluster, piece.total_bytes.saturating_sub(receiver.bytes()))?;
        receiver = blocking(move || receiver.write(&piece).map(|()| receiver)).await?;
    }
    Ok(blocking(|| receiver.finish_checkpoint(scratch)).await?)
}

/// Takes in the leader's pieces that follow `head`, and installs them. Returns this node's vote.
pub async fn install(
    cluster: &Cluster,
    head: InstallRequest,
    messages: Streaming<InstallRequest>,
) -> Result<Vote, Status> {
    let _only_one = cluster.installing.try_acquire().map_err(unavailable)?;
    let files = receive(cluster, messages, cluster.timing.call(), |it| it.piece).await?;
    let meta = SnapshotMeta {
        last_log_id: from_wire(head.last),
        last_membership: types::stored_membership(head.membership)?,
    };
    let snapshot = RaftSnapshot { meta, snapshot: future::ok(files).boxed() };
    let installed =
        cluster.raft()?.install_full_snapshot(vote_from_wire(head.vote), snapshot).await;
    Ok(installed.map_err(unavailable)?.vote)
}

/// Tells Raft of each checkpoint, and purges behind it. Returns only if Raft has stopped.
pub async fn purge_log(cluster: &Cluster, raft: &Raft) -> anyhow::Result<Infallible> {
    loop {
        tokio::time::sleep(PURGE_INTERVAL).await;
        let metrics = raft.metrics().borrow_watched().clone();
        metrics.running_state.clone()?;
        if types::position(metrics.snapshot).index < cluster.partition().saved().index {
            raft.trigger().snapshot().await?;
        }
        let through = purgeable_through(cluster, &metrics);
        if through > types::position(metrics.purged).index
            && let Some(index) = types::raft_index(through)
        {
            raft.trigger().purge_log(index).await?;
        }
    }
}

/// While there is space, the log is kept for nodes that are catching up. They would otherwise need
/// snapshot after snapshot.
fn purgeable_through(cluster: &Cluster, metrics: &Metrics) -> u64 {
    let saved = types::position(metrics.snapshot).index;
    if !cluster.resources.room.has_space_to_spare() {
        return saved;
    }
    if !cluster.dialer.transfers().is_empty() {
        return 0;
    }
    let followers = metrics.replication.iter().flatten();
    let stuck = cluster.members_that(|hello| hello.lacks_space);
    let advancing =
        followers.filter(|(id, _)| cluster.is_responsive(metrics, **id) && !stuck.contains(id));
    let matched = advancing.map(|(_, &matched)| types::position(matched).index);
    let kept_bytes = CHECKPOINTS_KEPT * cluster.partition().options().checkpoint_bytes;
    matched.fold(saved.min(cluster.resources.segments.index_behind(kept_bytes)), u64::min)
}
