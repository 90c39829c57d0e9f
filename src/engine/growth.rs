//! Memory for writes whose results are far larger than their requests.
//!
//! Whether such a write fits must be the same on every replica, so its record decides. The node that
//! admits it knows how much memory is left, but not what other nodes are admitting meanwhile. So the
//! state keeps a running total of all that was granted, and a proposal names the total at which, as
//! far as its node could see, memory runs out.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use bytesize::ByteSize;

use crate::api::{Reason, Result};
use crate::format::Proposal;

#[derive(Default)]
pub struct Grants {
    /// Part of the replicated state.
    total: AtomicU64,
    /// The part of that whose writes have ended, and so show in the memory estimate.
    settled: AtomicU64,
}

impl Grants {
    pub fn total(&self) -> u64 {
        self.total.load(Ordering::SeqCst)
    }

    pub fn settled(&self) -> u64 {
        self.settled.load(Ordering::SeqCst)
    }

    /// What writes that have not ended may still take.
    pub fn outstanding(&self) -> u64 {
        let settled = self.settled();
        self.total().saturating_sub(settled)
    }

    pub(super) fn restore(&self, total: u64) {
        self.total.store(total, Ordering::SeqCst);
        self.settled.store(total, Ordering::SeqCst);
    }

    /// Cuts what a proposal asks for to what is left. Proposals must come in the log's order.
    pub(super) fn grant(&self, proposal: &mut Proposal) {
        if let Some((most, reservation)) =
            proposal.growth_bytes.as_mut().zip(proposal.reservation.as_mut())
        {
            *most = reservation.ceiling.saturating_sub(self.total()).min(*most);
            // An estimate may be far too high, so some is left for small writes meanwhile.
            reservation.bytes = reservation.bytes.min(*most - *most / 8);
            self.total.fetch_add(reservation.bytes, Ordering::SeqCst);
        }
    }

    pub(super) fn settle(&self, proposal: &Proposal) {
        if let Some((_, reservation)) = proposal.growth_bytes.zip(proposal.reservation) {
            self.settled.fetch_add(reservation.bytes, Ordering::SeqCst);
        }
    }
}

/// What a write may still take. `None` is no limit.
#[derive(Clone, Copy, Default)]
pub struct MemoryLeft(pub Option<u64>);

impl MemoryLeft {
    /// How many items of this size there is memory for.
    pub fn fits(self, item_bytes: u64) -> u64 {
        self.0.map_or(u64::MAX, |left| left / item_bytes)
    }

    pub fn cut_to(self, bytes: u64) -> Self {
        Self(self.0.map(|left| left.min(bytes)))
    }

    /// The estimate decides a result, so it must not depend on a value's history.
    pub fn take(memory: &Cell<Self>, estimate: impl FnOnce() -> u64) -> Result<()> {
        let Self(Some(left)) = memory.get() else { return Ok(()) };
        let bytes = estimate();
        if bytes > left {
            let [bytes, left] = [bytes, left].map(ByteSize);
            let message = format!("the result can take {bytes}, and --max-memory leaves {left}");
            return Err(Reason::OutOfMemory.error(message));
        }
        memory.set(Self(Some(left - bytes)));
        Ok(())
    }
}
