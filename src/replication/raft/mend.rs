//! Replacing a damaged replica's state with that of a sound peer, the *donor*.
//!
//! ```text
//! damaged:  pause apply ──> ask          apply through N, receive ──> install ──> resume at N + 1
//!                            │            ▲            ▲
//! donor:         read barrier ──> checkpoint at N ──> verify, send
//! ```
//!
//! **Invariant.** The state at record N is replaced by the donor's state at the same record. The
//! donor's read barrier follows the pause, so N is never behind this node. No record is skipped or
//! repeated, no read goes back in time, callers are answered as usual, and Raft notices nothing.
//!
//! **Costs.** The node logs and votes throughout, but its calls wait for the transfer. If that takes
//! as long as a lost majority would, they are refused, and clients move to another node.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use futures_util::{TryFutureExt, future};
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::cluster::Cluster;
use super::gate::Pause;
use super::link::Traffic;
use super::snapshots::{self, unavailable};
use super::types;
use super::types::stopped;
use crate::format::{MendRequest, MendResponse};
use crate::storage::snapshot::Snapshot;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Each try pauses apply, so the time between two doubles from the one to the other.
const RETRY_MIN: Duration = Duration::from_millis(500);
const RETRY_MAX: Duration = Duration::from_secs(60);

/// A donor that verifies its checkpoint more slowly than this is given up on.
const VERIFIED_BYTES_PER_SECOND_MIN: u64 = 4 << 20;

pub async fn run(cluster: &Cluster) -> Infallible {
    let resources = &cluster.resources;
    loop {
        sleep(CHECK_INTERVAL).await;
        if resources.checkpointer.is_damaged() {
            tracing::warn!("this replica is damaged, and will be mended from a peer");
            keep_trying(cluster).await;
        }
    }
}

async fn keep_trying(cluster: &Cluster) {
    let mut retry = RETRY_MIN;
    let mut tries = 0;
    let mut logged = None;
    while cluster.resources.checkpointer.is_damaged() {
        cluster.quorum.becomes(true).await;
        let donors = donors(cluster);
        let (obstacle, delay) = if donors.is_empty() {
            ("no other member is known to be sound".into(), RETRY_MIN)
        } else {
            let donor = donors[tries % donors.len()];
            let Err(error) = mend_from(cluster, donor).await else { return };
            tracing::debug!(donor, error = format!("{error:#}"), "a try at mending has failed");
            tries += 1;
            retry = RETRY_MAX.min(2 * retry);
            (format!("node {donor}: {error:#}"), retry)
        };
        // Once for want of a donor, and once for failed tries.
        if logged < Some(!donors.is_empty()) {
            logged = Some(!donors.is_empty());
            tracing::warn!(
                obstacle,
                "this replica cannot be mended yet, and serves its sound keys"
            );
        }
        sleep(delay).await;
    }
}

/// The members that say that they are sound, with the leader last, since it is the busiest.
fn donors(cluster: &Cluster) -> Vec<u64> {
    let leader = cluster.metrics().ok().and_then(|it| it.current_leader);
    let mut donors = cluster.members_that(|hello| hello.is_sound);
    donors.sort_by_key(|&id| Some(id) == leader);
    donors
}

async fn mend_from(cluster: &Cluster, donor: u64) -> anyhow::Result<()> {
    let _only_one = cluster.installing.try_acquire().context("another snapshot is on its way")?;
    hand_over(cluster, donor).await;
    let pause = cluster.gate.pause();
    let stay_a_follower = async {
        loop {
            sleep(cluster.timing.election).await;
            hand_over(cluster, donor).await;
        }
    };
    let snapshot = tokio::select! {
        snapshot = fetch(cluster, donor, &pause) => snapshot?,
        never = stay_a_follower => never,
    };
    let index = snapshot.summary.index;
    let checkpointer = cluster.resources.checkpointer.clone();
    // An install cannot be called off, so the pause must last even if this future is dropped.
    let install = tokio::spawn(async move {
        let _pause = pause;
        checkpointer.install(snapshot).await
    });
    install.await?.ok_or_else(stopped)??;
    cluster.resources.meters.mends.inc();
    tracing::info!(donor, index, "this replica has been mended");
    Ok(())
}

/// A leader that pauses holds up the cluster's timers. It is still safe, so a failure stops nothing.
async fn hand_over(cluster: &Cluster, donor: u64) {
    if cluster.raft().is_ok_and(|raft| raft.is_leader()) && cluster.transfer(donor).await.is_err() {
        _ = cluster.transfer(0).await;
    }
}

/// Returns the donor's checkpoint, once this node has applied exactly the records that it holds.
async fn fetch(cluster: &Cluster, donor: u64, pause: &Pause) -> anyhow::Result<Snapshot> {
    let members = cluster.metrics()?.membership_config;
    let member = members.get_node(&donor).context("it is no longer a member")?;
    let link = cluster.dialer.separate_link(donor, member);
    let request = MendRequest { route: link.route() };
    let patience = cluster.timing.call();
    let call = link.call(Traffic::Control, |mut it| async move { it.mend(request).await });
    let mut messages = call.await.map_err(plain)?;
    let head = snapshots::next_message(&mut messages, patience).await.map_err(plain)?;
    let MendResponse { last, total_bytes, .. } = head.context("it sent nothing")?;
    cluster.resources.room.check_copy(total_bytes)?;
    let last = types::position(types::from_wire(last));
    pause.allow_through(last);

    let verifying = Duration::from_secs(total_bytes / VERIFIED_BYTES_PER_SECOND_MIN);
    let received = snapshots::receive(cluster, messages, patience + verifying, |it| it.piece);
    let snapshot = received.await.map_err(plain)?;
    let partition = cluster.partition();
    let applied = pause.wait_until(|| partition.applied_index() >= last.index);
    timeout(patience, applied).await.context("this node's log is behind its checkpoint")?;
    ensure!(
        snapshot.summary.position() == last && partition.applied()? == last,
        "its checkpoint does not end at this node's last record"
    );
    Ok(snapshot)
}

fn plain(status: Status) -> anyhow::Error {
    anyhow::anyhow!("{}", status.message())
}

pub type Donation = BoxStream<'static, Result<MendResponse, Status>>;

/// The donor's side. The head goes out before the checkpoint is verified, so that a node with no room
/// for it can resume at once.
pub async fn donate(cluster: &Arc<Cluster>) -> Result<Donation, Status> {
    let only_one = cluster.installing.clone().try_acquire_owned();
    let only_one = only_one.map_err(|_| unavailable("it is busy with another snapshot"))?;
    let checkpointer = cluster.resources.checkpointer.clone();
    if checkpointer.is_damaged() {
        return Err(unavailable("it is damaged too"));
    }
    cluster.quorum.read_barrier().await?;
    let snapshot = cluster.resources.room.unless_stalled(checkpointer.snapshot()).await?;
    let snapshot = snapshot.ok_or_else(stopped)??;
    let head = MendResponse {
        last: types::to_wire(types::log_id(snapshot.summary.position())),
        total_bytes: snapshot.bytes(),
        piece: None,
    };
    let verified = async move { checkpointer.verify(snapshot).await };
    let pieces = verified.map_ok(Snapshot::into_pieces).try_flatten_stream().map_ok(move |piece| {
        // The stream owns the permit.
        let _only_one = &only_one;
        MendResponse { piece: Some(piece), ..MendResponse::default() }
    });
    Ok(stream::once(future::ok(head)).chain(pieces.map_err(Status::from)).boxed())
}
