//! One segment that the log is done with, kept to be written again.
//!
//! Its blocks are allocated and its pages cached, so a sync takes half as long, and the disk is spared
//! the freeing of a large file. Its old frames have another salt, and so cannot pass for new ones.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fs_err as fs;
use parking_lot::Mutex;

use crate::storage::files::free_bytes;

const NAME: &str = "spare";

/// A log that has not needed it for this long is not busy enough to gain by it.
const KEPT_FOR: Duration = Duration::from_secs(20);

/// It is kept only while this many of its size are free.
const FREE_SEGMENTS_MIN: u64 = 16;

pub struct Spare {
    path: PathBuf,
    /// The file's length and when it was kept, if there is one.
    kept: Mutex<Option<(u64, Instant)>>,
}

impl Spare {
    /// Deletes what an earlier run left.
    pub fn open(directory: &Path) -> io::Result<Self> {
        let path = directory.join(NAME);
        if fs::exists(&path)? {
            fs::remove_file(&path)?;
        }
        Ok(Self { path, kept: Mutex::default() })
    }

    /// Keeps the segment if it is wanted, and otherwise deletes it. Nobody may be reading it.
    pub fn retire(&self, segment: &Path) -> io::Result<()> {
        let len = fs::metadata(segment)?.len();
        let has_room = free_bytes(segment)? / FREE_SEGMENTS_MIN > len;
        let mut kept = self.kept.lock();
        let is_wanted = kept.is_none_or(|(kept_len, _)| kept_len != len);
        if has_room && is_wanted && fs::rename(segment, &self.path).is_ok() {
            *kept = Some((len, Instant::now()));
            return Ok(());
        }
        drop(kept);
        fs::remove_file(segment)
    }

    /// Moves it to `segment`, if there is one of this length. Returns whether it did.
    pub fn reuse(&self, segment: &Path, len: u64) -> io::Result<bool> {
        let mut kept = self.kept.lock();
        if kept.is_none_or(|(kept_len, _)| kept_len != len) {
            return Ok(false);
        }
        fs::rename(&self.path, segment)?;
        *kept = None;
        Ok(true)
    }

    pub fn delete_if_stale(&self) -> io::Result<()> {
        let mut kept = self.kept.lock();
        let stale = kept.take_if(|(_, since)| since.elapsed() > KEPT_FOR);
        stale.map_or(Ok(()), |_| fs::remove_file(&self.path))
    }
}
