//! Reading a whole checkpoint against its checksums.

use std::io;
use std::path::Path;

use prost::Message;

use super::{RowKey, Rows, Table, blocks, replies};
use crate::format::{BlockRow, CheckpointRow};

/// What was found sound.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    /// The last record that the checkpoint holds.
    pub index: u64,
    pub keys: u64,
    pub blocks: u64,
    /// In the log, after the checkpoint.
    pub records: u64,
    /// Besides the metadata group, whose `index` this has.
    pub partitions: u64,
}

impl Census {
    pub(super) fn add(&mut self, partition: Self) {
        self.keys += partition.keys;
        self.blocks += partition.blocks;
        self.records += partition.records;
        self.partitions += 1;
    }
}

pub(super) fn verify_checkpoint(checkpoint: &Path) -> io::Result<(Census, CheckpointRow)> {
    let rows = Rows::open(&checkpoint.join("rows"))?;
    let summary = rows.checkpoint()?;
    let mut census = Census { index: summary.index, ..Census::default() };
    for row in
        [Table::Rounds, Table::Objects, Table::Blocks].into_iter().flat_map(|it| rows.scan(it))
    {
        match row? {
            (RowKey::Object(_), _) => census.keys += 1,
            (RowKey::Block(number), bytes) => {
                blocks::verify(&checkpoint.join("blocks"), number, BlockRow::decode(&*bytes)?)?;
                census.blocks += 1;
            }
            _ => {}
        }
    }
    summary.reply_runs.iter().try_for_each(|&run| replies::verify(checkpoint, run))?;
    Ok((census, summary))
}
