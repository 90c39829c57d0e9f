//! The protobuf messages. The public requests are the one command vocabulary: handlers, batches,
//! the Redis dialect and the log all carry them.

mod commands;
mod elements;
mod entry;
mod error;
mod fields;
pub mod schema;
pub mod time;

#[allow(clippy::large_enum_variant, reason = "generated code")]
mod generated {
    pub mod v1 {
        tonic::include_proto!("fourfold.v1");
    }

    pub mod internal {
        pub mod v1 {
            tonic::include_proto!("fourfold.internal.v1");
        }
    }
}

pub(crate) use commands::with_commands;
pub use commands::{Call, Rpc};
pub use elements::{Elements, HyperLogLogServiceAddRequest};
pub use entry::{Entry, NewEntry};
pub use error::{Error, Quoted, Reason, Result};
pub use fields::{Field, FieldValue, Fields, InvalidField};
/// What the log and the checkpoints store.
pub use generated::internal::v1 as internal;
pub use generated::v1::*;

/// The public API as an encoded `FileDescriptorSet`, comments included.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// A little over 32 MiB, so that a value of that size fits with its key.
pub const REQUEST_BYTES_MAX: usize = (32 << 20) + (64 << 10);
