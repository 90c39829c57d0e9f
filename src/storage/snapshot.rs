//! A checkpoint on its way to a backup or to another node, as a stream of pieces of files.
//!
//! What arrives has the checkpoint's `rows` and `blocks`, `FORMAT`, and a `MANIFEST` of them all that
//! `sha256sum --check` can read. The manifest is written last, so it marks a complete copy.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use fs_err::{self as fs, File};
use ring::digest::{Context, SHA256};

use super::DataDir;
use super::data_dir::FORMAT_FILE;
use super::files::{self, damaged};
use crate::api::BackupResponse;
use crate::api::internal::CheckpointRow;

pub(super) const MANIFEST: &str = "MANIFEST";
/// Parents come after their children, which is the order for syncing them.
pub(super) const DIRECTORIES: [&str; 4] = ["rows/tables", "rows", "blocks", ""];
const PIECE_BYTES: u64 = 1 << 20;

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

/// Hard links to a checkpoint's files, which outlast later checkpoints. Files are only ever
/// appended to, so their lengths fix their contents.
#[derive(Debug)]
pub struct Pinned {
    pub summary: Arc<CheckpointRow>,
    pub(super) directory: Scratch,
    files: VecDeque<(String, u64)>,
}

impl Pinned {
    /// `paths` are relative to `checkpoint`. No checkpoint may be saved meanwhile.
    pub fn new(
        data_dir: &DataDir,
        checkpoint: &Path,
        summary: Arc<CheckpointRow>,
        paths: impl Iterator<Item = String>,
    ) -> io::Result<Self> {
        let directory = data_dir.scratch();
        DIRECTORIES.iter().try_for_each(|it| fs::create_dir_all(directory.0.join(it)))?;
        let sources = paths.map(|path| (checkpoint.join(&path), path));
        let link = |(source, path): (PathBuf, String)| {
            fs::hard_link(&source, directory.0.join(&path))?;
            Ok((path, fs::metadata(source)?.len()))
        };
        let files =
            [(data_dir.format_file(), FORMAT_FILE.into())].into_iter().chain(sources).map(link);
        Ok(Self { files: files.collect::<io::Result<_>>()?, directory, summary })
    }

    pub fn into_pieces(self) -> Pieces {
        Pieces { total_bytes: self.files.iter().map(|it| it.1).sum(), pinned: self, reading: None }
    }
}

pub struct Pieces {
    pinned: Pinned,
    total_bytes: u64,
    reading: Option<(File, Context)>,
}

impl Pieces {
    fn read(&mut self, path: String, left: u64) -> io::Result<BackupResponse> {
        let (mut file, mut hash) = match self.reading.take() {
            Some(reading) => reading,
            None => (File::open(self.pinned.directory.0.join(&path))?, Context::new(&SHA256)),
        };
        let mut data = vec![0; left.min(PIECE_BYTES) as usize];
        file.read_exact(&mut data)?;
        hash.update(&data);
        let mut piece =
            BackupResponse { path, data, sha256: Vec::new(), total_bytes: self.total_bytes };
        if left > PIECE_BYTES {
            self.pinned.files.push_front((piece.path.clone(), left - PIECE_BYTES));
            self.reading = Some((file, hash));
        } else {
            piece.sha256 = hash.finish().as_ref().into();
        }
        Ok(piece)
    }
}

impl Iterator for Pieces {
    type Item = io::Result<BackupResponse>;

    fn next(&mut self) -> Option<Self::Item> {
        self.pinned.files.pop_front().map(|(path, left)| self.read(path, left))
    }
}

pub struct Receiver {
    directory: PathBuf,
    manifest: String,
    writing: Option<(File, Context)>,
    bytes: u64,
    total_bytes: u64,
}

impl Receiver {
    pub fn create(directory: &Path) -> io::Result<Self> {
        files::create_empty(directory)?;
        DIRECTORIES.iter().try_for_each(|it| fs::create_dir_all(directory.join(it)))?;
        Ok(Self {
            directory: directory.into(),
            manifest: String::new(),
            writing: None,
            bytes: 0,
            total_bytes: 1,
        })
    }

    pub fn write(&mut self, piece: &BackupResponse) -> io::Result<()> {
        let path = within(&self.directory, &piece.path)?;
        let (mut file, mut hash) = match self.writing.take() {
            Some(writing) => writing,
            None => (File::create_new(&path)?, Context::new(&SHA256)),
        };
        file.write_all(&piece.data)?;
        hash.update(&piece.data);
        (self.bytes, self.total_bytes) = (self.bytes + piece.data.len() as u64, piece.total_bytes);
        if piece.sha256.is_empty() {
            self.writing = Some((file, hash));
            return Ok(());
        }
        if hash.finish().as_ref() != piece.sha256 {
            return Err(damaged(&path, "it changed on its way"));
        }
        self.manifest += &format!("{}  {}\n", hex::encode(&piece.sha256), piece.path);
        file.sync_all()
    }

    /// For a copy into `scratch`. Checksums are verified now, while a fault is still the sender's.
    pub fn finish_checkpoint(self, scratch: Scratch) -> io::Result<Pinned> {
        self.finish()?;
        super::check_format(&scratch.0)?;
        let summary = super::verify::verify_checkpoint(&scratch.0)?.1.into();
        fs::remove_file(scratch.0.join(MANIFEST))?;
        Ok(Pinned { summary, directory: scratch, files: VecDeque::new() })
    }

    pub fn finish(self) -> io::Result<()> {
        if self.bytes != self.total_bytes || self.writing.is_some() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the copy ended early"));
        }
        DIRECTORIES.iter().try_for_each(|it| files::sync_directory(&self.directory.join(it)))?;
        fs::canonicalize(&self.directory)?.parent().map_or(Ok(()), files::sync_directory)?;
        files::replace(&self.directory, MANIFEST, self.manifest.as_bytes())
    }
}

/// Checks each file of a backup against its manifest, and lists them.
pub(super) fn check_manifest(backup: &Path) -> io::Result<Vec<String>> {
    let manifest = backup.join(MANIFEST);
    let check = |line: &str| {
        let (expected, name) =
            line.split_once("  ").ok_or_else(|| damaged(&manifest, "a line names no file"))?;
        let (path, mut hash) = (within(backup, name)?, Context::new(&SHA256));
        files::read_through(&path, |piece| hash.update(piece))?;
        if hex::encode(hash.finish()) != expected {
            return Err(damaged(
                &path,
                format!("its checksum is not the one in {}", manifest.display()),
            ));
        }
        Ok(name.to_owned())
    };
    fs::read_to_string(&manifest)?.lines().map(check).collect()
}

/// A path from elsewhere must not lead out of the directory.
fn within(directory: &Path, path: &str) -> io::Result<PathBuf> {
    let is_plain = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    if !is_plain || path.contains(char::is_control) {
        return Err(io::Error::other(format!("{path:?} is not a path within a checkpoint")));
    }
    Ok(directory.join(path))
}
