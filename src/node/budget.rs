//! Bytes in flight: requests that are being served, and replies that have not been sent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytesize::ByteSize;

use crate::api::{Reason, Result};

/// What a page shrinks to, and the largest request that is let in while the budget is spent.
pub const SMALL_BYTES: u64 = 16 << 10;

#[derive(Clone, Debug)]
pub struct Budget {
    used: Arc<AtomicU64>,
    limit: u64,
    /// What the bytes are of.
    kind: &'static str,
}

/// Bytes that count until this is dropped.
pub struct Charge {
    used: Arc<AtomicU64>,
    bytes: u64,
}

impl Budget {
    pub fn new(kind: &'static str, limit: u64) -> Self {
        Self { used: Arc::default(), limit, kind }
    }

    pub fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    /// Never fails, since the memory is in use already.
    pub fn charge(&self, bytes: u64) -> Charge {
        let mut charge = Charge { used: self.used.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }

    /// Small work may overdraw by a quarter, so that large work cannot shut it out.
    pub fn check(&self, bytes: u64) -> Result<()> {
        if self.used() <= self.limit + if bytes <= SMALL_BYTES { self.limit / 4 } else { 0 } {
            return Ok(());
        }
        let kind = self.kind;
        let limit = ByteSize(self.limit);
        Err(Reason::Overloaded
            .error(format!("{kind} in flight are over the limit of {limit}; try again soon")))
    }

    /// How large a page may be now.
    pub fn page_bytes(&self, usual: u64) -> u64 {
        usual.min((self.limit.saturating_sub(self.used()) / 2).max(SMALL_BYTES))
    }
}

impl Charge {
    pub fn set(&mut self, bytes: u64) {
        // A fall wraps to a subtraction.
        self.used.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
