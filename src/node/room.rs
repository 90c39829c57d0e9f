//! Whether there is memory and disk for a write.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use parking_lot::Mutex;

use super::Node;
use crate::api::{Reason, Result};
use crate::engine::Effect;

const MIN_FREE_BYTES: u64 = 512 << 20;
const PENDING_ROOM_BYTES: u64 = 8 << 20;
const FRESH_FOR: Duration = Duration::from_millis(10);

/// The data directory's file system.
pub struct Disk {
    directory: fs_err::File,
    pub min_free_bytes: u64,
    free_bytes: Mutex<(u64, Instant)>,
}

impl Disk {
    pub fn open(directory: &Path, min_free_bytes: Option<u64>) -> io::Result<Self> {
        let directory = fs_err::File::open(directory)?;
        let space = rustix::fs::fstatvfs(&directory)?;
        Ok(Self {
            directory,
            min_free_bytes: min_free_bytes
                .unwrap_or(MIN_FREE_BYTES.min(space.f_blocks * space.f_frsize / 2)),
            free_bytes: Mutex::new((space.f_bavail * space.f_frsize, Instant::now())),
        })
    }

    pub fn free_bytes(&self) -> u64 {
        let mut known = self.free_bytes.lock();
        if known.1.elapsed() > FRESH_FOR
            && let Ok(space) = rustix::fs::fstatvfs(&self.directory)
        {
            *known = (space.f_bavail * space.f_frsize, Instant::now());
        }
        known.0
    }
}

impl Node {
    pub(super) fn check_room(&self, effect: Effect) -> Result<()> {
        if effect != Effect::Write {
            return Ok(());
        }
        if let Some(limit) = self.settings.max_memory.filter(|&it| self.engine.data_bytes() >= it) {
            let limit = ByteSize(limit);
            let message = format!(
                "keys and values have reached --max-memory, {limit}; delete some, or raise it"
            );
            return Err(Reason::OutOfMemory.error(message));
        }
        self.check_disk()
    }

    pub fn has_disk_to_spare(&self) -> bool {
        self.disk.free_bytes() / 2 > self.disk.min_free_bytes
    }

    pub fn check_disk(&self) -> Result<()> {
        if self.disk.free_bytes() < self.disk.min_free_bytes {
            let limit = ByteSize(self.disk.min_free_bytes);
            let message = format!(
                "free disk space is below --min-free-disk, {limit}; trim or delete, or add space"
            );
            return Err(Reason::DiskFull.error(message));
        }
        Ok(())
    }

    /// Deliveries go on past the limit, but pending lists must not grow without end.
    pub(super) fn check_room_to_deliver(&self) -> Result<()> {
        match self.settings.max_memory {
            Some(limit)
                if self.engine.data_bytes() >= limit + (limit / 4).max(PENDING_ROOM_BYTES) =>
            {
                let limit = ByteSize(limit);
                let message = format!(
                    "keys and values are far over --max-memory, {limit}; acknowledge or delete some"
                );
                Err(Reason::OutOfMemory.error(message))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn memory_left(&self) -> Option<u64> {
        Some(self.settings.max_memory?.saturating_sub(self.engine.data_bytes()))
    }
}
