//! Blocks of stream entries, in append-only files.
//!
//! They are kept out of the LSM tree so that a payload is written twice in all, to the log and
//! here, and compaction never copies a backlog.
//!
//! **Layout.** Files of about 64 MiB, or less on a small disk, holding blocks end to end (see
//! `format`). A row for each block says where it is, so a block can move without its stream knowing.
//!
//! **Invariants.** A file is synced before a checkpoint refers to it, and deleted only after a
//! checkpoint that does not. Only the checkpoint thread writes. After a write that found the disk
//! full all is still in order, and the next checkpoint goes on from there.
//!
//! **Costs.** A trim costs no I/O. Its space returns when a file has no block left, or when a
//! checkpoint copies the rest out of one that is mostly empty, up to a file's worth at a time.

pub mod format;
mod handle;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use fs_err::os::unix::fs::FileExt;
use fs_err::{self as fs, File};
use parking_lot::Mutex;

use super::files::{self, damaged};
use super::shortage::lasting;
use crate::format::BlockRow;
use crate::structures::stream::Block;
pub use handle::{BlockCache, DamageFlag, FreedBlock};
use handle::{BlockFile, Handle};

const SUFFIX: &str = ".blocks";
/// Between these, a file is a small enough part of the disk that the slack has room for its copy.
const FILE_BYTES_MIN: u64 = 1 << 20;
const FILE_BYTES_MAX: u64 = 64 << 20;

/// Less unused space than this is not worth a copy.
const WASTE_BYTES_MIN: u64 = 256 << 10;

pub struct Blocks {
    directory: PathBuf,
    cache: Arc<BlockCache>,
    files: BTreeMap<u64, FileUse>,
    /// The newest file, if this process started it and it has room.
    writer: Option<(u64, File)>,
    file_bytes: u64,
    next_file: u64,
    next_block: u64,
    /// The rows that differ from the newest checkpoint's. `None` deletes one.
    changed_rows: BTreeMap<u64, Option<BlockRow>>,
    /// Space is short, so less waste is worth a copy.
    pub is_tight: bool,
}

struct FileUse {
    file: Arc<BlockFile>,
    len: u64,
    used_bytes: u64,
    blocks: HashMap<u64, (Weak<Handle>, u32)>,
    /// It lost blocks in this checkpoint, so what is left may soon go too.
    is_emptying: bool,
    /// A part of it could not be read, so it stays until its blocks are gone.
    is_unreadable: bool,
}

impl FileUse {
    fn new(path: PathBuf, len: u64) -> Self {
        let is_obsolete = false.into();
        Self {
            file: Arc::new(BlockFile { path, is_obsolete }),
            len,
            used_bytes: 0,
            blocks: HashMap::new(),
            is_emptying: false,
            is_unreadable: false,
        }
    }

    fn add(&mut self, handle: &Arc<Handle>, row: BlockRow) {
        let bytes = row.directory_bytes + row.payload_bytes;
        self.used_bytes += u64::from(bytes);
        self.blocks.insert(handle.number, (Arc::downgrade(handle), bytes));
    }

    fn remove(&mut self, block: u64) {
        let (_, bytes) = self.blocks.remove(&block).expect("a block is in its file");
        self.used_bytes -= u64::from(bytes);
    }

    fn is_wasteful(&self, is_tight: bool) -> bool {
        let tolerated_bytes = if is_tight { self.used_bytes / 8 } else { self.used_bytes };
        !self.is_unreadable && self.len - self.used_bytes > tolerated_bytes.max(WASTE_BYTES_MIN)
    }
}

impl Blocks {
    pub fn open(directory: &Path, cache_bytes: u64) -> io::Result<Self> {
        let mut blocks = Self {
            directory: directory.to_owned(),
            cache: Arc::new(BlockCache::new(cache_bytes)),
            files: BTreeMap::new(),
            writer: None,
            file_bytes: (files::disk_bytes(directory)? / 64).clamp(FILE_BYTES_MIN, FILE_BYTES_MAX),
            next_file: 1,
            next_block: 1,
            changed_rows: BTreeMap::new(),
            is_tight: false,
        };
        for number in files::numbered(directory, |name| name.strip_suffix(SUFFIX))? {
            let path = blocks.path(number);
            let len = fs::metadata(&path)?.len();
            blocks.files.insert(number, FileUse::new(path, len));
            blocks.next_file = number + 1;
        }
        Ok(blocks)
    }

