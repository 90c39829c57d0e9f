//! What a partition needs of its files. [`Store`](super::Store) has them on disk.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use lsm_tree::Slice;

use super::row_key::{RowKey, Table};
use crate::format::{CheckpointRow, KeptReply};
use crate::structures::stream::Block;

pub type BlocksByNumber = HashMap<u64, Arc<Block>>;
pub type RowScan<'a> = Box<dyn Iterator<Item = io::Result<(RowKey, Slice)>> + 'a>;

/// The newest checkpoint. A save that failed of a [shortage](super::shortage) can be made again, with
/// later changes too. After any other error, this must not be used again.
pub trait CheckpointFiles {
    fn summary(&self) -> Arc<CheckpointRow>;

    /// Called once for a checkpoint that is loaded. No block's contents are read.
    fn load_blocks(&mut self) -> io::Result<BlocksByNumber>;

    /// A table's rows, in order.
    fn scan(&self, table: Table) -> RowScan<'_>;

    /// The error for a row that cannot be right.
    fn unsound(&self, key: RowKey) -> io::Error;

    /// The replies that are on disk now. Later changes do not alter them.
    fn replies(&self) -> Arc<dyn SavedReplies>;

    /// Puts replies on disk for the next save to take in: all of them, or none. They are in order of ID.
    /// Those that expired before `steady_ms` may go.
    fn add_replies(&mut self, replies: &[&KeptReply], steady_ms: u64) -> io::Result<()>;

    /// Called at the moment of a cut. The next save may drop the blocks that were freed before it.
    fn note_cut(&mut self);

    /// Called before a save that deletes every object that the checkpoint holds.
    fn note_flush(&mut self) {}

    /// Makes a new checkpoint of the last one and what `write` changes: all of it, or none.
    fn save(
        &mut self,
        summary: CheckpointRow,
        write: &mut dyn FnMut(&mut dyn CheckpointWriter) -> io::Result<()>,
    ) -> io::Result<()>;
}

/// Rows must be given in the order of their keys.
pub trait CheckpointWriter {
    /// `None` deletes the row.
    fn set(&mut self, key: RowKey, value: Option<Vec<u8>>) -> io::Result<()>;

    /// Deletes the rows from `first` to `last`, and all that belong to them.
    fn delete_trees(&mut self, first: RowKey, last: RowKey) -> io::Result<()>;

    fn delete_tree(&mut self, key: RowKey) -> io::Result<()> {
        self.delete_trees(key, key)
    }

    /// Stores the block unless it is stored already, and returns its number.
    fn save_block(&mut self, block: &Block) -> io::Result<u64>;

    /// Called once, after the last row of an object.
    fn finish_blocks(&mut self) -> io::Result<()>;
}

pub trait SavedReplies: Send + Sync {
    /// It reads no file, and errs only towards true.
    fn may_have(&self, id: u128) -> bool;

    fn find(&self, id: u128) -> io::Result<Vec<KeptReply>>;
}
