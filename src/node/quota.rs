//! Whether there is memory and disk for a write, on every member.

use bytesize::ByteSize;

use crate::api::{Error, Reason, Result};
use crate::engine::Effect;
use crate::partition::Need;
use crate::replication::{Limit, Owner, Replica};

/// The least by which consumers may overdraw the memory limit.
const OVERDRAFT_BYTES_MIN: u64 = 8 << 20;

/// Enough for the fence events of any one removal.
const FREEING_SLACK_BYTES: u64 = 16 << 20;

/// Of one replica's partition.
pub struct Quota<'a>(pub &'a Replica);

impl Quota<'_> {
    /// This node's own limit was checked before the request was read.
    pub(super) fn check_request_size(&self, bytes: u64) -> Result<()> {
        let Limit { bytes: limit, owner } = self.0.replication.limits().request;
        if owner == Owner::ThisNode || bytes <= limit {
            return Ok(());
        }
        let limit = format_args!("{}{owner}", ByteSize(limit));
        Err(Error::too_large("the request", ByteSize(bytes), limit))
    }

    pub(super) fn check_memory(&self, effect: Effect) -> Result<()> {
        if effect <= Effect::Frees {
            return Ok(());
        }
        let Limit { bytes: limit, owner } = self.memory_limit();
        let used = self.data_bytes();
        let promised = self.0.partition().engine().grants.outstanding();
        let refusal = if effect == Effect::Write && used >= limit {
            Some(("have reached", "delete some, or raise it"))
        } else {
            (used + promised >= limit + overdraft(limit))
                .then_some(("are far over", "acknowledge or delete some"))
        };
        if let Some((state, advice)) = refusal {
            let message = format!(
                "keys and values {state} --max-memory{owner}, {}; {advice}",
                ByteSize(limit)
            );
            return Err(Reason::OutOfMemory.error(message));
        }
        Ok(())
    }

    /// Waits only while a checkpoint may yet make room for so many bytes.
    pub(super) async fn wait_for_disk(&self, effect: Effect, bytes: u64) {
        self.0.resources.room.wait_for(need(effect), bytes).await;
    }

    pub(super) fn check_disks(&self, effect: Effect, bytes: u64) -> Result<()> {
        self.0.resources.room.check(need(effect), bytes)?;
        match self.0.replication.limits().peer_disk {
            Some(Limit { bytes: room, owner }) if effect == Effect::Write && room <= bytes => {
                Err(Reason::DiskFull.error(format!(
                    "the disk{owner} has no room for more writes; trim or delete, or add space"
                )))
            }
            _ => Ok(()),
        }
    }

    /// For a write that amplifies.
    pub(super) fn bytes_left(&self) -> u64 {
        self.memory_left().min(self.disk_left())
    }

    /// For writes, on the member that has least.
    fn disk_left(&self) -> u64 {
        let peers = self.0.replication.limits().peer_disk.map_or(u64::MAX, |it| it.bytes);
        self.0.resources.room.bytes().min(peers)
    }

    /// What a write may take for what seldom grows. New consumers and the like get half of the
    /// overdraft, so that they cannot stop the deliveries to those that are there.
    pub(super) fn slack_bytes(&self, effect: Effect) -> u64 {
        let limit = self.memory_limit().bytes;
        let left = (limit + overdraft(limit) / 2).saturating_sub(self.data_bytes());
        if effect == Effect::Frees { left.max(FREEING_SLACK_BYTES) } else { left }
    }

    /// For keys and values, on the member that has least.
    fn memory_limit(&self) -> Limit {
        self.0.replication.limits().memory
    }

    pub(super) fn memory_left(&self) -> u64 {
        self.memory_limit().bytes.saturating_sub(self.data_bytes())
    }

    fn data_bytes(&self) -> u64 {
        self.0.partition().engine().data_bytes()
    }
}

/// Consumers go on past the limit, since draining a stream is how memory is given back.
fn overdraft(limit: u64) -> u64 {
    (limit / 4).max(OVERDRAFT_BYTES_MIN)
}

fn need(effect: Effect) -> Need {
    match effect {
        Effect::Write => Need::Write,
        Effect::Upkeep => Need::Upkeep,
        Effect::Frees | Effect::Read => Need::Frees,
    }
}
