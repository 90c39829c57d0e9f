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
use std::sync::Arc;

pub use cut::Cut;

use crate::storage::blocks::{Blocks, Commons};
use crate::storage::{DataDir, Rows};

/// The newest checkpoint. After an error in saving, it must not be used again.
pub struct Store {
    rows: Rows,
    blocks: Blocks,
}

impl Store {
    /// `cache_bytes` bounds the stream blocks that are kept in memory after a read.
    pub fn open(directory: &DataDir, cache_bytes: u64) -> io::Result<Self> {
        Ok(Self {
            rows: Rows::open(&directory.rows())?,
            blocks: Blocks::open(&directory.blocks(), cache_bytes)?,
        })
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
