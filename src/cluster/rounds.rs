//! The rounds that keep a node in contact. See `node::contact`.
//!
//! They use no lease, so no read depends on a clock.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use openraft::ReadPolicy;
use tokio::time::{sleep, timeout};

use super::{Cluster, Leader, RETRY_PAUSE, types};
use crate::api::Result;
use crate::api::internal::{ConfirmRequest, ConfirmResponse};
use crate::node::no_quorum;

/// The time between rounds that no read asks for.
const INTERVAL: Duration = Duration::from_millis(250);
/// Long enough for an election with a split vote.
const PATIENCE: Duration = Duration::from_secs(3);
/// The other nodes may be starting too.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);

impl Cluster {
    pub(super) async fn run_rounds(self: Arc<Self>) {
        let (contact, mut patience) = (&self.node.replica().contact, FIRST_PATIENCE);
        loop {
            contact.begin_round();
            let mut round = pin!(async {
                while self.catch_up().await.is_err() {
                    sleep(RETRY_PAUSE).await;
                }
            });
            if timeout(std::mem::replace(&mut patience, PATIENCE), &mut round).await.is_err() {
                contact.lose();
                round.await;
            }
            contact.finish_round();
            _ = timeout(INTERVAL, contact.wanted()).await;
        }
    }

    async fn catch_up(&self) -> Result<()> {
        let (next_vote, leader) = (self.next_vote(), self.leader()?);
        let index = tokio::select! {
            confirmed = self.confirm(leader) => types::raft_index(confirmed?),
            () = next_vote => return Err(no_quorum()),
        };
        self.raft()?
            .wait(None)
            .applied_index_at_least(index, "a read")
            .await
            .map(drop)
            .map_err(|_| no_quorum())
    }

    /// A follower also takes the leader's time, by which the log will judge what has expired.
    async fn confirm(&self, leader: Leader) -> Result<u64> {
        let clock = &self.node.settings().clock;
        let Leader::There(link) = leader else {
            let confirmed = self.confirm_here().await?;
            clock.lead_from(confirmed.time_ms);
            return Ok(confirmed.index);
        };
        let request = ConfirmRequest { route: link.route() };
        let confirmed = link.call(|mut it| async move { it.confirm(request).await }).await?;
        clock.follow(confirmed.time_ms);
        Ok(confirmed.index)
    }

    pub(super) async fn confirm_here(&self) -> Result<ConfirmResponse> {
        let (read, _) =
            self.raft()?.get_read_log_id(ReadPolicy::ReadIndex).await.map_err(|_| no_quorum())?;
        Ok(ConfirmResponse { index: types::our_index(read.index()), time_ms: self.node.now_ms() })
    }
}
