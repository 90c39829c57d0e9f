//! The data directory.
//!
//! ```text
//! FORMAT            the format's version; written last, so it marks a complete directory
//! LOCK              held for as long as a server has the directory open
//! DIVERGED          only if an audit found that this replica differs from the others
//! group-0/          the root: the one partition, or after a split the metadata group
//!   log/            the records after the checkpoint
//!   checkpoint-N/   the highest number counts; one from another node comes in as the next
//!     rows/         its keys and values; a rewrite passes through rows.new and rows.old
//!     blocks/       its stream entries
//!     replies-N     its part of the request window
//!   scratch/        checkpoints on their way in or out, and the ballast; emptied at start-up
//! slots-N/          the partition whose first slot is N, laid out like the root
//! slots-N.gone      it has been here, and was deleted
//! ```

use std::fs::TryLockError;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fs_err as fs;
use parking_lot::Mutex;

use super::disk::Disk;
use super::files::{self, damaged};
use super::log::Log;
use super::privacy::{make_private, make_tree_private};
use super::rows::Rows;
use crate::format::Version;

pub(super) const FORMAT_FILE: &str = "FORMAT";
/// Only a backup has this file.
pub(super) const MANIFEST: &str = "MANIFEST";
const LOCK: &str = "LOCK";
const DIVERGED: &str = "DIVERGED";
const ROOT: &str = "group-0";
pub(super) const PARTITION: &str = "slots-";
const SCRATCH: &str = "scratch";
const CHECKPOINT: &str = "checkpoint-";
/// Present from before the first file of an empty directory is created until after FORMAT is.
const UNFINISHED: &str = "UNFINISHED";

/// A directory that goes when this does.
#[derive(Debug)]
pub struct Scratch(pub PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        // The last link to a large file is slow to remove. Start-up removes what this leaves.
        let path = std::mem::take(&mut self.0);
        rayon::spawn(move || _ = files::remove_tree(&path));
    }
}

/// The directory, as one of its partitions sees it. Clones share the lock.
#[derive(Clone, Debug)]
pub struct DataDir {
    root: PathBuf,
    /// Its first slot. `None` for the root.
    partition: Option<u32>,
    lock: Arc<fs::File>,
    /// What FORMAT says, once the directory is open.
    version: Arc<Mutex<Version>>,
}

impl DataDir {
    /// Locks the directory for a server, creating it if it holds no data.
    pub fn open(root: &Path) -> io::Result<Self> {
        fs::create_dir_all(root)?;
        if fs::exists(root.join(MANIFEST))? {
            let message = format!(
                "{} is a backup; `fourfold restore` makes a data directory from it",
                root.display()
            );
            return Err(io::Error::other(message));
        }
        let directory = Self::lock(root)?;
        let unfinished = root.join(UNFINISHED);
        let holds_data = fs::exists(root.join(ROOT))? && !fs::exists(&unfinished)?;
        if !fs::exists(root.join(FORMAT_FILE))? && !holds_data {
            fs::File::create(&unfinished)?;
            files::sync_directory(root)?;
            files::remove_tree(&root.join(ROOT))?;
            directory.make(|checkpoint| {
                Rows::create(&checkpoint.join("rows"))?;
                Log::create(&directory.log(), 1)
            })?;
        }
        *directory.version.lock() = check_format(root)?;
        if fs::exists(root.join(DIVERGED))? {
            let reason = fs::read_to_string(root.join(DIVERGED))?;
            return Err(io::Error::other(format!("{}: {}", root.display(), reason.trim())));
        }
        if fs::exists(&unfinished)? {
            fs::remove_file(unfinished)?;
            files::sync_directory(root)?;
        }
        let others = files::numbered(root, |name| name.strip_prefix(PARTITION))?;
        for partition in others.into_iter().map(|first| Some(first as u32)).chain([None]) {
            files::remove_tree(&directory.of(partition).home().join(SCRATCH))?;
        }
        directory.make_private()?;
        Ok(directory)
    }

    /// The first release left everything readable by all. A root that also holds someone else's
    /// files keeps its permissions.
    fn make_private(&self) -> io::Result<()> {
        make_tree_private(&self.home())?;
        make_private(&self.root.join(FORMAT_FILE))?;
        make_private(&self.root.join(LOCK))?;
        let ours = [FORMAT_FILE, LOCK, ROOT, files::LOST_AND_FOUND];
        for entry in fs::read_dir(&self.root)? {
            let name = entry?.file_name();
            if !ours.iter().any(|&it| name == it) {
                return Ok(());
            }
        }
        make_private(&self.root)
    }

    /// Locks a directory to look at it, whatever state it is in.
    pub(super) fn lock(root: &Path) -> io::Result<Self> {
        let file = fs::File::create(root.join(LOCK))?;
        match file.file().try_lock() {
            Ok(()) => Ok(Self {
                root: root.to_owned(),
                partition: None,
                lock: file.into(),
                version: Mutex::new(Version::CURRENT).into(),
            }),
            Err(TryLockError::Error(error)) => Err(error),
            Err(TryLockError::WouldBlock) => {
                let message = format!("{} is in use by another server", root.display());
                Err(io::Error::new(io::ErrorKind::ResourceBusy, message))
            }
        }
    }

