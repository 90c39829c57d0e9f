//! Whether there is memory and disk for a write.

use bytesize::ByteSize;

use super::node::Node;
use crate::api::{Reason, Result};
use crate::engine::Effect;

/// The least by which deliveries may overdraw the memory limit.
const OVERDRAFT_BYTES_MIN: u64 = 8 << 20;

impl Node {
    pub(super) fn check_quota(&self, effect: Effect) -> Result<()> {
        if effect != Effect::Write {
            return Ok(());
        }
        let limit = self.settings.max_memory;
        if self.data_bytes() >= limit {
            let limit = ByteSize(limit);
            return Err(Reason::OutOfMemory.error(format!(
                "keys and values have reached --max-memory, {limit}; delete some, or raise it"
            )));
        }
        self.resources().disk.check_space()
    }

    /// Deliveries go on past the limit, but pending lists must not grow without end.
    pub(super) fn check_delivery_quota(&self) -> Result<()> {
        let limit = self.settings.max_memory;
        if self.data_bytes() >= limit + (limit / 4).max(OVERDRAFT_BYTES_MIN) {
            let limit = ByteSize(limit);
            return Err(Reason::OutOfMemory.error(format!(
                "keys and values are far over --max-memory, {limit}; acknowledge or delete some"
            )));
        }
        Ok(())
    }

    pub(super) fn memory_left(&self) -> u64 {
        self.settings.max_memory.saturating_sub(self.data_bytes())
    }

    pub(super) fn data_bytes(&self) -> u64 {
        self.partition().engine().data_bytes()
    }
}
