//! Sends a checkpoint's files to the disk as they grow.
//!
//! A file that is synced only at its end reaches the disk as one burst, and every sync of the log waits
//! behind all of it. The library that writes the rows has no hook for pacing, so a thread watches the files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, SystemTime};

use fs_err::{self as fs, File};

use super::shortage::lasting;

const INTERVAL: Duration = Duration::from_micros(500);
/// Less than this holds up the log for no longer than another sync would.
const BURST_BYTES: u64 = 256 << 10;

/// Runs `work`, which writes to the file with the highest number in each of these directories.
pub fn write_behind<T>(
    directories: Vec<PathBuf>,
    work: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let (working, ended) = mpsc::sync_channel::<()>(0);
    std::thread::scope(|scope| {
        let watcher = std::thread::Builder::new().name("write-behind".into());
        let watcher = watcher.spawn_scoped(scope, move || {
            let mut watched = Vec::from_iter(directories.into_iter().map(Watched::new));
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                watched.iter_mut().try_for_each(Watched::sync_growth)?;
            }
            Ok(())
        })?;
        let done = work();
        drop(working);
        // A sync that failed may be the only report of pages that were lost.
        watcher.join().expect("it does not panic").and(done)
    })
}

struct Watched {
    directory: PathBuf,
    /// The directory's time of change, when it was last listed.
    listed: Option<SystemTime>,
    /// With its length at the last sync.
    newest: Option<(File, u64)>,
}

impl Watched {
    fn new(directory: PathBuf) -> Self {
        Self { directory, listed: None, newest: None }
    }

    /// Files come and go, and one that cannot be found or opened is only not paced.
    fn sync_growth(&mut self) -> io::Result<()> {
        let changed = fs::metadata(&self.directory).and_then(|it| it.modified()).ok();
        if std::mem::replace(&mut self.listed, changed) != changed {
            self.newest = open_newest(&self.directory).map(|file| (file, 0));
        }
        if let Some((file, synced_len)) = &mut self.newest
            && let Ok(len) = file.metadata().map(|it| it.len())
            && len >= *synced_len + BURST_BYTES
        {
            file.sync_data().map_err(lasting)?;
            *synced_len = len;
        }
        Ok(())
    }
}

fn open_newest(directory: &Path) -> Option<File> {
    let numbered = fs::read_dir(directory).ok()?.flatten().filter_map(|entry| {
        let name = entry.file_name();
        let number = name.to_str()?.trim_matches(|it: char| !it.is_ascii_digit()).parse::<u64>();
        Some((number.ok()?, entry.path()))
    });
    File::open(numbered.max()?.1).ok()
}
