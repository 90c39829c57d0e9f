//! The keyspace, in shards, and the commands that read and change it.
//!
//! Writes come only from [`Engine::apply`], one log record at a time, and depend on nothing but the
//! state and the record. Reads come from any thread, and lock only the shards of their keys.
//!
//! - `handler` and `key_set`: what every command implements and declares.
//! - `keys`, `bitmap`, `hyperloglog`, `geo` and `stream`: the commands. `dispatch` and `batch` call them.
//! - `keyspace`, `shard`, `value` and `requests`: the state. `context`: a command's view of it.
//! - `read`, `write` and `apply`: running a read, a write and a whole record.
//! - `timers`: what happens as time passes. `indirect`: the streams that a write reaches unnamed.
//! - `rewind`: taking the time back, after clocks that were ahead.
//! - `checkpoint`, `digest` and `overview`: the state as rows, as a hash, and as a summary.

mod answer;
mod apply;
mod batch;
mod bitmap;
mod check;
mod checkpoint;
mod context;
mod digest;
mod dispatch;
mod geo;
mod handler;
mod hyperloglog;
mod indirect;
mod key_set;
mod keys;
mod keyspace;
mod overview;
mod read;
mod requests;
mod rewind;
mod shard;
pub mod stream;
mod timers;
mod value;
mod write;

pub use answer::Answer;
pub use apply::{Applied, WriteResult};
pub use check::{NAME_BYTES_MAX, distinct, duration_ms, limit_or};
pub use checkpoint::Cut;
pub use context::Context;
pub use digest::PartDigest;
pub use handler::{Effect, Handler, Outcome, validate};
pub use indirect::IndirectKeys;
pub use key_set::{Access, DeclaredKey, Indirect, Keys};
pub use keyspace::{Engine, SLOTS, slot};
pub use read::{MayBlock, Unready};
pub use shard::Touched;
