//! Checking a backup or a data directory with no server, and restoring the one as the other.

use std::io;
use std::path::Path;

use fs_err as fs;
use prost::Message;

use super::data_dir::FORMAT_FILE;
use super::log::{self, Log};
use super::snapshot::{DIRECTORIES, MANIFEST, check_manifest};
use super::{DataDir, RowKey, Rows, Table, blocks, check_format, files};
use crate::api::internal::{BlockRow, CheckpointRow};

/// What was found sound.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    /// The last record that the checkpoint holds.
    pub index: u64,
    pub keys: u64,
    pub blocks: u64,
    /// In the log, after the checkpoint.
    pub records: u64,
}

/// Reads every byte that holds data against its checksum. It needs little memory.
pub fn verify(directory: &Path) -> io::Result<Census> {
    if fs::exists(directory.join(MANIFEST))? {
        check_manifest(directory)?;
        check_format(directory)?;
        return Ok(verify_checkpoint(directory)?.0);
    }
    let data_dir = DataDir::lock_existing(directory)?;
    check_format(directory)?;
    let (mut census, summary) = verify_checkpoint(&data_dir.checkpoint()?)?;
    census.records = log::verify(&data_dir.log(), summary.position())?.index - summary.index;
    Ok(census)
}

pub fn restore(backup: &Path, data_dir: &Path) -> io::Result<Census> {
    let (paths, mut census) = (check_manifest(backup)?, Census::default());
    check_format(backup)?;
    DataDir::build(data_dir, |directory, checkpoint| {
        DIRECTORIES.iter().try_for_each(|it| fs::create_dir_all(checkpoint.join(it)))?;
        for path in paths.iter().filter(|&path| path != FORMAT_FILE) {
            files::copy(&backup.join(path), &checkpoint.join(path))?;
        }
        DIRECTORIES.iter().try_for_each(|it| files::sync_directory(&checkpoint.join(it)))?;
        census = verify_checkpoint(checkpoint)?.0;
        Log::create(&directory.log(), census.index + 1)
    })?;
    Ok(census)
}

pub(super) fn verify_checkpoint(checkpoint: &Path) -> io::Result<(Census, CheckpointRow)> {
    let rows = Rows::open(&checkpoint.join("rows"))?;
    let summary = rows.checkpoint()?;
    let mut census = Census { index: summary.index, ..Census::default() };
    for row in rows.scan(Table::Objects).chain(rows.scan(Table::Blocks)) {
        match row? {
            (RowKey::Object(_), _) => census.keys += 1,
            (RowKey::Block(number), bytes) => {
                blocks::verify(&checkpoint.join("blocks"), number, BlockRow::decode(&*bytes)?)?;
                census.blocks += 1;
            }
            _ => {}
        }
    }
    Ok((census, summary))
}
