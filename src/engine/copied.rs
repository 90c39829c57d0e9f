//! A key's value on its way out of its partition, and the reply that carries it.

use std::fmt;

use super::object::Object;
use super::value::Value;
use crate::api::reply::Response;
use crate::format::PartitionReply;

/// A pin, until it has to leave the process or go into a log. `checkpoint::copy` has its encoding.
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
}

impl fmt::Debug for Copied {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Copied").field(&self.key()).finish()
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
