//! Making and removing the directories of partitions.
//!
//! A directory is built under another name and then renamed, so it is whole or absent. One that is
//! removed leaves a mark. Without that, replaying its parent's split would bring it back, with the
//! identity that it had and none of its votes.

use std::io;
use std::path::Path;

use fs_err as fs;
use prost::Message;

use super::data_dir::{DataDir, FORMAT_FILE, PARTITION};
use super::log::Log;
use super::snapshot::Snapshot;
use super::{RowKey, Rows, files};
use crate::format::{CheckpointRow, Identity, Vote};

const GONE: &str = "gone";

impl DataDir {
    /// The first slots of the partitions that have a directory here.
    pub fn partitions(&self) -> io::Result<Vec<u32>> {
        partitions_in(self.root())
    }

    pub fn exists(&self) -> io::Result<bool> {
        fs::exists(self.home())
    }

    /// Whether the partition has a directory here, or has had one.
    pub fn has_existed(&self) -> io::Result<bool> {
        Ok(self.exists()? || fs::exists(self.home().with_extension(GONE))?)
    }

    /// For a replica that is yet to get a snapshot.
    pub fn create_empty(&self, identity: Identity) -> io::Result<()> {
        self.create(|checkpoint, log| {
            fs::create_dir_all(checkpoint.join("blocks"))?;
            Rows::create(&checkpoint.join("rows"))?;
            Log::create_for_member(log, 1, identity, None)
        })
    }

    /// For the new half of a split, on the files of its parent's checkpoint.
    pub fn create_from(
        &self,
        parent: Snapshot,
        summary: &CheckpointRow,
        identity: Identity,
    ) -> io::Result<()> {
        self.create(|checkpoint, log| {
            parent.move_to(checkpoint)?;
            fs::remove_file(checkpoint.join(FORMAT_FILE))?;
            let mut rows = Rows::open_to_write(&checkpoint.join("rows"), <_>::default())?;
            rows.append(0, |batch| batch.put(RowKey::Checkpoint, summary.encode_to_vec()))?;
            // Nobody leads in that term, so the first election is for the next.
            let vote = Vote { term: summary.term, node_id: 0, is_committed: false };
            Log::create_for_member(log, summary.index + 1, identity, Some(vote))
        })
    }

    /// `write` is given the paths of the checkpoint and the log.
    pub(super) fn create(
        &self,
        write: impl FnOnce(&Path, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let new = self.of(None).scratch();
        fs::create_dir_all(&new.0)?;
        let checkpoint = new.0.join("checkpoint-1");
        write(&checkpoint, &new.0.join("log"))?;
        [&checkpoint, &new.0].into_iter().try_for_each(|it| files::sync_directory(it))?;
        fs::rename(&new.0, self.home())?;
        files::sync_directory(self.root())
    }

    pub fn remove(&self) -> io::Result<()> {
        fs::File::create(self.home().with_extension(GONE))?;
        files::sync_directory(self.root())?;
        let old = self.of(None).scratch();
        fs::create_dir_all(&old.0)?;
        fs::rename(self.home(), old.0.join("removed"))?;
        files::sync_directory(self.root())
    }
}

/// In a data directory or a backup.
pub(super) fn partitions_in(directory: &Path) -> io::Result<Vec<u32>> {
    let numbers = files::numbered(directory, |name| name.strip_prefix(PARTITION))?;
    Ok(numbers.into_iter().map(|first| first as u32).collect())
}
