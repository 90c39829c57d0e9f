//! The protobuf messages. The public requests are the one command vocabulary: handlers, batches,
//! the Redis dialect and the log all carry them.

mod cluster;
mod codec;
mod commands;
mod elements;
mod entry;
mod error;
mod fields;
mod groups;
mod labels;
mod pages;
mod polygons;
pub mod schema;
mod set_bits;
mod status;
pub mod time;

#[allow(clippy::large_enum_variant, reason = "generated code")]
mod generated {
    tonic::include_proto!("fourfold.v1");
}

pub use codec::{Codec, decode};
pub use commands::Call;
pub(crate) use commands::with_commands;
pub use elements::{Elements, HyperLogLogServiceAddRequest};
pub use entry::{Entry, NewEntry};
pub use error::{Error, Quoted, Reason, Result};
pub use fields::{Field, FieldValue, Fields, InvalidField};
pub use generated::*;
pub use groups::ACTIVE_MS;
pub use labels::DeadLetterLabels;
pub use schema::{DESCRIPTORS, RELEASE};
pub use set_bits::{Ids, SetBitsRequest};

pub use crate::structures::names::{escape, unescape};

/// A little over 32 MiB, so that a value of that size fits with its key.
pub const REQUEST_BYTES_MAX: usize = (32 << 20) + (64 << 10);
