//! What is stored, and what nodes send each other: the log's records, a checkpoint's rows and the
//! calls between peers, from `proto/fourfold/internal`.
//!
//! - `version`: the versions of these formats, and what each can hold.
//! - `record`: reading and making records. Every branch on a version is here.
//! - `replies`: the names and times of replies that are kept for repeats.

mod record;
mod replies;
mod version;

#[allow(clippy::large_enum_variant, reason = "generated code")]
mod generated {
    use crate::api as v1;

    pub mod internal {
        pub mod v1 {
            tonic::include_proto!("fourfold.internal.v1");
        }
    }
}

pub use generated::internal::v1::*;
pub use record::{TIMER_BYTES, TIMER_ENTRIES, WindowRule};
pub use replies::request_hash;
pub use version::Version;