    pub fn cache(&self) -> Arc<BlockCache> {
        self.cache.clone()
    }

    pub fn used_bytes(&self) -> u64 {
        self.files.values().map(|file| file.used_bytes).sum()
    }

    /// Relative to the directory.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.files.keys().copied().map(file_name)
    }

    /// Takes up a block that the last checkpoint lists, after checking that its file can hold it.
    pub fn restore(&mut self, number: u64, row: BlockRow) -> io::Result<Arc<Block>> {
        let end = row.offset + u64::from(row.directory_bytes + row.payload_bytes);
        match self.files.get(&row.file) {
            None => Err(damaged(&self.path(row.file), "the file is missing")),
            Some(usage) if usage.len < end => Err(damaged(&usage.file.path, "it was cut short")),
            Some(_) => {
                self.next_block = self.next_block.max(number + 1);
                Ok(Block::on_disk(self.register(number, row)))
            }
        }
    }

    /// Writes the block unless it is on disk already, and returns its number.
    pub fn save(&mut self, block: &Block) -> io::Result<u64> {
        if let Some(number) = block.number() {
            return Ok(number);
        }
        let number = self.next_block;
        self.next_block += 1;
        let mut bytes = format::encode_directory(&*block.directory()?, number);
        let directory_bytes = bytes.len() as u32;
        bytes.append(&mut format::encode_payload(&block.payload()?, number));
        let row = self.append(number, &bytes, directory_bytes)?;
        block.move_to_disk(self.register(number, row));
        Ok(number)
    }

    /// Forgets the blocks that died before the cut, tidies within `spare_bytes`, and syncs. Returns
    /// the rows to write.
    pub fn finish(
        &mut self,
        freed: Vec<FreedBlock>,
        spare_bytes: u64,
    ) -> io::Result<&BTreeMap<u64, Option<BlockRow>>> {
        for FreedBlock { block, file } in freed {
            let usage = self.usage(file);
            usage.remove(block);
            usage.is_emptying = true;
            self.changed_rows.insert(block, None);
        }
        self.evacuate_wasteful_files(spare_bytes)?;
        if let Some((_, file)) = &self.writer {
            file.sync_data().map_err(lasting)?;
        }
        Ok(&self.changed_rows)
    }

    /// A checkpoint now has the rows that `finish` gave.
    pub fn note_saved(&mut self) {
        self.changed_rows.clear();
    }

    /// Call only while the newest checkpoint on disk matches what is in memory here.
    pub fn delete_empty_files(&mut self) {
        for (number, usage) in self.files.extract_if(.., |_, usage| usage.blocks.is_empty()) {
            usage.file.is_obsolete.store(true, Ordering::Relaxed);
            self.writer.take_if(|(writing, _)| *writing == number);
        }
    }

    /// Whether another checkpoint that may copy `spare_bytes` would give space back.
    pub fn has_waste(&self, is_tight: bool, spare_bytes: u64) -> bool {
        let is_worth_a_copy =
            |it: &FileUse| it.is_wasteful(is_tight) && it.used_bytes <= spare_bytes;
        self.cache.has_freed() || self.files.values().any(is_worth_a_copy)
    }

    fn evacuate_wasteful_files(&mut self, spare_bytes: u64) -> io::Result<()> {
        let mut chosen = Vec::new();
        let mut chosen_bytes = 0;
        for (&number, usage) in &mut self.files {
            let is_emptying = std::mem::take(&mut usage.is_emptying);
            // A capped stream empties its oldest file by itself, so that gets more time.
            let can_wait = is_emptying && !self.is_tight && usage.used_bytes >= usage.len / 8;
            let fits =
                chosen_bytes < self.file_bytes && chosen_bytes + usage.used_bytes <= spare_bytes;
            if usage.is_wasteful(self.is_tight) && !can_wait && fits {
                chosen_bytes += usage.used_bytes;
                chosen.push(number);
            }
        }
        if self.writer.as_ref().is_some_and(|(writing, _)| chosen.contains(writing)) {
            self.close_writer()?;
        }
        chosen.into_iter().try_for_each(|file| self.evacuate(file))
    }

    fn evacuate(&mut self, file: u64) -> io::Result<()> {
        // One that died since the cut stays, as this checkpoint may still refer to it.
        let living = self.usage(file).blocks.values().filter_map(|it| it.0.upgrade());
        let mut handles: Vec<Arc<Handle>> = living.collect();
        handles.sort_unstable_by_key(|handle| handle.number);
        for handle in handles {
            let (source, old) = handle.location.lock().clone();
            let bytes = match source.read(old.offset, old.directory_bytes + old.payload_bytes) {
                Ok(bytes) => bytes,
                Err(error) => {
                    tracing::warn!(%error, "a file of blocks cannot be tidied");
                    self.cache.damage.note(&error);
                    self.usage(file).is_unreadable = true;
                    return Ok(());
                }
            };
            // A damaged block moves like any other, and its checksum still fails afterwards.
            if let Err(error) = source.check(handle.number, old, &bytes) {
                self.cache.damage.note(&error);
            }
            let row = self.append(handle.number, &bytes, old.directory_bytes)?;
            self.usage(file).remove(handle.number);
            let usage = self.usage(row.file);
            usage.add(&handle, row);
            *handle.location.lock() = (usage.file.clone(), row);
        }
        Ok(())
    }

    fn append(&mut self, block: u64, bytes: &[u8], directory_bytes: u32) -> io::Result<BlockRow> {
        if self.writer.is_none() {
            self.start_file()?;
        }
        let (file, writer) = self.writer.as_ref().expect("a file was started");
        let file = *file;
        // This overwrites what a write that found the disk full has left.
        writer.write_all_at(bytes, self.files[&file].len)?;
        let usage = self.usage(file);
        let row = BlockRow {
            file,
            offset: usage.len,
            directory_bytes,
            payload_bytes: bytes.len() as u32 - directory_bytes,
        };
        usage.len += bytes.len() as u64;
        if usage.len >= self.file_bytes {
            self.close_writer()?;
        }
        self.changed_rows.insert(block, Some(row));
        Ok(row)
    }

    fn start_file(&mut self) -> io::Result<()> {
        let number = self.next_file;
        let path = self.path(self.next_file);
        let writer = files::create(&path)?;
        files::sync_directory(&self.directory)?;
        self.next_file += 1;
        self.files.insert(number, FileUse::new(path, 0));
        self.writer = Some((number, writer));
        Ok(())
    }

    fn close_writer(&mut self) -> io::Result<()> {
        self.writer.take().map_or(Ok(()), |(_, file)| file.sync_data().map_err(lasting))
    }

    fn register(&mut self, number: u64, row: BlockRow) -> Arc<Handle> {
        let cache = self.cache();
        let usage = self.usage(row.file);
        let location = Mutex::new((usage.file.clone(), row));
        let handle = Arc::new(Handle { number, location, cache });
        usage.add(&handle, row);
        handle
    }

    fn usage(&mut self, file: u64) -> &mut FileUse {
        self.files.get_mut(&file).expect("a file outlives its blocks")
    }

    fn path(&self, number: u64) -> PathBuf {
        self.directory.join(file_name(number))
    }
}

pub(super) fn file_name(number: u64) -> String {
    format!("{number:010}{SUFFIX}")
}

/// Reads a block against its checksums.
pub(super) fn verify(directory: &Path, number: u64, row: BlockRow) -> io::Result<()> {
    let file = BlockFile { path: directory.join(file_name(row.file)), is_obsolete: false.into() };
    let bytes = file.read(row.offset, row.directory_bytes + row.payload_bytes)?;
    file.check(number, row, &bytes)
}
