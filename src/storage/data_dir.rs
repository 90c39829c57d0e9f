//! The data directory.
//!
//! ```text
//! FORMAT       the format's version; written last, so it marks a complete directory
//! LOCK         held for as long as a server has the directory open
//! group-0/     one replication group, which today owns every slot
//!   log/       the records after the checkpoint
//!   rows/      the checkpoint
//!   blocks/    the checkpoint's stream entries
//! ```

use std::fs::TryLockError;
use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;

use super::files;
use super::log::Log;
use super::rows::Rows;

const FORMAT: &str = "fourfold 1";
const GROUP: &str = "group-0";

/// Present from before the first file is created until after FORMAT is.
const UNFINISHED: &str = "UNFINISHED";

#[derive(Debug)]
pub struct DataDir {
    root: PathBuf,
    _lock: fs::File,
}

impl DataDir {
    /// Locks the directory, creating it if it holds no data.
    pub fn open(root: &Path) -> io::Result<Self> {
        fs::create_dir_all(root)?;
        let directory = Self { root: root.to_owned(), _lock: lock(root)? };
        let (format, unfinished) = (root.join("FORMAT"), root.join(UNFINISHED));
        let holds_data = fs::exists(root.join(GROUP))? && !fs::exists(&unfinished)?;
        if !fs::exists(&format)? && !holds_data {
            directory.create()?;
        }
        let found = fs::read(&format)?;
        if found.trim_ascii() != FORMAT.as_bytes() {
            let (path, found) = (format.display(), found.trim_ascii().escape_ascii());
            return Err(io::Error::other(format!(
                "{path} says \"{found}\", but this server reads \"{FORMAT}\": \
                 the file is damaged, or a newer server wrote it"
            )));
        }
        if fs::exists(&unfinished)? {
            fs::remove_file(unfinished)?;
            files::sync_directory(root)?;
        }
        Ok(directory)
    }

    pub fn log(&self) -> PathBuf {
        self.root.join(GROUP).join("log")
    }

    pub fn rows(&self) -> PathBuf {
        self.root.join(GROUP).join("rows")
    }

    pub fn blocks(&self) -> PathBuf {
        self.root.join(GROUP).join("blocks")
    }

    fn create(&self) -> io::Result<()> {
        let group = self.root.join(GROUP);
        fs::File::create(self.root.join(UNFINISHED))?;
        files::sync_directory(&self.root)?;
        if fs::exists(&group)? {
            fs::remove_dir_all(&group)?;
        }
        fs::create_dir_all(self.blocks())?;
        Log::create(&self.log())?;
        Rows::create(&self.rows())?;
        files::sync_directory(&group)?;
        files::sync_directory(&self.root)?;
        if let Some(parent) = fs::canonicalize(&self.root)?.parent() {
            files::sync_directory(parent)?;
        }
        files::replace(&self.root, "FORMAT", format!("{FORMAT}\n").as_bytes())
    }
}

fn lock(root: &Path) -> io::Result<fs::File> {
    let file = fs::File::create(root.join("LOCK"))?;
    match file.file().try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(error)) => Err(error),
        Err(TryLockError::WouldBlock) => {
            let message = format!("{} is in use by another server", root.display());
            Err(io::Error::new(io::ErrorKind::ResourceBusy, message))
        }
    }
}
