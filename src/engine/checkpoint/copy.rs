//! One key as rows and blocks in a single message, for another partition.

use std::io;

use bytes::Bytes;
use prost::Message;

use super::load::Builder;
use super::save::save_object;
use crate::api::{ExecuteResponse, Reason, Reply, Result};
use crate::engine::copied::{Copied, PartReply};
use crate::engine::object::Object;
use crate::format::{KeyCopy, ObjectCopy, ObjectRow, PartitionReply, object_copy};
use crate::storage::blocks::format::{
    decode_directory, decode_payload, encode_directory, encode_payload,
};
use crate::storage::{BlocksByNumber, CheckpointWriter, RowKey};
use crate::structures::stream::Block;

impl Copied {
    /// It may block.
    pub fn encode(&self) -> Result<Bytes> {
        Ok(encode(&self.0)?.into())
    }

    pub fn decode(bytes: impl bytes::Buf) -> Result<Self> {
        let unsound = || Reason::Unreadable.error("another partition's copy of a key is unsound");
        decode(bytes).map(Self).ok_or_else(unsound)
    }

    /// As a step of a part takes it. It may block.
    pub fn to_logged(&self) -> Result<KeyCopy> {
        let fence_streams = self.0.value.fence_streams().map(|key| key.to_string()).collect();
        Ok(KeyCopy { key: self.key().into(), data: self.encode()?, fence_streams, pieces: vec![] })
    }
}

impl PartialEq for Copied {
    fn eq(&self, other: &Self) -> bool {
        self.encode() == other.encode()
    }
}

impl PartReply {
    /// It may block if there are copies.
    pub fn into_wire(mut self) -> Result<PartitionReply> {
        if let Some(response) = self.response {
            let results = vec![Reply { response: Some(*response) }];
            self.fields.answer = Some(ExecuteResponse { results });
        }
        let copies = self.copies.iter().map(Copied::encode).collect::<Result<_>>()?;
        Ok(PartitionReply { copies, ..self.fields })
    }

    pub fn from_wire(mut fields: PartitionReply) -> Result<Self> {
        if let Some(error) = fields.error.take() {
            return Err(error.into());
        }
        let copies = std::mem::take(&mut fields.copies).into_iter().map(Copied::decode);
        Ok(Self { copies: copies.collect::<Result<_>>()?, fields, response: None })
    }
}

/// It reads a stream's blocks from disk.
fn encode(object: &Object) -> io::Result<Vec<u8>> {
    let mut whole = object.pin();
    whole.value = object.value.duplicate();
    let mut copy = ObjectCopy::default();
    save_object(&mut copy, 0, &whole.take_changes())?;
    Ok(copy.encode_to_vec())
}

/// `None` if the bytes cannot be right. The object has no ID yet.
fn decode(bytes: impl bytes::Buf) -> Option<Box<Object>> {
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
