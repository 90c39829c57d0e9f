//! Having a partition split, from any of its replicas.
//!
//! A split needs a moment with no open round and no outbox. A hold on every key makes one, and it is
//! given up after a short while, so that no key waits for long.

use std::time::Duration;

use tokio::time::timeout;

use crate::api::{Quoted, Reason, Result};
use crate::format::round_step::Step;
use crate::format::{Hold, RoundId, Split};
use crate::node::caller::Caller;
use crate::rounds::step;

/// Earlier rounds get this fraction of an election timeout to end, and outboxes to empty.
const QUIET_SHARE: u32 = 2;

impl Caller {
    /// It succeeds if the slot is no longer this partition's. `OVERLOADED` is worth another try.
    pub(super) async fn split_here(&self, at: u32) -> Result<()> {
        self.read_barrier().await?;
        let slots = self.partition().engine().slots();
        if !slots.has_slot(at) || self.replica().first_slot() == Some(at) {
            return Ok(());
        }
        let id = self.node.own_rounds.begin();
        let caller = self.clone();
        // The hold is released even if the caller goes.
        let task = tokio::spawn(async move {
            let split = caller
                .hold_and_split(id, Hold { everything: Some(slots), ..Hold::default() }, at)
                .await;
            _ = caller.log_step(step(id, Step::Finish(false))).await;
            caller.node.own_rounds.end(id, false);
            split
        });
        task.await.expect("a split does not panic")
    }

    async fn hold_and_split(&self, id: RoundId, hold: Hold, at: u32) -> Result<()> {
        let partition = self.partition();
        let engine = partition.engine();
        let hold = step(id, Step::Hold(hold));
        match self.log_step(hold.clone()).await {
            Err(error) if error.reason != Reason::Held => return Err(error),
            _ => {}
        }
        let quiet = async {
            self.wait_while_held(|| engine.rounds.count() > 1).await?;
            engine.jobs_so_far().await?;
            _ = partition.outbox_changes().wait_for(|()| !engine.has_outboxes()).await;
            Result::<()>::Ok(())
        };
        let patience =
            self.node.root_peer().map_or(Duration::MAX, |it| it.timing().election / QUIET_SHARE);
        if let Ok(quiet) = timeout(patience, quiet).await {
            quiet?;
            partition.split(Split { id: Some(id), at });
            partition.tick().await?;
        }
        if !engine.slots().has_slot(at) {
            return Ok(());
        }
        let obstacle = match engine.outboxes().first() {
            Some((key, _)) => {
                format!("entries for stream {} are waiting to be relayed", Quoted(key))
            }
            None => "a long call holds some of its keys".into(),
        };
        Err(Reason::Overloaded
            .error(format!("partition {} cannot split while {obstacle}", engine.slots())))
    }
}
