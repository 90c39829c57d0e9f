//! What a call at a replica does about the rounds, splits and moves that affect its keys.

use std::time::Duration;

use super::caller::Caller;
use crate::api::{Error, Reason, Result};
use crate::engine::Keys;
use crate::format::Slots;

/// Most holds need no decision, or have one. This long is given to those, when no other could be made.
const UNDECIDED_PATIENCE: Duration = Duration::from_secs(1);

impl Caller {
    pub(super) fn check_owner(&self, keys: &Keys) -> Result<()> {
        if self.partition().engine().slots().cover(keys) { Ok(()) } else { Err(Error::moved()) }
    }

    /// Waits while `is_held`, which is asked again after each release.
    pub(super) async fn wait_while_held(&self, is_held: impl Fn() -> bool) -> Result<()> {
        if is_held() { Box::pin(self.await_release(is_held)).await } else { Ok(()) }
    }

    async fn await_release(&self, is_held: impl Fn() -> bool) -> Result<()> {
        let mut releases = self.partition().releases();
        let undecided = async {
            tokio::time::sleep(UNDECIDED_PATIENCE).await;
            self.node.replicas.root().replication.quorum().lost().await;
        };
        tokio::select! {
            _ = releases.wait_for(|()| !is_held()) => Ok(()),
            () = self.quorum().lost() => Err(Error::no_quorum()),
            () = self.replica().leaves() => Err(Error::moved()),
            () = self.partition().failed() => Err(Error::shutting_down()),
            () = undecided => Err(Reason::Overloaded.error(
                "a write across partitions holds the keys, and cannot end until most nodes are back; try again soon",
            )),
        }
    }

    /// Waits until this replica has every write that was acknowledged, and no round is writing to the keys.
    pub(super) async fn await_readable(&self, keys: &Keys<'_>) -> Result<()> {
        self.read_barrier().await?;
        let partition = self.partition();
        self.wait_while_held(|| partition.engine().must_read_later(keys, || partition.now_ms()))
            .await
    }

    /// For a call that lasts. It follows the call's registering, so that no split falls between the two.
    pub(super) fn check_serves(&self, keys: &Keys) -> Result<()> {
        self.check_uninterrupted().and_then(|()| self.check_owner(keys))
    }

    pub(super) fn check_uninterrupted(&self) -> Result<()> {
        if self.node.is_draining() {
            return Err(Error::shutting_down());
        }
        if self.has_split() || self.replica().is_leaving() {
            return Err(Error::moved());
        }
        self.quorum().check()
    }

    /// Whether the replica has split since the call was routed to it.
    pub(super) fn has_split(&self) -> bool {
        self.partition().engine().slots() != self.routed_slots()
    }

    /// Resolves when a call that lasts must end at this replica, with the reason.
    pub(super) async fn interruption(&self) -> Error {
        if self.node.is_alone() {
            return self.node.drained().await;
        }
        let in_a_cluster = async {
            tokio::select! {
                error = self.node.drained() => error,
                () = self.quorum().lost() => Error::no_quorum(),
                () = self.replica().leaves() => Error::moved(),
                () = self.partition().splits_from(self.routed_slots()) => Error::moved(),
            }
        };
        Box::pin(in_a_cluster).await
    }

    fn routed_slots(&self) -> Slots {
        self.routed.as_ref().map_or(Slots::ALL, |it| it.1)
    }
}
