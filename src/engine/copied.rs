//! A key's value on its way out of its partition, and the reply that carries it.

use std::fmt;

use bytes::Bytes;

use super::checkpoint::copy;
use super::object::Object;
use super::value::Value;
use crate::api::reply::Response;
use crate::api::{ExecuteResponse, Reason, Reply, Result};
use crate::format::{KeyCopy, PartitionReply};

/// A pin, until it has to leave the process or go into a log.
pub struct Copied(pub(super) Box<Object>);

impl Copied {
    pub fn key(&self) -> &str {
        &self.0.key
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.0.value, Value::Stream(_))
    }

    /// About the size of its encoding.
    pub fn bytes(&self) -> u64 {
        let on_disk = if let Value::Stream(it) = &self.0.value { it.entries().bytes() } else { 0 };
        self.0.bytes() as u64 + on_disk
    }

    /// It may block.
    pub fn encode(&self) -> Result<Bytes> {
        Ok(copy::encode(&self.0)?.into())
    }

    pub fn decode(bytes: impl bytes::Buf) -> Result<Self> {
        let unsound = || Reason::Unreadable.error("another partition's copy of a key is unsound");
        copy::decode(bytes).map(Self).ok_or_else(unsound)
    }

    /// As a step of a part takes it. It may block.
    pub fn to_logged(&self) -> Result<KeyCopy> {
        let fence_streams = self.0.value.fence_streams().map(|key| key.to_string()).collect();
        Ok(KeyCopy { key: self.key().into(), data: self.encode()?, fence_streams, pieces: vec![] })
    }
}

impl fmt::Debug for Copied {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Copied").field(&self.key()).finish()
    }
}

impl PartialEq for Copied {
    fn eq(&self, other: &Self) -> bool {
        self.encode() == other.encode()
    }
}

/// A `PartitionReply` whose copies are not encoded.
#[derive(Debug, Default, PartialEq)]
pub struct PartReply {
    pub fields: PartitionReply,
    pub copies: Vec<Copied>,
    /// In place of `fields.answer`, for a lone command that has not left the process.
    pub response: Option<Box<Response>>,
}

impl From<PartitionReply> for PartReply {
    fn from(fields: PartitionReply) -> Self {
        Self { fields, ..Self::default() }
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