    /// As `lock`, but leaves nothing behind in a directory that is not one of ours.
    pub(super) fn lock_existing(root: &Path) -> io::Result<Self> {
        if !fs::exists(root.join(ROOT))? {
            let message = format!(
                "{} has neither a backup's {MANIFEST} nor a data directory's {ROOT}",
                root.display()
            );
            return Err(io::Error::new(io::ErrorKind::NotFound, message));
        }
        Self::lock(root)
    }

    /// Builds a directory around the checkpoint that `write` makes. If this is cut short, the
    /// directory lacks FORMAT, and no server takes it for an empty one.
    pub(super) fn build(
        root: &Path,
        write: impl FnOnce(&Self, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        files::create_empty(root)?;
        let directory = Self::lock(root)?;
        directory.make(|checkpoint| write(&directory, checkpoint))
    }

    /// Lets another server open the directory, although clones of this may remain.
    pub fn unlock(&self) -> io::Result<()> {
        self.lock.file().unlock()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The same directory, for another partition.
    pub fn of(&self, partition: Option<u32>) -> Self {
        Self { partition, ..self.clone() }
    }

    pub fn partition(&self) -> Option<u32> {
        self.partition
    }

    pub(super) fn home(&self) -> PathBuf {
        self.root.join(self.partition.map_or(ROOT.into(), partition_name))
    }

    /// Has releases that cannot read this version refuse the directory. Call it before any state
    /// of that version is made.
    pub fn raise_format(&self, version: Version) -> io::Result<()> {
        let mut written = self.version.lock();
        if *written < version {
            write_format(&self.root, version)?;
            *written = version;
        }
        Ok(())
    }

    /// Has every later start refused, for this reason.
    pub fn mark_diverged(&self, reason: &str) -> io::Result<()> {
        files::replace(&self.root, DIVERGED, format!("{reason}\n").as_bytes())
    }

    pub fn log(&self) -> PathBuf {
        self.home().join("log")
    }

    /// The directory of the checkpoint that counts.
    pub fn checkpoint(&self) -> io::Result<PathBuf> {
        let missing = || damaged(&self.home(), format!("it has no {CHECKPOINT}N directory"));
        Ok(self.generation(self.generations()?.pop().ok_or_else(missing)?))
    }

    /// Makes these synced files the checkpoint that counts.
    pub(super) fn adopt(&self, Scratch(checkpoint): &Scratch) -> io::Result<()> {
        self.raise_format(check_format(checkpoint)?)?;
        fs::remove_file(checkpoint.join(FORMAT_FILE))?;
        fs::rename(checkpoint, self.generation(self.generations()?.pop().unwrap_or(0) + 1))?;
        files::sync_directory(&self.home())
    }

    pub fn remove_old_checkpoints(&self) -> io::Result<()> {
        let generations = self.generations()?;
        generations
            .iter()
            .rev()
            .skip(1)
            .try_for_each(|&old| files::remove_tree(&self.generation(old)))
    }

    /// A path that nothing else uses.
    pub fn scratch(&self) -> Scratch {
        static LAST: AtomicU64 = AtomicU64::new(0);
        let name = LAST.fetch_add(1, Ordering::Relaxed).to_string();
        Scratch(self.home().join(SCRATCH).join(name))
    }

    /// With no `min_free_bytes`, the minimum goes by the size of the disk.
    pub fn disk(&self, min_free_bytes: Option<u64>) -> io::Result<Disk> {
        // In scratch, the ballast gives its space to every start.
        let ballast = self.home().join(SCRATCH).join("ballast");
        Disk::open(self.root.clone(), ballast, min_free_bytes)
    }

    pub(super) fn format_file(&self) -> PathBuf {
        self.root.join(FORMAT_FILE)
    }

    fn generation(&self, number: u64) -> PathBuf {
        self.home().join(format!("{CHECKPOINT}{number}"))
    }

    fn generations(&self) -> io::Result<Vec<u64>> {
        files::numbered(&self.home(), |name| name.strip_prefix(CHECKPOINT))
    }

    fn make(&self, write: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let checkpoint = self.generation(1);
        fs::create_dir_all(checkpoint.join("blocks"))?;
        write(&checkpoint)?;
        let root = fs::canonicalize(&self.root)?;
        let directories = [checkpoint.join("blocks"), checkpoint, root.join(ROOT), root.clone()];
        directories
            .iter()
            .map(PathBuf::as_path)
            .chain(root.parent())
            .try_for_each(files::sync_directory)?;
        write_format(&self.root, Version::CURRENT)
    }
}

/// In a data directory or a backup.
pub fn partition_name(first_slot: u32) -> String {
    format!("{PARTITION}{first_slot}")
}

pub(super) fn format_text(version: Version) -> String {
    format!("fourfold {version}\n")
}

fn write_format(directory: &Path, version: Version) -> io::Result<()> {
    files::replace(directory, FORMAT_FILE, format_text(version).as_bytes())
}

/// The version of a data directory or a backup, if this server reads it.
pub fn check_format(directory: &Path) -> io::Result<Version> {
    let path = directory.join(FORMAT_FILE);
    let found = fs::read(&path)?;
    let found = found.trim_ascii();
    let is_named = |&version: &Version| format_text(version).trim_end().as_bytes() == found;
    (1..).map_while(Version::new).find(is_named).ok_or_else(|| {
        io::Error::other(format!(
            "{} says \"{}\", but this server reads up to \"fourfold {}\": \
             the file is damaged, or a newer server wrote it",
            path.display(),
            found.escape_ascii(),
            Version::CURRENT
        ))
    })
}
