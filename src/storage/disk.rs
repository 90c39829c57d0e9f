//! The free space of the data directory's file system.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use parking_lot::Mutex;

use crate::api::{Reason, Result};

const MIN_FREE_BYTES: u64 = 512 << 20;
const FRESH_FOR: Duration = Duration::from_millis(10);

pub struct Disk {
    directory: fs_err::File,
    pub min_free_bytes: u64,
    last_reading: Mutex<Reading>,
}

struct Reading {
    free_bytes: u64,
    time: Instant,
}

impl Reading {
    fn of(space: &rustix::fs::StatVfs) -> Self {
        Self { free_bytes: space.f_bavail * space.f_frsize, time: Instant::now() }
    }
}

impl Disk {
    /// With no `min_free_bytes`, the minimum goes by the size of the disk.
    pub fn open(directory: &Path, min_free_bytes: Option<u64>) -> io::Result<Self> {
        let directory = fs_err::File::open(directory)?;
        let space = rustix::fs::fstatvfs(&directory)?;
        let usual_bytes = MIN_FREE_BYTES.min(space.f_blocks * space.f_frsize / 2);
        Ok(Self {
            directory,
            min_free_bytes: min_free_bytes.unwrap_or(usual_bytes),
            last_reading: Mutex::new(Reading::of(&space)),
        })
    }

    pub fn free_bytes(&self) -> u64 {
        let mut reading = self.last_reading.lock();
        if reading.time.elapsed() > FRESH_FOR
            && let Ok(space) = rustix::fs::fstatvfs(&self.directory)
        {
            *reading = Reading::of(&space);
        }
        reading.free_bytes
    }

    pub fn has_space_to_spare(&self) -> bool {
        self.free_bytes() / 2 > self.min_free_bytes
    }

    pub fn check_space(&self) -> Result<()> {
        if self.free_bytes() >= self.min_free_bytes {
            return Ok(());
        }
        let limit = ByteSize(self.min_free_bytes);
        Err(Reason::DiskFull.error(format!(
            "free disk space is below --min-free-disk, {limit}; trim or delete, or add space"
        )))
    }
}
