//! A checkpoint on its way to a backup or to another node, as a stream of pieces of files.
//!
//! What arrives has the checkpoint's files, `FORMAT`, and a `MANIFEST` of them all that
//! `sha256sum --check` can read. The manifest is written last, so it marks a complete copy.
//! The backup of a split cluster is the metadata group's checkpoint, with a directory for each partition's.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use fs_err::{self as fs, File};
use futures_util::stream::{self, Stream};
use ring::digest::{Context, SHA256};

use super::census::verify_checkpoint;
use super::data_dir::{DataDir, FORMAT_FILE, MANIFEST, Scratch, check_format, format_text};
use super::files::{self, damaged};
use crate::api::{BackupResponse, Quoted};
use crate::blocking::blocking;
use crate::format::CheckpointRow;

/// Parents come after their children, which is the order for syncing them.
pub(super) const DIRECTORIES: [&str; 4] = ["rows/tables", "rows", "blocks", ""];
const PIECE_BYTES: u64 = 1 << 20;

/// Hard links to a checkpoint's files, which outlast later checkpoints. Files are only ever
/// appended to, so their lengths fix their contents.
#[derive(Debug)]
pub struct Snapshot {
    pub summary: Arc<CheckpointRow>,
    pub(super) directory: Scratch,
    files: VecDeque<(String, u64)>,
}

impl Snapshot {
    /// `paths` are relative to `checkpoint`. No checkpoint may be saved meanwhile.
    pub fn new(
        data_dir: &DataDir,
        checkpoint: &Path,
        summary: Arc<CheckpointRow>,
        paths: impl Iterator<Item = String>,
    ) -> io::Result<Self> {
        refuse_diverged(&summary)?;
        let directory = data_dir.scratch();
        DIRECTORIES.iter().try_for_each(|it| fs::create_dir_all(directory.0.join(it)))?;
        // The checkpoint's version can be below the directory's, and an older node can then take it.
        let format = format_text(summary.version());
        fs::write(directory.0.join(FORMAT_FILE), &format)?;
        let mut files = VecDeque::from([(FORMAT_FILE.to_owned(), format.len() as u64)]);
        for path in paths {
            let link = directory.0.join(&path);
            fs::hard_link(checkpoint.join(&path), &link)?;
            files.push_back((path, fs::metadata(link)?.len()));
        }
        Ok(Self { summary, directory, files })
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|(_, len)| len).sum()
    }

    /// Reads all of it against its checksums.
    pub fn verify(&self) -> io::Result<()> {
        verify_checkpoint(&self.directory.0).map(drop)
    }

    /// Keeps the files for good, under another name.
    pub(super) fn move_to(self, path: &Path) -> io::Result<()> {
        DIRECTORIES.iter().try_for_each(|it| files::sync_directory(&self.directory.0.join(it)))?;
        fs::rename(&self.directory.0, path)
    }

    pub fn into_pieces(self) -> impl Stream<Item = io::Result<BackupResponse>> + Send {
        let total_bytes = self.bytes();
        let pieces = Pieces { snapshot: self, total_bytes, reading: None };
        stream::try_unfold(pieces, |mut pieces| {
            blocking(move || Ok(pieces.next().transpose()?.map(|piece| (piece, pieces))))
        })
    }
}

struct Pieces {
    snapshot: Snapshot,
    total_bytes: u64,
    reading: Option<(File, Context)>,
}

impl Pieces {
    fn read(&mut self, path: String, left: u64) -> io::Result<BackupResponse> {
        let (mut file, mut hash) = match self.reading.take() {
            Some(reading) => reading,
            None => (File::open(self.snapshot.directory.0.join(&path))?, Context::new(&SHA256)),
        };
        let mut data = vec![0; left.min(PIECE_BYTES) as usize];
        file.read_exact(&mut data)?;
        hash.update(&data);
        let mut piece =
            BackupResponse { path, data, sha256: Vec::new(), total_bytes: self.total_bytes };
        if left > PIECE_BYTES {
            self.snapshot.files.push_front((piece.path.clone(), left - PIECE_BYTES));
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
        self.snapshot.files.pop_front().map(|(path, left)| self.read(path, left))
    }
}

pub struct Receiver {
    directory: PathBuf,
    /// Each begins with its FORMAT.
    partitions: Vec<PathBuf>,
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
            partitions: Vec::new(),
            manifest: String::new(),
            writing: None,
            bytes: 0,
            total_bytes: 1,
        })
    }

    /// How much has arrived.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn write(&mut self, piece: &BackupResponse) -> io::Result<()> {
        let path = within(&self.directory, &piece.path)?;
        let (mut file, mut hash) = match self.writing.take() {
            Some(writing) => writing,
            None => {
                if let Some(partition) =
                    path.parent().filter(|it| path.ends_with(FORMAT_FILE) && *it != self.directory)
                {
                    DIRECTORIES.iter().try_for_each(|it| fs::create_dir_all(partition.join(it)))?;
                    self.partitions.push(partition.into());
                }
                (File::create_new(&path)?, Context::new(&SHA256))
            }
        };
        file.write_all(&piece.data)?;
        hash.update(&piece.data);
        self.bytes += piece.data.len() as u64;
        self.total_bytes = piece.total_bytes;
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
    pub fn finish_checkpoint(self, scratch: Scratch) -> io::Result<Snapshot> {
        self.finish()?;
        check_format(&scratch.0)?;
        let (_, summary) = verify_checkpoint(&scratch.0)?;
        refuse_diverged(&summary)?;
        fs::remove_file(scratch.0.join(MANIFEST))?;
        Ok(Snapshot { summary: summary.into(), directory: scratch, files: VecDeque::new() })
    }

    pub fn finish(self) -> io::Result<()> {
        if self.bytes != self.total_bytes || self.writing.is_some() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the copy ended early"));
        }
        for checkpoint in self.partitions.iter().chain([&self.directory]) {
            DIRECTORIES.iter().try_for_each(|it| files::sync_directory(&checkpoint.join(it)))?;
        }
        fs::canonicalize(&self.directory)?.parent().map_or(Ok(()), files::sync_directory)?;
        files::replace(&self.directory, MANIFEST, self.manifest.as_bytes())
    }
}

/// No checksum would show that such a copy lacks writes.
fn refuse_diverged(summary: &CheckpointRow) -> io::Result<()> {
    let Some(key) = summary.diverged_keys.first() else { return Ok(()) };
    Err(io::Error::other(format!(
        "this node's copy of key {} is damaged, so its checkpoint is not fit to copy; use another node",
        Quoted(key)
    )))
}

/// Checks each file of a backup against its manifest, and lists them.
pub(super) fn check_manifest(backup: &Path) -> io::Result<Vec<String>> {
    let manifest = backup.join(MANIFEST);
    let check = |line: &str| {
        let (expected, name) =
            line.split_once("  ").ok_or_else(|| damaged(&manifest, "a line names no file"))?;
        let path = within(backup, name)?;
        let mut hash = Context::new(&SHA256);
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
