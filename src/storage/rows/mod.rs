//! The checkpoint's rows, in an LSM tree.
//!
//! A checkpoint arrives sorted and is durable in our own log, so it is ingested as new tables, in
//! one atomic step. There is no second journal and no memtable. No call ever reads a row.
//!
//! There are two ways to save. An *append* adds tables with the changes. A *rewrite* merges the
//! changes with the old rows into a new tree, and so drops all waste. However much has changed, it
//! needs no more space than the live rows take, which is what admission sets aside.

mod batch;
mod failure;
mod inventory;
mod swap;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lsm_tree::compaction::Leveled;
use lsm_tree::config::{BlockSizePolicy, FilterPolicy};
use lsm_tree::{AbstractTree, AnyTree, Cache, Config, Guard, SequenceNumberCounter};
use lsm_tree::{SeqNo, Slice};
use prost::Message;

pub use self::batch::RowBatch;
use self::failure::failure;
use self::inventory::Inventory;
use super::files::{self, damaged};
use super::log::Position;
use super::row_key::{RowKey, Table};
use super::shortage::{is_shortage, with_descriptor};
use crate::format::{CheckpointRow, ClusterState, Slots, Version};

const BLOCK_BYTES: u32 = 32 << 10;
const CACHE_BYTES: u64 = 1 << 20;
pub struct Rows {
    path: PathBuf,
    tree: AnyTree,
    usage: Arc<RowUsage>,
    /// What deletions have hidden since the last rewrite. Tombstones are too small to set off a merge.
    deleted_bytes: u64,
    /// About the most that a rewrite could give back.
    churn_bytes: u64,
}

/// The space that rows take, for other threads to see.
#[derive(Debug, Default)]
pub struct RowUsage {
    pub disk_bytes: AtomicU64,
    /// How far the rewrite in progress has come.
    pub rewritten_bytes: AtomicU64,
    /// What the blocks that the rows list take.
    pub block_bytes: AtomicU64,
}

impl Rows {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        Self::at(path.into())
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let path = swap::locate(path);
        Inventory::read(&path)?.check_tables(&path)?;
        Self::at(path)
    }

    /// Opens a tree that will be written to, and reports its size in `usage`.
    pub(super) fn open_to_write(path: &Path, usage: Arc<RowUsage>) -> io::Result<Self> {
        swap::settle(path)?;
        let rows = Self { usage, ..Self::open(path)? };
        rows.publish();
        Ok(rows)
    }

    /// Opens a tree whose tables may be damaged. Reading a damaged part of one is an error.
    pub(super) fn open_damaged(path: &Path) -> io::Result<Self> {
        let path = swap::locate(path);
        let inventory = Inventory::read(&path)?;
        Self::at(path.clone()).or_else(|error| inventory.check_tables(&path).and(Err(error)))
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

    /// The tree's own, and that of a rewrite.
    pub fn table_directories(&self) -> [PathBuf; 2] {
        [self.path.join("tables"), swap::draft(&self.path).join("tables")]
    }

    pub fn damaged(&self, fault: impl Display) -> io::Error {
        damaged(&self.path, fault)
    }

    fn at(path: PathBuf) -> io::Result<Self> {
        let tree = open_tree(&path)?;
        let churn_bytes = tree.disk_space();
        Ok(Self { path, tree, usage: Arc::default(), deleted_bytes: 0, churn_bytes })
    }
}

/// Changes must be given in the order of their keys, and become durable all at once or not at all.
/// A save gives up once less than `floor_bytes` is free. After that or any other shortage, the same
/// changes can be given again.
impl Rows {
    pub fn append(
        &mut self,
        floor_bytes: u64,
        fill: impl FnOnce(&mut RowBatch) -> io::Result<()>,
    ) -> io::Result<()> {
        let appended =
            RowBatch::append(&self.path, &self.tree, floor_bytes).and_then(|mut batch| {
                fill(&mut batch)?;
                batch.finish()
            });
        let tally = self.conclude(appended)?;
        self.deleted_bytes += tally.deleted_bytes;
        self.churn_bytes += tally.written_bytes + tally.deleted_bytes + tally.unread_deleted_bytes;
        Ok(())
    }

