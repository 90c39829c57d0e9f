//! The checkpoint's rows, in an LSM tree.
//!
//! A checkpoint arrives sorted and is durable in our own log, so it is ingested as new tables, in
//! one atomic step. There is no second journal and no memtable. Rows are read only at start-up.

mod inventory;

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lsm_tree::compaction::Leveled;
use lsm_tree::config::{BlockSizePolicy, FilterPolicy};
use lsm_tree::{AbstractTree, AnyIngestion, AnyTree, Cache, Config, Guard, SequenceNumberCounter};
use lsm_tree::{SeqNo, Slice};
use prost::Message;

use self::inventory::Inventory;
use super::files::damaged;
use super::log::Position;
use super::row_key::{RowKey, Table};
use crate::format::{CheckpointRow, ClusterState, Version};

const BLOCK_BYTES: u32 = 32 << 10;
const CACHE_BYTES: u64 = 1 << 20;
const TABLE_BYTES: u64 = 64 << 20;

pub struct Rows {
    path: PathBuf,
    tree: AnyTree,
    sequence: SequenceNumberCounter,
    /// Tombstones are too small to set off a compaction, so what they hide is counted here.
    deleted_bytes: u64,
}

impl Rows {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        Self::open_or_create(path)
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        Inventory::read(path)?.check_tables(path)?;
        Self::open_or_create(path)
    }

    /// Opens a tree whose tables may be damaged. Reading a damaged part of one is an error.
    pub(super) fn open_damaged(path: &Path) -> io::Result<Self> {
        let inventory = Inventory::read(path)?;
        Self::open_or_create(path).or_else(|error| inventory.check_tables(path).and(Err(error)))
    }

    /// The files that make up the tree now, relative to it.
    pub fn paths(&self) -> io::Result<impl Iterator<Item = String>> {
        Ok(Inventory::read(&self.path)?.into_paths())
    }

    /// A new directory has no such row. If it was lost, the log's start gives that away.
    pub fn checkpoint(&self) -> io::Result<CheckpointRow> {
        let bytes = self.get(RowKey::Checkpoint)?;
        CheckpointRow::decode(bytes.as_deref().unwrap_or_default())
            .map_err(|error| self.damaged(error))
    }

    pub fn get(&self, key: RowKey) -> io::Result<Option<Slice>> {
        let value = self.tree.get(key.encode(), SeqNo::MAX);
        value.map_err(|error| failure(&self.path, error))
    }

    /// A table's rows, in order.
    pub fn scan(&self, table: Table) -> impl Iterator<Item = io::Result<(RowKey, Slice)>> {
        self.scan_from(table, 0)
    }

    /// Those whose first step has this number or a higher one.
    pub(super) fn scan_from(
        &self,
        table: Table,
        number: u64,
    ) -> impl Iterator<Item = io::Result<(RowKey, Slice)>> {
        let start: Vec<u8> = [table as u8].into_iter().chain(number.to_be_bytes()).collect();
        self.tree.range(start..vec![table as u8 + 1], SeqNo::MAX, None).map(|row| {
            let (key, value) = row.into_inner().map_err(|it| failure(&self.path, it))?;
            let key = RowKey::decode(&key).ok_or_else(|| self.damaged("a row's key is unknown"))?;
            Ok((key, value))
        })
    }

    /// Makes all of the changes durable, or none. They must be given in the order of their keys.
    pub fn write(&mut self, fill: impl FnOnce(&mut RowBatch) -> io::Result<()>) -> io::Result<()> {
        let fail = |error| failure(&self.path, error);
        let mut batch = RowBatch {
            rows: self,
            ingestion: self.tree.ingestion().map_err(fail)?,
            deleted_bytes: 0,
        };
        fill(&mut batch)?;
        batch.ingestion.finish().map_err(fail)?;
        self.deleted_bytes += batch.deleted_bytes;
        Ok(())
    }

    /// One step of merging tables, which drops what was overwritten or deleted.
    pub fn compact(&mut self) -> io::Result<()> {
        let horizon = self.sequence.get();
        let compacted = if self.deleted_bytes > self.tree.disk_space() / 2 {
            self.deleted_bytes = 0;
            self.tree.major_compact(TABLE_BYTES, horizon)
        } else {
            self.tree.compact(Arc::new(Leveled::default()), horizon)
        };
        // The library deletes replaced tables only when told that nobody reads the old versions.
        let release = |()| {
            let mut versions = self.tree.get_version_history_lock();
            versions.maintenance(&self.path, self.sequence.get())
        };
        compacted.and_then(release).map_err(|error| failure(&self.path, error))
    }

    pub fn damaged(&self, fault: impl Display) -> io::Error {
        damaged(&self.path, fault)
    }

    fn open_or_create(path: &Path) -> io::Result<Self> {
        let sequence = SequenceNumberCounter::default();
        let visible = SequenceNumberCounter::default();
        let tree = Config::new(path, sequence.clone(), visible.clone())
            .use_cache(Arc::new(Cache::with_capacity_bytes(CACHE_BYTES)))
            .data_block_size_policy(BlockSizePolicy::all(BLOCK_BYTES))
            .filter_policy(FilterPolicy::disabled())
            .open()
            .map_err(|error| failure(path, error))?;
        let next = tree.get_highest_seqno().map_or(1, |highest| highest + 1);
        sequence.set(next);
        visible.set(next);
        Ok(Self { path: path.to_owned(), tree, sequence, deleted_bytes: 0 })
    }
}

pub struct RowBatch<'a> {
    rows: &'a Rows,
    ingestion: AnyIngestion<'a>,
    deleted_bytes: u64,
}

impl RowBatch<'_> {
    pub fn put(&mut self, key: RowKey, value: Vec<u8>) -> io::Result<()> {
        let written = self.ingestion.write(&key.encode()[..], value);
        written.map_err(|error| failure(&self.rows.path, error))
    }

    /// `None` deletes the row, without reading it.
    pub fn set(&mut self, key: RowKey, value: Option<Vec<u8>>) -> io::Result<()> {
        if let Some(value) = value {
            return self.put(key, value);
        }
        let written = self.ingestion.write_tombstone(&key.encode()[..]);
        written.map_err(|error| failure(&self.rows.path, error))
    }

    /// Deletes a row and all that belong to it.
    pub fn delete_tree(&mut self, key: RowKey) -> io::Result<()> {
        let fail = |error| failure(&self.rows.path, error);
        for row in self.rows.tree.prefix(key.encode(), SeqNo::MAX, None) {
            let (key, value) = row.into_inner().map_err(fail)?;
            self.deleted_bytes += (key.len() + value.len()) as u64;
            self.ingestion.write_tombstone(key).map_err(fail)?;
        }
        Ok(())
    }
}

fn failure(path: &Path, error: lsm_tree::Error) -> io::Error {
    match error {
        lsm_tree::Error::Io(error) => {
            io::Error::new(error.kind(), format!("{}: {error}", path.display()))
        }
        other => damaged(path, other),
    }
}

impl CheckpointRow {
    pub fn position(&self) -> Position {
        Position { index: self.index, term: self.term }
    }

    pub fn version(&self) -> Version {
        self.cluster.as_ref().map_or(Version::FIRST, ClusterState::version)
    }
}
