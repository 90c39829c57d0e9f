//! The data structures. They know nothing of protobuf, files or the clock.
//!
//! Each one tracks what changed since the last checkpoint, and hands that over as cheap shared
//! pieces, so that saving it does not hold up writes.

pub mod bitmap;
pub mod geo;
pub mod glob;
pub mod hyperloglog;
pub mod id_map;
pub mod names;
pub mod rewind;
pub mod slab;
pub mod stream;
pub mod undo;
