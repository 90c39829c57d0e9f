//! The data directory.
//!
//! ```text
//! FORMAT            the format's version; written last, so it marks a complete directory
//! LOCK              held for as long as a server has the directory open
//! group-0/          one replication group, which today owns every slot
//!   log/            the records after the checkpoint
//!   checkpoint-N/   the highest number counts; one from another node comes in as the next
//!     rows/         its keys and values
//!     blocks/       its stream entries
//!   scratch/        checkpoints on their way in or out; emptied at start-up
//! ```

use std::fs::TryLockError;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fs_err as fs;

use super::files::{self, damaged};
use super::log::Log;
use super::rows::Rows;
use super::snapshot::{MANIFEST, Pinned, Scratch};

pub(super) const FORMAT_FILE: &str = "FORMAT";
const FORMAT: &str = "fourfold 1";
const GROUP: &str = "group-0";
const CHECKPOINT: &str = "checkpoint-";
/// Present from before the first file of an empty directory is created until after FORMAT is.
const UNFINISHED: &str = "UNFINISHED";

#[derive(Clone, Debug)]
pub struct DataDir {
    root: PathBuf,
    _lock: Arc<fs::File>,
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
        let holds_data = fs::exists(root.join(GROUP))? && !fs::exists(&unfinished)?;
        if !fs::exists(root.join(FORMAT_FILE))? && !holds_data {
            fs::File::create(&unfinished)?;
            files::sync_directory(root)?;
            files::remove_tree(&root.join(GROUP))?;
            directory.make(|checkpoint| {
                Rows::create(&checkpoint.join("rows"))?;
                Log::create(&directory.log(), 1)
            })?;
        }
        check_format(root)?;
        if fs::exists(&unfinished)? {
            fs::remove_file(unfinished)?;
            files::sync_directory(root)?;
        }
        files::remove_tree(&root.join(GROUP).join("scratch"))?;
        Ok(directory)
    }

    /// Locks a directory to look at it, whatever state it is in.
    pub(super) fn lock(root: &Path) -> io::Result<Self> {
        let file = fs::File::create(root.join("LOCK"))?;
        match file.file().try_lock() {
            Ok(()) => Ok(Self { root: root.to_owned(), _lock: file.into() }),
            Err(TryLockError::Error(error)) => Err(error),
            Err(TryLockError::WouldBlock) => {
                let message = format!("{} is in use by another server", root.display());
                Err(io::Error::new(io::ErrorKind::ResourceBusy, message))
            }
        }
    }

    /// As `lock`, but leaves nothing behind in a directory that is not one of ours.
    pub(super) fn lock_existing(root: &Path) -> io::Result<Self> {
        if !fs::exists(root.join(GROUP))? {
            let message = format!(
                "{} has neither a backup's {MANIFEST} nor a data directory's {GROUP}",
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

    pub fn log(&self) -> PathBuf {
        self.root.join(GROUP).join("log")
    }

    /// The directory of the checkpoint that counts.
    pub fn checkpoint(&self) -> io::Result<PathBuf> {
        let missing =
            || damaged(&self.root.join(GROUP), format!("it has no {CHECKPOINT}N directory"));
        Ok(self.generation(self.generations()?.pop().ok_or_else(missing)?))
    }

    /// Makes synced files under `scratch` the checkpoint that counts.
    pub fn adopt(&self, pinned: Pinned) -> io::Result<()> {
        let checkpoint = &pinned.directory.0;
        fs::remove_file(checkpoint.join(FORMAT_FILE))?;
        fs::rename(checkpoint, self.generation(self.generations()?.pop().unwrap_or(0) + 1))?;
        files::sync_directory(&self.root.join(GROUP))
    }

    pub fn remove_old_checkpoints(&self) -> io::Result<()> {
        let generations = self.generations()?;
        generations
            .iter()
            .rev()
            .skip(1)
            .try_for_each(|&old| files::remove_tree(&self.generation(old)))
    }

    pub fn scratch(&self) -> Scratch {
        Self::scratch_in(&self.root)
    }

    /// A path that nothing else uses, in a directory that this process has open.
    pub fn scratch_in(root: &Path) -> Scratch {
        static LAST: AtomicU64 = AtomicU64::new(0);
        Scratch(
            root.join(GROUP).join("scratch").join(LAST.fetch_add(1, Ordering::Relaxed).to_string()),
        )
    }

    pub(super) fn format_file(&self) -> PathBuf {
        self.root.join(FORMAT_FILE)
    }

    fn generation(&self, number: u64) -> PathBuf {
        self.root.join(GROUP).join(format!("{CHECKPOINT}{number}"))
    }

    fn generations(&self) -> io::Result<Vec<u64>> {
        files::numbered(&self.root.join(GROUP), |name| name.strip_prefix(CHECKPOINT))
    }

    fn make(&self, write: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let checkpoint = self.generation(1);
        fs::create_dir_all(checkpoint.join("blocks"))?;
        write(&checkpoint)?;
        let root = fs::canonicalize(&self.root)?;
        let directories = [checkpoint.join("blocks"), checkpoint, root.join(GROUP), root.clone()];
        directories
            .iter()
            .map(PathBuf::as_path)
            .chain(root.parent())
            .try_for_each(files::sync_directory)?;
        files::replace(&self.root, FORMAT_FILE, format!("{FORMAT}\n").as_bytes())
    }
}

pub fn check_format(directory: &Path) -> io::Result<()> {
    let path = directory.join(FORMAT_FILE);
    let found = fs::read(&path)?;
    if found.trim_ascii() == FORMAT.as_bytes() {
        return Ok(());
    }
    let (path, found) = (path.display(), found.trim_ascii().escape_ascii());
    Err(io::Error::other(format!(
        "{path} says \"{found}\", but this server reads \"{FORMAT}\": \
         the file is damaged, or a newer server wrote it"
    )))
}
