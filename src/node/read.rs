//! The way of a read: the read barrier, the engine, and the work that was left for after the locks.

use super::caller::Caller;
use crate::api::{Reason, Result};

use crate::engine::{Handler, MayBlock, Unready};

impl Caller {
    /// Runs a read that is known to be valid: on this thread if it is quick.
    pub(super) async fn read<H: Handler + Send + 'static>(
        &self,
        mut handler: H,
    ) -> Result<H::Response> {
        let partition = self.node.partition();
        let reply_bytes = self.reply_bytes;
        self.node.check_health()?;
        self.read_barrier().await?;
        let mut clock_ms = partition.clock().now_ms();
        loop {
            let attempt = partition.engine().read(&handler, clock_ms, reply_bytes, MayBlock::No);
            match attempt {
                Ok(Ok(outcome)) if outcome.is_slow() => {
                    let slot = self.slot_for_reply().await;
                    return self.build_reply(slot, || outcome.finish()).await;
                }
                Ok(outcome) => return outcome?.finish(),
                Err(Unready::Overdue) => {}
                Err(Unready::WouldWait) => {
                    let slot = self.slot_for_reply().await;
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
}
