//! Checking a backup or a data directory with no server, and restoring the one as the other.

use std::io;
use std::num::NonZeroUsize;
use std::path::Path;

use fs_err as fs;

use super::census::{Census, verify_checkpoint};
use super::data_dir::{FORMAT_FILE, MANIFEST, PARTITION, partition_name};
use super::log::{self, Log};
use super::partitions::partitions_in;
use super::snapshot::{DIRECTORIES, check_manifest};
use super::{DataDir, Rows, check_format, files};

/// One of the nodes that a backup's partitions are dealt out to.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// From 0. The first node also gets the metadata.
    pub place: usize,
    pub nodes: NonZeroUsize,
}

impl Share {
    pub const WHOLE: Self = Self { place: 0, nodes: NonZeroUsize::MIN };
}

/// Reads every byte that holds data against its checksum. It needs little memory.
pub fn verify(directory: &Path) -> io::Result<Census> {
    if fs::exists(directory.join(MANIFEST))? {
        check_manifest(directory)?;
        check_format(directory)?;
        let mut census = verify_checkpoint(directory)?.0;
        for first in partitions_in(directory)? {
            census.add(verify_checkpoint(&directory.join(partition_name(first)))?.0);
        }
        return Ok(census);
    }
    let data_dir = DataDir::lock_existing(directory)?;
    check_format(directory)?;
    let verify_one = |data_dir: &DataDir| {
        let (mut census, summary) = verify_checkpoint(&data_dir.checkpoint()?)?;
        census.records = log::verify(&data_dir.log(), summary.position())?.index - summary.index;
        io::Result::Ok(census)
    };
    let mut census = verify_one(&data_dir)?;
    for first in data_dir.partitions()? {
        census.add(verify_one(&data_dir.of(Some(first)))?);
    }
    Ok(census)
}

pub fn restore(backup: &Path, data_dir: &Path, share: Share) -> io::Result<Census> {
    let paths = check_manifest(backup)?;
    check_format(backup)?;
    let restore_one = |within: &str, checkpoint: &Path, log: &Path| {
        DIRECTORIES.iter().try_for_each(|it| fs::create_dir_all(checkpoint.join(it)))?;
        let own = paths.iter().filter_map(|path| path.strip_prefix(within));
        for path in own.filter(|&it| it != FORMAT_FILE && !it.starts_with(PARTITION)) {
            files::copy(&backup.join(within).join(path), &checkpoint.join(path))?;
        }
        DIRECTORIES.iter().try_for_each(|it| files::sync_directory(&checkpoint.join(it)))?;
        let census = verify_checkpoint(checkpoint)?.0;
        Log::create(log, census.index + 1).map(|()| census)
    };
    let mut census = Census::default();
    DataDir::build(data_dir, |directory, checkpoint| {
        if share.place == 0 {
            census = restore_one("", checkpoint, &directory.log())?;
        } else {
            Rows::create(&checkpoint.join("rows"))?;
            Log::create(&directory.log(), 1)?;
        }
        for first in partitions_in(backup)?.into_iter().skip(share.place).step_by(share.nodes.get())
        {
            directory.of(Some(first)).create(|checkpoint, log| {
                census.add(restore_one(&(partition_name(first) + "/"), checkpoint, log)?);
                Ok(())
            })?;
        }
        Ok(())
    })?;
    Ok(census)
}
