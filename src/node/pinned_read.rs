//! A read whose pages all come from one moment, at a replica here.

use std::slice::from_ref;
use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::budget::PAGE_BYTES;
use super::caller::Caller;
use crate::api::reply::Response;
use crate::api::{Command, Result};
use crate::blocking::blocking;
use crate::engine::{Handler, Pinned};

pub struct PinnedHere {
    caller: Caller,
    pinned: Arc<Pinned>,
    clock_ms: u64,
    _slot: OwnedSemaphorePermit,
}

impl Caller {
    pub(super) async fn pin_here(&self, command: &Command) -> Result<PinnedHere> {
        let slots = &self.node.turns.pinned_reads;
        let slot = match slots.clone().try_acquire_owned() {
            Ok(slot) => slot,
            Err(_) => {
                let slot = self.node.replies.contend(slots.clone().acquire_owned()).await;
                slot.expect("the semaphore is never closed")
            }
        };
        let partition = self.partition();
        let keys = command.keys();
        let mut clock_ms = partition.clock().now_ms();
        let pinned = loop {
            self.await_readable(&keys).await?;
            let pinned = partition.pin(keys.owned()).await?;
            if pinned.is_overdue(&keys, clock_ms) {
                // As for any read, the log's time is recent enough once a record has expired the key.
                partition.tick().await?;
                clock_ms = 0;
            } else if !pinned.was_held {
                break pinned;
            }
        };
        self.check_owner(&keys)?;
        Ok(PinnedHere { caller: self.clone(), pinned: pinned.into(), clock_ms, _slot: slot })
    }
}

impl PinnedHere {
    /// One page, once there is room for it.
    pub async fn read(&self, command: Command) -> Result<Response> {
        let node = &self.caller.node;
        self.caller.permit(from_ref(&command))?;
        let _room = node.replies.reserve(PAGE_BYTES).await;
        let partition = self.caller.partition().clone();
        let pinned = self.pinned.clone();
        let clock_ms = self.clock_ms;
        blocking(move || {
            let attempt = partition.engine().read_pinned(&pinned, &command, clock_ms, PAGE_BYTES);
            attempt.expect("nothing was overdue at this time when the keys were pinned")?.finish()
        })
        .await
    }
}
