//! Whether there is memory and disk for a write, on every member.

use bytesize::ByteSize;

use super::node::Node;
use crate::api::{Reason, Result};
use crate::engine::Effect;

use crate::replication::Limit;

/// The least by which deliveries may overdraw the memory limit.
const OVERDRAFT_BYTES_MIN: u64 = 8 << 20;

impl Node {
    pub(super) fn check_quota(&self, effect: Effect) -> Result<()> {
        if effect != Effect::Write {
            return Ok(());
        }
        let Limit { bytes: limit, owner } = self.memory_limit();
        if self.data_bytes() >= limit {
            let limit = ByteSize(limit);
            return Err(Reason::OutOfMemory.error(format!(
                "keys and values have reached --max-memory{owner}, {limit}; delete some, or raise it"
            )));
        }
        self.resources().disk.check_space()?;
        self.check_peer_disks()
    }

    fn check_peer_disks(&self) -> Result<()> {
        let Some(Limit { bytes: 0, owner }) = self.replication().limits().peer_disk else {
            return Ok(());
        };
        Err(Reason::DiskFull.error(format!(
            "the disk{owner} has no room for more writes; trim or delete, or add space"
        )))
    }

    /// Deliveries go on past the limit, but pending lists must not grow without end.
    pub(super) fn check_delivery_quota(&self) -> Result<()> {
        let Limit { bytes: limit, owner } = self.memory_limit();
        if self.data_bytes() >= limit + (limit / 4).max(OVERDRAFT_BYTES_MIN) {
            let limit = ByteSize(limit);
            return Err(Reason::OutOfMemory.error(format!(
                "keys and values are far over --max-memory{owner}, {limit}; acknowledge or delete some"
            )));
        }
        Ok(())
    }

    /// For keys and values, on the member that has least.
    pub(super) fn memory_limit(&self) -> Limit {
        self.replication().limits().memory
    }

    pub(super) fn memory_left(&self) -> u64 {
        self.memory_limit().bytes.saturating_sub(self.data_bytes())
    }

    pub(super) fn data_bytes(&self) -> u64 {
        self.partition().engine().data_bytes()
    }
}
