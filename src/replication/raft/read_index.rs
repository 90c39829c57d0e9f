//! The loop that asks for read indexes, which [`Quorum`](crate::replication::Quorum) explains.
//!
//! It uses no lease, so no read depends on a clock.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use openraft::raft::linearizable_read::LinearizerOption;
use tokio::time::{sleep, timeout};

use super::cluster::{Cluster, Leader};
use super::link::Traffic;
use super::timing::RETRY_PAUSE;
use super::types;
use crate::api::{Error, Result};
use crate::format::{ConfirmRequest, ConfirmResponse};

/// The time between read indexes that no read asks for. Those decide the node's health.
const INTERVAL: Duration = Duration::from_millis(250);

pub async fn run(cluster: Arc<Cluster>) {
    let quorum = &cluster.quorum;
    let mut allowed = cluster.timing.first_quorum();
    loop {
        quorum.note_asked();
        let mut reached = pin!(async {
            while reach_read_index(&cluster).await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
        });
        if timeout(allowed, &mut reached).await.is_err() {
            quorum.note_lost();
            reached.await;
        }
        if !quorum.is_current() {
            cluster.note_outage();
        }
        quorum.note_reached();
        allowed = cluster.timing.quorum();
        _ = timeout(INTERVAL, quorum.wanted()).await;
    }
}

async fn reach_read_index(cluster: &Cluster) -> Result<()> {
    let vote_changes = cluster.vote_changes();
    let index = tokio::select! {
        index = ask(cluster, cluster.leader()?) => types::raft_index(index?),
        () = vote_changes => return Err(Error::no_quorum()),
    };
    let waiting = cluster.raft()?.wait(None);
    waiting.applied_index_at_least(index, "a read").await.map(drop).map_err(|_| Error::no_quorum())
}

/// A follower also takes the leader's time, by which the log will judge what has expired.
async fn ask(cluster: &Cluster, leader: Leader) -> Result<u64> {
    let clock = cluster.partition().clock();
    let Leader::There(link) = leader else {
        let confirmed = confirm_as_leader(cluster).await?;
        clock.lead_from(confirmed.time_ms);
        return Ok(confirmed.index);
    };
    let request = ConfirmRequest { route: link.route() };
    let confirmed =
        link.call(Traffic::Control, |mut it| async move { it.confirm(request).await }).await?;
    clock.follow(confirmed.time_ms);
    Ok(confirmed.index)
}

/// Has a majority confirm that this node still leads.
pub async fn confirm_as_leader(cluster: &Cluster) -> Result<ConfirmResponse> {
    // Only heartbeats sent after this call count. The one before may still be on its way.
    let option = LinearizerOption::new(Some(Duration::ZERO), true)
        .with_wait_timeout(cluster.timing.quorum());
    let confirmed =
        cluster.raft()?.get_read_linearizer(option).await.map_err(|_| Error::no_quorum())?;
    let index = types::our_index(confirmed.read_log_id().index());
    Ok(ConfirmResponse { index, time_ms: cluster.partition().now_ms() })
}
