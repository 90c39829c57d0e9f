//! Checking a backup or a data directory with no server, and restoring the one as the other.

use std::io;
use std::path::Path;

use fs_err as fs;

use super::census::{Census, verify_checkpoint};
use super::data_dir::{FORMAT_FILE, MANIFEST};
use super::log::{self, Log};
use super::snapshot::{DIRECTORIES, check_manifest};
use super::{DataDir, check_format, files};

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
    let paths = check_manifest(backup)?;
    let mut census = Census::default();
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
