//! The way of a read: the read barrier, the engine, and the work that was left for after the locks.

use tokio::sync::OwnedSemaphorePermit;

use super::caller::Caller;
use crate::api::{Reason, Result};
use crate::blocking::blocking;
use crate::engine::{Handler, MayBlock, Outcome, Unready};

/// A caller whose replies may be larger has no pages.
const PAGE_BYTES: u64 = 1 << 20;

impl Caller {
    /// Runs a read that is known to be valid: on this thread if it is quick.
    pub(super) async fn read<H: Handler + Send + 'static>(
        &self,
        mut handler: H,
    ) -> Result<H::Response> {
        let partition = self.node.partition();
        let reply_bytes = self.page_bytes();
        self.node.check_health()?;
        self.read_barrier().await?;
        let mut clock_ms = partition.clock().now_ms();
        loop {
            let attempt = partition.engine().read(&handler, clock_ms, reply_bytes, MayBlock::No);
            match attempt {
                Ok(Ok(outcome)) if outcome.is_slow() => {
                    let slot = self.slot_for_read().await?;
                    return self.build_reply(slot, || outcome.finish()).await;
                }
                Ok(outcome) => return outcome?.finish(),
                Err(Unready::Overdue) => {}
                Err(Unready::WouldWait) => {
                    let slot = self.slot_for_read().await?;
                    let partition = partition.clone();
                    let read = move || {
                        let read =
                            partition.engine().read(&handler, clock_ms, reply_bytes, MayBlock::Yes);
                        read.map(|outcome| outcome?.finish()).map_err(|_| handler)
                    };
                    match self.build_reply(slot, read).await {
                        Ok(response) => return response,
                        Err(overdue) => handler = overdue,
                    }
                }
            }
            // Only a record expires a key. After one, the log's time is recent enough to read at.
            match partition.tick().await {
                Err(error) if self.reads_locally && error.reason == Reason::NoQuorum => {}
                ticked => ticked?,
            }
            clock_ms = 0;
        }
    }

    /// Waits until this node has every write that was acknowledged by any.
    pub(super) async fn read_barrier(&self) -> Result<()> {
        if self.reads_locally {
            return Ok(());
        }
        self.node.replication().quorum().read_barrier().await
    }

    /// Builds the reply to a write, which is too late to refuse.
    pub(super) async fn finish<T: Send + 'static>(&self, outcome: Outcome<T>) -> Result<T> {
        if !outcome.is_slow() {
            return outcome.finish();
        }
        let slot = self.slot_for_reply().await;
        self.build_reply(slot, || outcome.finish()).await
    }

    /// Only a reply with no pages needs a slot.
    async fn slot_for_reply(&self) -> Option<OwnedSemaphorePermit> {
        if self.reply_bytes <= PAGE_BYTES {
            return None;
        }
        self.node.slots.unpaged_replies.clone().acquire_owned().await.ok()
    }

    async fn slot_for_read(&self) -> Result<Option<OwnedSemaphorePermit>> {
        let slot = self.slot_for_reply().await;
        if slot.is_some() {
            // The replies that were made during the wait may have spent the budget.
            self.node.replies.check(0)?;
        }
        Ok(slot)
    }

    /// The reply counts while it waits to be made, so that those behind it are cut smaller.
    async fn build_reply<T: Send + 'static>(
        &self,
        slot: Option<OwnedSemaphorePermit>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let _page = self.node.replies.charge(self.page_bytes().min(PAGE_BYTES));
        blocking(move || {
            // The slot is held until the work ends, even if the caller has gone by then.
            let _slot = slot;
            work()
        })
        .await
    }
}
