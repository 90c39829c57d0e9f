//! The way of a read: the read barrier, the engine, and the work that was left for after the locks.

use xxhash_rust::xxh3::xxh3_64;

use super::caller::Caller;
use crate::api::{Reason, Result};

use crate::engine::{Handler, MayBlock, Unready};

impl Caller {
    /// Runs a read that is known to be valid: on this thread if it is quick.
    pub(super) async fn read<H: Handler + Send + Sync + 'static>(
        &self,
        mut handler: H,
    ) -> Result<H::Response> {
        let partition = self.partition();
        let reply_bytes = self.reply_bytes;
        self.node.check_health()?;
        self.read_barrier().await?;
        if partition.engine().has_holds() {
            Box::pin(self.await_readable(&handler.keys())).await?;
        }
        let mut clock_ms = partition.clock().now_ms();
        loop {
            let attempt = partition.engine().read(&handler, clock_ms, reply_bytes, MayBlock::No);
            match attempt {
                Ok(Ok(outcome)) if outcome.is_slow() => {
                    return Box::pin(self.finish_slowly(outcome)).await;
                }
                Ok(outcome) => return outcome?.finish(),
                Err(Unready::Overdue) => {}
                Err(Unready::Held) => {
                    Box::pin(self.await_readable(&handler.keys())).await?;
                    continue;
                }
                Err(Unready::WouldWait) => match Box::pin(self.read_long(handler, clock_ms)).await?
                {
                    Ok(response) => return Ok(response),
                    Err((returned, Unready::Overdue)) => handler = returned,
                    Err((returned, Unready::WouldWait | Unready::Held)) => {
                        handler = returned;
                        continue;
                    }
                },
            }
            if partition.engine().has_holds() {
                Box::pin(self.await_readable(&handler.keys())).await?;
            }
            // Only a record expires a key. After one, the log's time is recent enough to read at.
            match partition.tick().await {
                Err(error) if self.reads_locally && error.reason == Reason::NoQuorum => {}
                ticked => ticked?,
            }
            clock_ms = 0;
        }
    }

    /// Reads on a thread that may block. The handler comes back if it must be tried again.
    async fn read_long<H: Handler + Send + 'static>(
        &self,
        handler: H,
        clock_ms: u64,
    ) -> Result<Result<H::Response, (H, Unready)>> {
        let partition = self.partition().clone();
        let reply_bytes = self.reply_bytes;
        let (keys, is_of_everything) = {
            let keys = handler.keys();
            (keys.owned(), keys.access_to_everything().is_some())
        };
        let lanes = &self.node.turns.long_reads;
        let lane = keys.first().map_or(0, |key| xxh3_64(key.as_bytes()) as usize % lanes.len());
        let turn = lanes[lane].clone().acquire_owned().await;
        let pinned = if is_of_everything {
            partition.engine().jobs_so_far().await?;
            None
        } else {
            Some(partition.pin(keys).await?)
        };
        let slot = self.slot_for_reply().await;
        let read = move || {
            let engine = partition.engine();
            let attempt = match pinned {
                Some(pinned) if pinned.was_held => Err(Unready::Held),
                Some(pinned) => engine.read_pinned(&pinned, &handler, clock_ms, reply_bytes),
                None => engine.read(&handler, clock_ms, reply_bytes, MayBlock::Yes),
            };
            let _turn = turn;
            match attempt {
                Ok(outcome) => outcome?.finish().map(Ok),
                Err(unready) => Ok(Err((handler, unready))),
            }
        };
        self.build_reply(slot, read).await
    }

    /// Waits until this node has every write that was acknowledged by any.
    pub(super) async fn read_barrier(&self) -> Result<()> {
        if self.reads_locally {
            return Ok(());
        }
        let quorum = self.quorum();
        quorum.read_barrier_for(self.arrival.unwrap_or_else(|| quorum.arrival())).await
    }
}
