//! What a member does when its own disk is short of space.
//!
//! Other nodes admit the writes, and they know its room only as of the last survey, or not at all if
//! it was away. So it refuses records and snapshots that do not fit, and the leader offers them again.
//! That leaves it the space for a vote and a restart, where a log that waits for space would stop Raft.

use std::convert::Infallible;
use std::sync::atomic::Ordering;

use tokio::time::sleep;

use super::cluster::Cluster;
use super::link::BATCH_BYTES;
use super::machine::Raft;
use super::types;
use crate::api::{Reason, Result};

/// The log comes faster than checkpoints free it, and could fill a disk that the data fits on. So when
/// space is short, records that are committed already, and hold up no caller, are put off meanwhile.
pub fn admit_records(cluster: &Cluster, bytes: u64, are_committed: bool) -> Result<()> {
    let room = &cluster.resources.room;
    if are_committed && room.is_short_of(bytes) && has_log_to_free(cluster)? {
        room.hurry();
        return Err(Reason::Overloaded.error("this node is freeing its log"));
    }
    note(cluster, room.check_log(bytes))
}

/// Whether committed records, beyond one checkpoint's worth, are yet to be purged.
fn has_log_to_free(cluster: &Cluster) -> Result<bool> {
    let metrics = cluster.metrics()?;
    let kept_bytes = cluster.partition().options().checkpoint_bytes;
    let old = cluster.resources.segments.index_behind(kept_bytes);
    let committed = types::position(metrics.local_committed).index;
    Ok(old.min(committed) > types::position(metrics.purged).index)
}

/// `bytes` is what is still to come of the snapshot.
pub fn admit_snapshot(cluster: &Cluster, bytes: u64) -> Result<()> {
    note(cluster, cluster.resources.room.check_copy(bytes))
}

fn note(cluster: &Cluster, verdict: Result<()>) -> Result<()> {
    let lacked_space = cluster.lacks_space.swap(verdict.is_err(), Ordering::Relaxed);
    match &verdict {
        Err(error) if !lacked_space => {
            tracing::warn!(%error, "this node falls behind until its disk has room");
        }
        Ok(()) if lacked_space => tracing::info!("the disk has room again"),
        _ => {}
    }
    verdict
}

/// A leader cannot refuse its own records, so it hands over while its log can still take a few.
pub async fn hand_over_when_full(cluster: &Cluster, raft: &Raft) -> Infallible {
    loop {
        sleep(cluster.timing.election / 2).await;
        if !raft.is_leader() || cluster.resources.room.check_log(BATCH_BYTES as u64).is_ok() {
            continue;
        }
        let roomy = cluster.members_that(|hello| hello.disk_room_bytes > Some(BATCH_BYTES as u64));
        for successor in roomy {
            if cluster.transfer(successor).await.is_ok() {
                tracing::warn!(successor, "this node has handed over, since its disk is full");
                break;
            }
        }
    }
}
