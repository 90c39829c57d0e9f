//! The process: who may call, what is admitted, and how much may be in flight.
//!
//! Every protocol comes in through a [`Caller`], which takes each call to its partition.
//!
//! - `node`, `settings` and `memory`: what all callers share. `caller`: one of them, and its calls.
//! - `partitions`: finding a call's partition, here or on another node. `rebalance`: changing where they are.
//! - `read` and `write`: the way of each through a replica here. `subscriptions`: readers that wait.
//! - `permits`, `quota` and `budget`: refusals for want of rights, of space and of buffers.
//! - `replies`: how a large reply waits for room. `pinned_read` and `export`: pages from one moment.
//! - `holds`: waiting for a round's keys, and noticing that a replica no longer serves them. `startup`: opening it all.
//! - `admin`, `backup`, `cluster`, `overview` and `usage`: the node about itself. `live_groups`: what it adds to lists of groups.
//! - `stopwatch`: timing one call. `meters`, `latency` and `slow_calls`: what is kept of that.

mod admin;
mod backup;
mod budget;
mod caller;
mod cluster;
mod export;
mod holds;
mod latency;
mod live_groups;
mod memory;
mod meters;
#[expect(clippy::module_inception, reason = "this file only maps the module")]
mod node;
mod overview;
mod partitions;
mod permits;
mod pinned_read;
mod quota;
mod read;
mod rebalance;
mod replies;
mod reservations;
mod settings;
mod slow_calls;
mod startup;
mod stopwatch;
mod subscriptions;
pub mod usage;
mod write;

pub use budget::{Budget, Charge, PAGE_BYTES, SMALL_BYTES, STALL_TIME};
pub use caller::Caller;
pub use memory::Memory;
pub use node::Node;
pub use partitions::routes as peer_routes;
pub use partitions::sessions::PinnedRead;
pub use settings::Settings;
pub use stopwatch::Stopwatch;
