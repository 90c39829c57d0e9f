//! Replication on openraft. This is the only module that names it.
//!
//! - `replication`: the interface, and the tasks behind it. `cluster`: what those share.
//! - `log_store` and `machine`: the log and the partition, as Raft's. `types`: Raft's types as ours.
//! - `link`, `network` and `peer_service`: both ends of a call between nodes.
//! - `proposer`: sends this node's records to the leader. `read_index`: the barrier for reads.
//! - `identity`, `founding` and `members`: who belongs, and how that changes.
//! - `survey`: the members' versions, settings and digests, and what follows from them.
//! - `time`: the time that a majority's clocks bear out. `tightest`: the least room of any member.
//! - `snapshots`: catching a node up from a checkpoint, and keeping the log that it needs next.
//! - `mend`: replacing a damaged replica's state with a peer's. `gate`: pausing apply for that.
//! - `space`: what a member does when its own disk is short. `connected`: consumers at other nodes.
//! - `split`: making a new partition's replica from this one. `peer`: what a node with several needs.
//! - `timing`: every timeout, from the one flag. `candidacy`: when not to stand for election.

mod candidacy;
mod cluster;
mod connected;
mod founding;
mod gate;
mod identity;
mod link;
mod log_store;
mod machine;
mod members;
mod mend;
mod network;
mod peer;
mod peer_service;
mod proposer;
mod read_index;
mod replication;
mod snapshots;
mod space;
mod split;
mod survey;
#[cfg(test)]
mod tests;
mod tightest;
mod time;
mod timing;
mod types;

pub use identity::random_id;
pub use link::MESSAGE_BYTES_MAX;
pub use peer::Peer;
pub use peer_service::{Host, routes};
pub use replication::{ClusterOptions, RaftReplication};
pub use timing::{DEFAULT_ELECTION_TIMEOUT, Timing};
