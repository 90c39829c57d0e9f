//! One key as rows and blocks in a single message, for another partition.

use std::io;

use prost::Message;

use super::load::Builder;
use super::save::save_object;
use crate::engine::object::Object;
use crate::format::{ObjectCopy, ObjectRow, object_copy};
use crate::storage::blocks::format::{
    decode_directory, decode_payload, encode_directory, encode_payload,
};
use crate::storage::{BlocksByNumber, CheckpointWriter, RowKey};
use crate::structures::stream::Block;

/// It reads a stream's blocks from disk.
pub fn encode(object: &Object) -> io::Result<Vec<u8>> {
    let mut whole = object.pin();
    whole.value = object.value.duplicate();
    let mut copy = ObjectCopy::default();
    save_object(&mut copy, 0, &whole.take_changes())?;
    Ok(copy.encode_to_vec())
}

/// `None` if the bytes cannot be right. The object has no ID yet.
pub fn decode(bytes: impl bytes::Buf) -> Option<Box<Object>> {
    let ObjectCopy { rows, blocks } = ObjectCopy::decode(bytes).ok()?;
    let block = |(number, block): (u64, object_copy::Block)| {
        let directory = decode_directory(&block.directory, number)?;
        Some((number, Block::in_memory(directory, decode_payload(&block.payload, number)?)))
    };
    let blocks: BlocksByNumber = (0..).zip(blocks).map(block).collect::<Option<_>>()?;
    let (first, rest) = rows.split_first()?;
    let mut row = ObjectRow::decode(&*first.value).ok()?;
    let mut builder = Builder::new(row.value.take()?)?;
    for row in rest {
        builder.add(RowKey::decode(&row.key)?, &row.value, &blocks)?;
    }
    builder.finish_object(0, &row)
}

/// A copy starts from nothing, so it has nothing to delete.
impl CheckpointWriter for ObjectCopy {
    fn set(&mut self, key: RowKey, value: Option<Vec<u8>>) -> io::Result<()> {
        let row = |value: Vec<u8>| object_copy::Row {
            key: key.encode().to_vec().into(),
            value: value.into(),
        };
        self.rows.extend(value.map(row));
        Ok(())
    }

    fn delete_trees(&mut self, _: RowKey, _: RowKey) -> io::Result<()> {
        Ok(())
    }

    fn save_block(&mut self, block: &Block) -> io::Result<u64> {
        let number = self.blocks.len() as u64;
        self.blocks.push(object_copy::Block {
            directory: encode_directory(&*block.directory()?, number).into(),
            payload: encode_payload(&block.payload()?, number).into(),
        });
        Ok(number)
    }

    fn finish_blocks(&mut self) -> io::Result<()> {
        Ok(())
    }
}
