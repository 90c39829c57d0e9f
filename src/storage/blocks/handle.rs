//! Reading a block from its file, through a cache that all blocks share.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use fs_err as fs;
use fs_err::os::unix::fs::FileExt;
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::format;
use crate::format::BlockRow;
use crate::storage::files::{self, damaged};
use crate::storage::shortage::is_shortage;
use crate::structures::stream::{Directory, Stored};

/// What the cache spends on an item besides its contents.
const ITEM_BYTES: u64 = 160;

/// The blocks that were read lately, and a list of those that have been freed.
#[derive(Debug)]
pub struct BlockCache {
    directories: Cache<u64, Arc<Directory>, BySize>,
    payloads: Cache<u64, Bytes, BySize>,
    freed: Mutex<Vec<FreedBlock>>,
    pub damage: DamageFlag,
}

/// Raised once a part of a store has proved unreadable. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct DamageFlag(Arc<AtomicBool>);

impl DamageFlag {
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Raises it, unless the error is one that passes.
    pub fn note(&self, error: &io::Error) {
        if !is_shortage(error) && !self.0.swap(true, Ordering::Relaxed) {
            tracing::error!(%error, "the checkpoint is damaged");
        }
    }

    pub fn clear(&self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// A block that nothing refers to any more.
#[derive(Clone, Copy, Debug)]
pub struct FreedBlock {
    pub(super) block: u64,
    pub(super) file: u64,
}

impl BlockCache {
    pub(super) fn new(cache_bytes: u64) -> Self {
        let for_directories = cache_bytes / 4;
        let for_payloads = cache_bytes - cache_bytes / 4;
        let items = |bytes: u64, typical: u64| (bytes / typical) as usize + 1;
        Self {
            directories: Cache::with_weighter(
                items(for_directories, 8 << 10),
                for_directories,
                BySize,
            ),
            payloads: Cache::with_weighter(items(for_payloads, 64 << 10), for_payloads, BySize),
            freed: Mutex::default(),
            damage: DamageFlag::default(),
        }
    }

    /// Taken at a checkpoint's cut, these are blocks that the checkpoint cannot refer to.
    pub fn take_freed(&self) -> Vec<FreedBlock> {
        std::mem::take(&mut self.freed.lock())
    }

    pub(super) fn has_freed(&self) -> bool {
        !self.freed.lock().is_empty()
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<u64, Arc<Directory>> for BySize {
    fn weight(&self, _: &u64, directory: &Arc<Directory>) -> u64 {
        ITEM_BYTES + directory.heap_bytes() as u64
    }
}

impl Weighter<u64, Bytes> for BySize {
    fn weight(&self, _: &u64, payload: &Bytes) -> u64 {
        ITEM_BYTES + payload.len() as u64
    }
}

/// A file of blocks. It is opened for each read, so descriptors do not grow with the backlog.
#[derive(Debug)]
pub(super) struct BlockFile {
    pub path: PathBuf,
    /// No checkpoint refers to it, so it goes when the last read in progress ends.
    pub is_obsolete: AtomicBool,
}

impl BlockFile {
    pub fn read(&self, offset: u64, len: u32) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        files::open(&self.path)?.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    /// Checks a whole block that was read from this file.
    pub fn check(&self, number: u64, row: BlockRow, bytes: &[u8]) -> io::Result<()> {
        let (directory, payload) = bytes.split_at(row.directory_bytes as usize);
        let decoded = format::decode_directory(directory, number)
            .and(format::decode_payload(payload, number));
        decoded.map(drop).ok_or_else(|| self.damaged_at(row.offset))
    }

    fn damaged_at(&self, offset: u64) -> io::Error {
        damaged(&self.path, format!("the checksum of the block at byte {offset} does not match"))
    }
}

impl Drop for BlockFile {
    fn drop(&mut self) {
        if self.is_obsolete.load(Ordering::Relaxed)
            && let Err(error) = fs::remove_file(&self.path)
        {
            tracing::warn!(%error, "an unused file stays until the next start");
        }
    }
}

#[derive(Debug)]
pub(super) struct Handle {
    pub number: u64,
    /// Changes when the block is moved out of a mostly empty file.
    pub location: Mutex<(Arc<BlockFile>, BlockRow)>,
    pub cache: Arc<BlockCache>,
}

impl Handle {
    fn read<T>(
        &self,
        section: impl FnOnce(BlockRow) -> (u64, u32),
        decode: fn(&[u8], u64) -> Option<T>,
    ) -> io::Result<T> {
        let (file, row) = self.location.lock().clone();
        let (offset, len) = section(row);
        let decoded = file.read(offset, len).and_then(|bytes| {
            decode(&bytes, self.number).ok_or_else(|| file.damaged_at(row.offset))
        });
        decoded.inspect_err(|error| self.cache.damage.note(error))
    }
}

impl Stored for Handle {
    fn number(&self) -> u64 {
        self.number
    }

    fn directory(&self) -> io::Result<Arc<Directory>> {
        self.cache.directories.get_or_insert_with(&self.number, || {
            let section = |row: BlockRow| (row.offset, row.directory_bytes);
            self.read(section, format::decode_directory).map(Arc::new)
        })
    }

    fn payload(&self) -> io::Result<Bytes> {
        self.cache.payloads.get_or_insert_with(&self.number, || {
            let section =
                |row: BlockRow| (row.offset + u64::from(row.directory_bytes), row.payload_bytes);
            self.read(section, format::decode_payload)
        })
    }

    fn is_directory_cached(&self) -> bool {
        self.cache.directories.contains_key(&self.number)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.cache.directories.remove(&self.number);
        self.cache.payloads.remove(&self.number);
        let block = self.number;
        let file = self.location.get_mut().1.file;
        self.cache.freed.lock().push(FreedBlock { block, file });
    }
}
