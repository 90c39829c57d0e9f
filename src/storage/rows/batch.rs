//! One checkpoint's changes, in the order of their keys, on their way into new tables.
//!
//! **Layout.** A cursor moves forward over the old rows, beside the changes. An append uses it to
//! find what a deletion hides. A rewrite copies from it whatever no change replaces.
//!
//! **Costs.** The cursor steps over short gaps and seeks over long ones. So a million neighbouring
//! deletions are one scan, and a rewrite never reads the bulk of what was deleted.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use lsm_tree::{AbstractTree, AnyIngestion, AnyTree, Guard, SeqNo, Slice};

use super::failure::failure;
use crate::storage::files::free_bytes;
use crate::storage::row_key::RowKey;

/// A seek costs about as much as stepping over this many bytes, with `STEP_BYTES` for each row.
const SEEK_BYTES: usize = 64 << 10;
const STEP_BYTES: usize = 256;

/// The free space is read again after this much.
const MEASURE_BYTES: u64 = 64 << 10;

/// A guess at the size of a row that is deleted without being read.
const HIDDEN_BYTES: u64 = 4 << 10;

type Row = (Slice, Slice);

pub struct RowBatch<'a> {
    path: &'a Path,
    old: Cursor<'a>,
    ingestion: AnyIngestion<'a>,
    /// Only a rewrite has this, and keeps its `written_bytes` there.
    rewritten_bytes: Option<&'a AtomicU64>,
    /// The batch fails as on a full disk, once less than this is free.
    floor_bytes: u64,
    unmeasured_bytes: u64,
    tally: Tally,
}

/// Before compression.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub written_bytes: u64,
    pub deleted_bytes: u64,
    pub unread_deleted_bytes: u64,
}

impl<'a> RowBatch<'a> {
    pub(super) fn append(path: &'a Path, tree: &'a AnyTree, floor_bytes: u64) -> io::Result<Self> {
        Ok(Self {
            path,
            old: Cursor { path, tree, rows: None, next: None },
            ingestion: tree.ingestion().map_err(|error| failure(path, error))?,
            rewritten_bytes: None,
            floor_bytes,
            unmeasured_bytes: 0,
            tally: Tally::default(),
        })
    }

    /// Turns a batch for an empty tree into a rewrite of `tree`.
    pub(super) fn copying(
        self,
        path: &'a Path,
        tree: &'a AnyTree,
        progress: &'a AtomicU64,
    ) -> Self {
        let old = Cursor { path, tree, rows: None, next: None };
        Self { old, rewritten_bytes: Some(progress), ..self }
    }

    pub fn put(&mut self, key: RowKey, value: Vec<u8>) -> io::Result<()> {
        self.set(key, Some(value))
    }

    /// `None` deletes the row, without reading it.
    pub fn set(&mut self, key: RowKey, value: Option<Vec<u8>>) -> io::Result<()> {
        let key = key.encode();
        if self.is_rewrite() {
            self.copy_before(&key)?;
            self.old.next.take_if(|(old, _)| **old == *key);
        }
        match value {
            Some(value) => self.write(key[..].into(), value.into()),
            None if self.is_rewrite() => Ok(()),
            None => {
                self.tally.unread_deleted_bytes += HIDDEN_BYTES;
                self.write_tombstone(key[..].into())
            }
        }
    }

    /// Deletes the rows from `first` to `last`, and all that belong to them.
    pub fn delete_trees(&mut self, first: RowKey, last: RowKey) -> io::Result<()> {
        let start = first.encode();
        let mut end = last.encode();
        end.push(u8::MAX);
        if self.is_rewrite() {
            self.copy_before(&start)?;
            return self.old.skip_to(&end);
        }
        self.old.skip_to(&start)?;
        while let Some((key, value)) = self.old.next_before(&end)? {
            self.tally.deleted_bytes += (key.len() + value.len()) as u64;
            self.write_tombstone(key)?;
        }
        Ok(())
    }

    /// Notes bytes that the checkpoint put on the disk, and fails if that is now too full.
    pub(in crate::storage) fn count(&mut self, bytes: u64) -> io::Result<()> {
        self.unmeasured_bytes += bytes;
        if self.unmeasured_bytes < MEASURE_BYTES {
            return Ok(());
        }
        self.unmeasured_bytes = 0;
        self.rewritten_bytes.inspect(|it| it.store(self.tally.written_bytes, Ordering::Relaxed));
        if free_bytes(self.path)? < self.floor_bytes {
            let message = format!("{}: No space left for a checkpoint", self.path.display());
            return Err(io::Error::new(io::ErrorKind::StorageFull, message));
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> io::Result<Tally> {
        if self.is_rewrite() {
            self.copy_before(&[u8::MAX])?;
        }
        self.ingestion.finish().map_err(|error| failure(self.path, error))?;
        Ok(self.tally)
    }

    fn is_rewrite(&self) -> bool {
        self.rewritten_bytes.is_some()
    }

    fn copy_before(&mut self, end: &[u8]) -> io::Result<()> {
        while let Some((key, value)) = self.old.next_before(end)? {
            self.write(key, value)?;
        }
        Ok(())
    }

    fn write(&mut self, key: Slice, value: Slice) -> io::Result<()> {
        let bytes = (key.len() + value.len()) as u64;
        self.ingestion.write(key, value).map_err(|error| failure(self.path, error))?;
        self.tally.written_bytes += bytes;
        self.count(bytes)
    }

    fn write_tombstone(&mut self, key: Slice) -> io::Result<()> {
        let bytes = key.len() as u64;
        self.ingestion.write_tombstone(key).map_err(|error| failure(self.path, error))?;
        self.count(bytes)
    }
}

struct Cursor<'a> {
    path: &'a Path,
    tree: &'a AnyTree,
    /// `None` until the first use, which most appends never make.
    rows: Option<Box<dyn Iterator<Item = lsm_tree::Result<Row>> + 'a>>,
    /// A row that was read and not yet passed.
    next: Option<Row>,
}

impl Cursor<'_> {
    fn next_before(&mut self, end: &[u8]) -> io::Result<Option<Row>> {
        if self.rows.is_none() {
            self.seek(&[]);
        }
        if self.next.is_none() {
            let next = self.rows.as_mut().and_then(Iterator::next);
            self.next = next.transpose().map_err(|error| failure(self.path, error))?;
        }
        Ok(self.next.take_if(|(key, _)| **key < *end))
    }

    fn skip_to(&mut self, key: &[u8]) -> io::Result<()> {
        let mut skipped_bytes = 0;
        while self.rows.is_some() && skipped_bytes < SEEK_BYTES {
            let Some((_, value)) = self.next_before(key)? else { return Ok(()) };
            skipped_bytes += STEP_BYTES + value.len();
        }
        self.seek(key);
        Ok(())
    }

    fn seek(&mut self, key: &[u8]) {
        let rows = self.tree.range(key.to_vec().., SeqNo::MAX, None);
        self.rows = Some(Box::new(rows.map(Guard::into_inner).fuse()));
        self.next = None;
    }
}