    pub fn rewrite(
        &mut self,
        floor_bytes: u64,
        fill: impl FnOnce(&mut RowBatch) -> io::Result<()>,
    ) -> io::Result<()> {
        let draft = swap::draft(&self.path);
        let written = open_tree(&draft).and_then(|new| {
            let progress = &self.usage.rewritten_bytes;
            let mut batch = RowBatch::append(&draft, &new, floor_bytes)?
                .copying(&self.path, &self.tree, progress);
            fill(&mut batch)?;
            batch.finish()?;
            // This only moves the tables to the last level, where later merges seldom reach.
            merge_step(&draft, &new)
        });
        if written.is_ok() {
            swap::commit(&self.path)?;
            self.tree = with_descriptor(|| open_tree(&self.path))?;
            self.deleted_bytes = 0;
            self.churn_bytes = 0;
        } else {
            swap::settle(&self.path)?;
        }
        self.publish();
        written
    }

    /// One step of merging tables, which drops some of what was overwritten or deleted.
    pub fn merge(&mut self) -> io::Result<()> {
        let merged = merge_step(&self.path, &self.tree);
        self.conclude(merged)
    }

    pub fn disk_bytes(&self) -> u64 {
        self.tree.disk_space()
    }

    pub fn deleted_bytes(&self) -> u64 {
        self.deleted_bytes
    }

    pub fn churn_bytes(&self) -> u64 {
        self.churn_bytes
    }

    /// The appends that no merge has taken yet.
    pub fn unmerged_runs(&self) -> usize {
        self.tree.l0_run_count()
    }

    /// A step that failed leaves tables behind, and may even have taken effect. Opening the tree
    /// again finds out which, and deletes the rest.
    fn conclude<T>(&mut self, step: io::Result<T>) -> io::Result<T> {
        if step.as_ref().is_err_and(is_shortage) {
            files::sync_directory(&self.path)?;
            self.tree = with_descriptor(|| open_tree(&self.path))?;
        }
        self.publish();
        step
    }

    fn publish(&self) {
        self.usage.disk_bytes.store(self.disk_bytes(), Ordering::Relaxed);
        self.usage.rewritten_bytes.store(0, Ordering::Relaxed);
    }
}

/// Creates the tree if there is none.
fn open_tree(path: &Path) -> io::Result<AnyTree> {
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
    Ok(tree)
}

fn merge_step(path: &Path, tree: &AnyTree) -> io::Result<()> {
    let merged = tree.compact(Arc::new(Leveled::default()), SeqNo::MAX);
    // The library deletes replaced tables only when told that nobody reads the old versions.
    let release = |()| tree.get_version_history_lock().maintenance(path, SeqNo::MAX);
    merged.and_then(release).map_err(|error| failure(path, error))
}

impl CheckpointRow {
    pub fn position(&self) -> Position {
        Position { index: self.index, term: self.term }
    }

    /// `None` until the cluster is split.
    pub fn slots(&self) -> Option<Slots> {
        self.cluster.as_ref()?.slots
    }

    /// For the partition that starts from this checkpoint with some of its slots. Its log is its own, so
    /// its nodes number their records anew.
    pub fn for_child(&self, slots: Slots) -> Self {
        let parents = self.cluster.clone().unwrap_or_default();
        let cluster = ClusterState { slots: Some(slots), last_origins: <_>::default(), ..parents };
        Self { cluster: Some(cluster), has_parents_rows: true, ..self.clone() }
    }

    pub fn version(&self) -> Version {
        self.cluster.as_ref().map_or(Version::FIRST, ClusterState::version)
    }
}
