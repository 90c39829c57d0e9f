//! The keyspace, in shards, and the commands that read and change it.
//!
//! Writes come only from [`Engine::apply`], one log record at a time, and depend on nothing but the
//! state and the record. Reads come from any thread, and lock only the shards of their keys.
//!
//! - `handler`, `key_set` and `effort`: what every command implements and declares.
//! - `keys`, `bitmap`, `hyperloglog`, `geo` and `stream`: the commands. `dispatch` and `batch` call them.
//! - `conditions`: what a batch requires first. `transaction`, `undo_log` and `undo_memory`: taking it back.
//! - `engine`, `keyspace`, `shard`, `object`, `value` and `requests`: the state.
//! - `context`, `permits` and `typed`: a command's view of it.
//! - `read`, `write`, `step` and `apply`: running a read, a write, a part of a record and a whole one.
//! - `holds`, `job` and `jobs`: long writes, and the steps that wait behind them.
//! - `timers`: what happens as time passes. `indirect`: the streams that a write reaches unnamed.
//! - `rewind`: taking the time back, after clocks that were ahead.
//! - `slots` and `split`: the keys that the partition owns, and giving some to a new one.
//! - `rounds`, `open_rounds`, `held_keys`, `last_writes` and `copied`: calls that span partitions.
//! - `mailboxes`: entries for streams in other partitions.
//! - `growth` and `damage`: writes that may not fit in memory, and writes that cannot read the disk.
//! - `changes`, `checkpoint`, `digest` and `overview`: the state as rows, as a hash, and as a summary.

mod answer;
mod apply;
pub mod batch;
mod bitmap;
mod changes;
mod check;
mod checkpoint;
mod conditions;
mod context;
mod copied;
mod damage;
mod describe;
mod digest;
mod dispatch;
mod effort;
#[expect(clippy::module_inception, reason = "the type has a file of its own")]
mod engine;
mod geo;
mod growth;
mod handler;
mod held_keys;
mod holds;
mod hyperloglog;
mod indirect;
mod job;
mod jobs;
mod key_set;
mod keys;
mod keyspace;
mod last_writes;
mod mailboxes;
mod object;
mod open_rounds;
mod overview;
mod permits;
mod read;
mod requests;
mod rewind;
mod rounds;
mod shard;
mod slots;
mod split;
mod step;
pub mod stream;
mod timers;
mod transaction;
mod typed;
mod undo_log;
mod undo_memory;
mod value;
mod write;

pub use answer::Answer;
pub use bitmap::page_of_ids;
pub use check::{NAME_BYTES_MAX, distinct, duration_ms, limit_or};
pub use checkpoint::{Cut, EndedEpoch};
pub use context::Context;
pub use copied::{Copied, PartReply};
pub use digest::PartDigest;
pub use effort::Effort;
pub use engine::Engine;
pub use geo::{meters_per, read_geojson};
pub use handler::{Effect, Handler, Outcome, validate};
pub use indirect::IndirectKeys;
pub use job::WriteResult;
pub use jobs::Report;
pub use key_set::{Access, DeclaredKey, Indirect, Keys};
pub use keys::scan_limit;
pub use keyspace::Handover;
pub use mailboxes::Outbox;
pub use object::key_hash;
pub use open_rounds::OpenRound;
pub use overview::Viewer;
pub use read::{Attempt, MayBlock, Pinned, Pinning, Unready};
pub use rounds::{Evaluated, Limits, evaluate};
pub use shard::Touched;
pub use slots::{SLOTS, slot};
pub use write::{Applied, Effects};
