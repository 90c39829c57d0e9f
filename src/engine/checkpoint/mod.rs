//! The state as rows and blocks, both ways.
//!
//! A checkpoint is made in two steps. The apply thread takes a [`Cut`] between two records, which
//! costs a reference to each changed piece. Another thread then has the [`Store`] write it.

mod cut;
mod load;
mod load_stream;
mod rows;
mod save;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

pub use cut::Cut;

use crate::api::internal::CheckpointRow;
use crate::storage::blocks::{Blocks, Commons};
use crate::storage::log::Position;
use crate::storage::snapshot::Pinned;
use crate::storage::{DataDir, Rows};

/// The newest checkpoint. After an error in saving, it must not be used again.
pub struct Store {
    rows: Rows,
    blocks: Blocks,
    data_dir: DataDir,
    directory: PathBuf,
    summary: Arc<CheckpointRow>,
    /// Stores that this one replaced. Their files stay while a read still has one of their blocks.
    replaced: Vec<Weak<Commons>>,
}

impl Store {
    /// `cache_bytes` bounds the stream blocks that are kept in memory after a read.
    pub fn open(data_dir: &DataDir, cache_bytes: u64) -> io::Result<Self> {
        let directory = data_dir.checkpoint()?;
        let rows = Rows::open(&directory.join("rows"))?;
        let blocks = Blocks::open(&directory.join("blocks"), cache_bytes)?;
        Ok(Self {
            summary: rows.checkpoint()?.into(),
            replaced: Vec::new(),
            rows,
            blocks,
            data_dir: data_dir.clone(),
            directory,
        })
    }

    /// The last record that the checkpoint holds.
    pub fn position(&self) -> Position {
        self.summary.position()
    }

    pub fn summary(&self) -> Arc<CheckpointRow> {
        self.summary.clone()
    }

    /// Turns into the store of another node's checkpoint, which is yet to be loaded.
    pub fn adopt(&mut self, checkpoint: Pinned, cache_bytes: u64) -> io::Result<()> {
        self.data_dir.adopt(checkpoint)?;
        let old = std::mem::replace(self, Self::open(&self.data_dir, cache_bytes)?);
        self.replaced.push(Arc::downgrade(&old.commons()));
        self.replaced.extend(old.replaced);
        Ok(())
    }

    pub fn pin(&self) -> io::Result<Pinned> {
        let rows = self.rows.paths()?.map(|path| format!("rows/{path}"));
        let blocks = self.blocks.paths().map(|path| format!("blocks/{path}"));
        Pinned::new(&self.data_dir, &self.directory, self.summary(), blocks.chain(rows))
    }

    /// What [`Engine::cut`](super::Engine::cut) needs of the store.
    pub fn commons(&self) -> Arc<Commons> {
        self.blocks.commons()
    }

    /// Whether another checkpoint would give disk space back, even with no write before it.
    pub fn has_waste(&self) -> bool {
        self.blocks.has_waste() || !self.replaced.is_empty()
    }
}
