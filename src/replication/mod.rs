//! How a partition's records are committed: by this node alone, or by a majority of several.
//!
//! - `interface`: [`Replication`], which `local` and `raft` implement. No other code knows which
//!   of them it has.
//! - `replica`: a partition with its threads, and the one place where that choice is made.
//! - `replicas`: those of one node, and how they come and go.
//! - `resources`, `quorum` and `limits`: what both implementations use.
//! - `timekeeper`: keeps the clock set, and has a time that went wrong put right.

mod interface;
mod limits;
mod local;
mod quorum;
mod raft;
mod replica;
mod replicas;
mod resources;
mod timekeeper;

pub use interface::Replication;
pub use limits::{Limit, Limits, Owner};
pub use local::Fsync;
pub use quorum::{Arrival, Quorum};
pub use raft::{
    ClusterOptions, DEFAULT_ELECTION_TIMEOUT, MESSAGE_BYTES_MAX, Peer, Timing, random_id,
};
pub use replica::{Options, Replica};
pub use replicas::Replicas;
pub use resources::Resources;
