//! The newest checkpoint of a data directory: its rows and its blocks.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use prost::Message;

use super::blocks::{BlockCache, Blocks, FreedBlock};
use super::checkpoint::{BlocksByNumber, CheckpointFiles, CheckpointWriter, RowScan};
use super::snapshot::Snapshot;
use super::{DataDir, RowBatch, RowKey, Rows, Table};
use crate::format::{BlockRow, CheckpointRow};
use crate::structures::stream::Block;

pub struct Store {
    rows: Rows,
    blocks: Blocks,
    data_dir: DataDir,
    directory: PathBuf,
    cache_bytes: u64,
    summary: Arc<CheckpointRow>,
    /// The blocks that were freed before the last cut.
    freed: Vec<FreedBlock>,
    /// Stores that this one replaced. Their files stay while a read still has one of their blocks.
    replaced: Vec<Weak<BlockCache>>,
}

impl Store {
    /// `cache_bytes` bounds the stream blocks that are kept in memory after a read.
    pub fn open(data_dir: &DataDir, cache_bytes: u64) -> io::Result<Self> {
        let directory = data_dir.checkpoint()?;
        let rows = Rows::open(&directory.join("rows"))?;
        let blocks = Blocks::open(&directory.join("blocks"), cache_bytes)?;
        Ok(Self {
            summary: rows.checkpoint()?.into(),
            rows,
            blocks,
            data_dir: data_dir.clone(),
            directory,
            cache_bytes,
            freed: Vec::new(),
            replaced: Vec::new(),
        })
    }

    /// Turns into the store of another node's checkpoint, which is yet to be loaded.
    pub fn adopt(&mut self, snapshot: Snapshot) -> io::Result<()> {
        self.data_dir.adopt(&snapshot.directory)?;
        let adopted = Self::open(&self.data_dir, self.cache_bytes)?;
        let old = std::mem::replace(self, adopted);
        self.replaced.push(Arc::downgrade(&old.blocks.cache()));
        self.replaced.extend(old.replaced);
        Ok(())
    }

    pub fn snapshot(&self) -> io::Result<Snapshot> {
        let rows = self.rows.paths()?.map(|path| format!("rows/{path}"));
        let blocks = self.blocks.paths().map(|path| format!("blocks/{path}"));
        Snapshot::new(&self.data_dir, &self.directory, self.summary(), blocks.chain(rows))
    }

    /// Whether another checkpoint would give disk space back, even with no write before it.
    pub fn has_waste(&self) -> bool {
        self.blocks.has_waste() || !self.replaced.is_empty()
    }

    /// Deletes the files that the checkpoint does not need. Call it only once the log has agreed
    /// with the checkpoint, so that a damaged directory stays as it was found.
    pub fn delete_unused_files(&mut self) -> io::Result<()> {
        self.blocks.delete_empty_files();
        self.replaced.retain(|it| it.strong_count() > 0);
        if self.replaced.is_empty() { self.data_dir.remove_old_checkpoints() } else { Ok(()) }
    }
}

impl CheckpointFiles for Store {
    fn summary(&self) -> Arc<CheckpointRow> {
        self.summary.clone()
    }

    fn load_blocks(&mut self) -> io::Result<BlocksByNumber> {
        let mut blocks = BlocksByNumber::new();
        for row in self.rows.scan(Table::Blocks) {
            let (key, bytes) = row?;
            let RowKey::Block(number) = key else { return Err(self.unsound(key)) };
            let row = BlockRow::decode(&*bytes).map_err(|_| self.unsound(key))?;
            blocks.insert(number, self.blocks.restore(number, row)?);
        }
        Ok(blocks)
    }

    fn scan(&self, table: Table) -> RowScan<'_> {
        Box::new(self.rows.scan(table))
    }

    fn unsound(&self, key: RowKey) -> io::Error {
        self.rows.damaged(format!("the row of {key:?} cannot be right"))
    }

    fn note_cut(&mut self) {
        self.freed.append(&mut self.blocks.cache().take_freed());
    }

    fn save(
        &mut self,
        summary: CheckpointRow,
        write: &mut dyn FnMut(&mut dyn CheckpointWriter) -> io::Result<()>,
    ) -> io::Result<()> {
        self.rows.write(|batch| {
            write(&mut Writer { batch, blocks: &mut self.blocks, freed: &mut self.freed })?;
            batch.put(RowKey::Checkpoint, summary.encode_to_vec())
        })?;
        self.summary = summary.into();
        self.delete_unused_files()?;
        self.rows.compact()
    }
}

struct Writer<'a, 'rows> {
    batch: &'a mut RowBatch<'rows>,
    blocks: &'a mut Blocks,
    freed: &'a mut Vec<FreedBlock>,
}

impl CheckpointWriter for Writer<'_, '_> {
    fn set(&mut self, key: RowKey, value: Option<Vec<u8>>) -> io::Result<()> {
        self.batch.set(key, value)
    }

    fn delete_tree(&mut self, key: RowKey) -> io::Result<()> {
        self.batch.delete_tree(key)
    }

    fn save_block(&mut self, block: &Block) -> io::Result<u64> {
        self.blocks.save(block)
    }

    fn finish_blocks(&mut self) -> io::Result<()> {
        for (block, row) in self.blocks.finish(std::mem::take(self.freed))? {
            self.batch.set(RowKey::Block(block), row.map(|row| row.encode_to_vec()))?;
        }
        Ok(())
    }
}
