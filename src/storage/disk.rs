//! The free space of the data directory's file system.
//!
//! Another program can fill the disk whatever we admit. So we keep a *ballast* file, and delete it
//! when nothing else is left. That pays for a start, a few deletes and their checkpoint.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fs_err as fs;
use parking_lot::Mutex;

use super::files::{disk_bytes, free_bytes};
use super::shortage::{is_out_of_space, repeat};

const MIN_FREE_BYTES: u64 = 512 << 20;
const BALLAST_BYTES: u64 = 1 << 20;
const FRESH_FOR: Duration = Duration::from_millis(10);

pub struct Disk {
    root: PathBuf,
    ballast: PathBuf,
    pub size_bytes: u64,
    pub min_free_bytes: u64,
    last_reading: Mutex<Reading>,
    is_closing: AtomicBool,
}

struct Reading {
    free_bytes: u64,
    time: Instant,
}

impl Disk {
    pub(super) fn open(
        root: PathBuf,
        ballast: PathBuf,
        min_free_bytes: Option<u64>,
    ) -> io::Result<Self> {
        let size_bytes = disk_bytes(&root)?;
        let reading = Reading { free_bytes: free_bytes(&root)?, time: Instant::now() };
        Ok(Self {
            root,
            ballast,
            size_bytes,
            min_free_bytes: min_free_bytes.unwrap_or(MIN_FREE_BYTES.min(size_bytes / 2)),
            last_reading: Mutex::new(reading),
            is_closing: AtomicBool::new(false),
        })
    }

    pub fn free_bytes(&self) -> u64 {
        let mut reading = self.last_reading.lock();
        if reading.time.elapsed() > FRESH_FOR {
            self.measure(&mut reading);
        }
        reading.free_bytes
    }

    /// For a write that may take the last of it. `free_bytes` can miss the write before.
    pub fn free_bytes_now(&self) -> u64 {
        let mut reading = self.last_reading.lock();
        self.measure(&mut reading);
        reading.free_bytes
    }

    /// Reads the free space anew, and takes the ballast on if there is plenty for it.
    pub fn refresh(&self) {
        if !self.ballast.exists() && self.free_bytes() >= 4 * BALLAST_BYTES {
            // Without it we are only less well prepared, and the next call tries again.
            _ = self.write_ballast().or_else(|_| fs::remove_file(&self.ballast));
        }
        self.measure(&mut self.last_reading.lock());
    }

    /// Waits for as long as `attempt` finds the disk full, or until `stop_waiting`.
    pub fn with_space<T>(&self, attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        repeat(attempt, |error| {
            is_out_of_space(error)
                && (self.drop_ballast() || !self.is_closing.load(Ordering::Relaxed))
        })
    }

    pub fn wait_until_free(&self, bytes: u64) -> io::Result<()> {
        self.with_space(|| {
            let message = || format!("the disk of {} is full", self.root.display());
            let is_free = self.free_bytes() >= bytes;
            is_free
                .then_some(())
                .ok_or_else(|| io::Error::new(io::ErrorKind::StorageFull, message()))
        })
    }

    /// Whether what is left should go to nothing that merely saves time.
    pub(super) fn is_nearly_full(&self) -> bool {
        self.free_bytes() < 2 * BALLAST_BYTES
    }

    /// For a checkpoint that did not fit.
    pub fn spend_ballast(&self) {
        if self.is_nearly_full() {
            self.drop_ballast();
        }
    }

    /// Lets the server stop although the disk is full.
    pub fn stop_waiting(&self) {
        self.is_closing.store(true, Ordering::Relaxed);
    }

    fn measure(&self, reading: &mut Reading) {
        let mut found = free_bytes(&self.root);
        if found.as_ref().is_ok_and(|&bytes| bytes < BALLAST_BYTES / 16) && self.drop_ballast() {
            found = free_bytes(&self.root);
        }
        *reading =
            Reading { free_bytes: found.unwrap_or(reading.free_bytes), time: Instant::now() };
    }

    fn write_ballast(&self) -> io::Result<()> {
        self.ballast.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&self.ballast, vec![0; BALLAST_BYTES as usize])
    }

    fn drop_ballast(&self) -> bool {
        fs::remove_file(&self.ballast).is_ok()
    }
}
