//! The loop that asks for read indexes, which [`Quorum`](crate::replication::Quorum) explains.
//!
//! It uses no lease, so no read depends on a clock. A node is in contact with a majority while it
//! gets read indexes, and its log receives their records. How long those take to apply is no part of
//! that: reads wait for it, and nothing is refused.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use openraft::raft::linearizable_read::LinearizerOption;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::cluster::{Cluster, Leader};
use super::link::Traffic;
use super::timing::RETRY_PAUSE;
use super::{time, types};
use crate::api::{Error, Result};
use crate::format::{ConfirmRequest, ConfirmResponse};

/// The time between read indexes that no read asks for. Those decide the node's health.
const INTERVAL: Duration = Duration::from_millis(250);
/// A node of a split cluster has many replicas, and every node is in the metadata group.
const SPLIT_INTERVAL: Duration = Duration::from_secs(1);

/// A read index whose records are in this node's log.
#[derive(Clone, Copy, Default)]
struct Received {
    /// How many had been asked for, with this one.
    number: u64,
    raft_index: Option<u64>,
}

pub async fn run(cluster: Arc<Cluster>) {
    let (sender, received) = watch::channel(Received::default());
    tokio::join!(keep_contact(&cluster, sender), release_reads(&cluster, received));
}

async fn keep_contact(cluster: &Cluster, received: watch::Sender<Received>) {
    let quorum = &cluster.quorum;
    let mut allowed = cluster.timing.first_quorum();
    loop {
        let number = quorum.note_asked();
        let mut receiving = pin!(async {
            loop {
                match receive_read_index(cluster).await {
                    Ok(raft_index) => break raft_index,
                    Err(_) => sleep(RETRY_PAUSE).await,
                }
            }
        });
        let raft_index = match timeout(allowed, &mut receiving).await {
            Ok(raft_index) => raft_index,
            Err(_) => {
                quorum.note_lost();
                receiving.await
            }
        };
        quorum.note_contact();
        received.send_replace(Received { number, raft_index });
        allowed = cluster.timing.quorum();
        let interval =
            if cluster.partition().engine().is_split() { SPLIT_INTERVAL } else { INTERVAL };
        _ = timeout(interval, quorum.wanted()).await;
    }
}

/// Returns only if Raft has stopped.
async fn release_reads(cluster: &Cluster, mut received: watch::Receiver<Received>) {
    while received.changed().await.is_ok()
        && let Ok(raft) = cluster.raft()
    {
        let Received { number, raft_index } = *received.borrow_and_update();
        if raft.wait(None).applied_index_at_least(raft_index, "a read").await.is_err() {
            return;
        }
        if cluster.quorum.is_catching_up() {
            cluster.note_outage();
        }
        cluster.quorum.note_reached(number);
    }
}

async fn receive_read_index(cluster: &Cluster) -> Result<Option<u64>> {
    let vote_changes = cluster.vote_changes();
    let index = tokio::select! {
        index = ask(cluster, cluster.leader()?) => types::raft_index(index?),
        () = vote_changes => return Err(Error::no_quorum()),
    };
    let waiting = cluster.raft()?.wait(None);
    waiting.committed_index_at_least(index, "a read").await.map_err(|_| Error::no_quorum())?;
    Ok(index)
}

/// A follower also takes the leader's time, by which the log will judge what has expired.
async fn ask(cluster: &Cluster, leader: Leader) -> Result<u64> {
    let Leader::There(link) = leader else {
        return Ok(confirm_as_leader(cluster).await?.index);
    };
    let request = ConfirmRequest { route: link.route() };
    let confirmed =
        link.call(Traffic::Control, |mut it| async move { it.confirm(request).await }).await?;
    let clock = cluster.partition().clock();
    clock.show(clock.reading(confirmed.time_ms));
    Ok(confirmed.index)
}

/// Has a majority confirm that this node still leads.
pub async fn confirm_as_leader(cluster: &Cluster) -> Result<ConfirmResponse> {
    // Only heartbeats sent after this call count. The one before may still be on its way.
    let option = LinearizerOption::new(Some(Duration::ZERO), true)
        .with_wait_timeout(cluster.timing.quorum());
    let confirmed =
        cluster.raft()?.get_read_linearizer(option).await.map_err(|_| Error::no_quorum())?;
    time::set_as_leader(cluster)?;
    let index = types::our_index(confirmed.read_log_id().index());
    Ok(ConfirmResponse { index, time_ms: cluster.partition().now_ms() })
}
