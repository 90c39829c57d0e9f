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
use std::sync::Arc;

pub use cut::Cut;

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
    position: Position,
}

impl Store {
    /// `cache_bytes` bounds the stream blocks that are kept in memory after a read.
    pub fn open(data_dir: &DataDir, cache_bytes: u64) -> io::Result<Self> {
        let directory = data_dir.checkpoint()?;
        let rows = Rows::open(&directory.join("rows"))?;
        let blocks = Blocks::open(&directory.join("blocks"), cache_bytes)?;
        Ok(Self {
            position: rows.checkpoint()?.position(),
            rows,
            blocks,
            data_dir: data_dir.clone(),
            directory,
        })
    }

    /// The last record that the checkpoint holds.
    pub fn position(&self) -> Position {
        self.position
    }

    pub fn pin(&self) -> io::Result<Pinned> {
        let rows = self.rows.paths()?.map(|path| format!("rows/{path}"));
        let blocks = self.blocks.paths().map(|path| format!("blocks/{path}"));
        Pinned::new(&self.data_dir, &self.directory, blocks.chain(rows))
    }

    /// What [`Engine::cut`](super::Engine::cut) needs of the store.
    pub fn commons(&self) -> Arc<Commons> {
        self.blocks.commons()
    }

    /// Whether another checkpoint would give disk space back, even with no write before it.
    pub fn has_waste(&self) -> bool {
        self.blocks.has_waste()
    }
}
