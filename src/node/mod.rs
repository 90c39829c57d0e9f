//! The process: who may call, what is admitted, and how much may be in flight.
//!
//! Every protocol comes in through a [`Caller`], which passes what it admits to the partition.
//!
//! - `node`, `settings` and `memory`: what all callers share. `caller`: one of them, and its calls.
//! - `read` and `write`: the way of each to the partition. `subscriptions`: readers that wait.
//! - `permits`, `quota` and `budget`: refusals for want of rights, of space and of buffers.
//! - `replies`: how a large reply waits for room. `pinned_read`: pages from one moment.
//! - `admin`, `cluster` and `usage`: the node about itself. `live_groups`: what it adds to lists of groups.
//! - `stopwatch`: timing one call. `meters`, `latency` and `slow_calls`: what is kept of that.

mod admin;
mod budget;
mod caller;
mod cluster;
mod latency;
mod live_groups;
mod memory;
mod meters;
#[expect(clippy::module_inception, reason = "this file only maps the module")]
mod node;
mod permits;
mod pinned_read;
mod quota;
mod read;
mod replies;
mod reservations;
mod settings;
mod slow_calls;
mod stopwatch;
mod subscriptions;
pub mod usage;
mod write;

pub use budget::{Budget, Charge, PAGE_BYTES, SMALL_BYTES, STALL_TIME};
pub use caller::Caller;
pub use memory::Memory;
pub use node::Node;

pub use pinned_read::PinnedRead;
pub use settings::Settings;
pub use stopwatch::Stopwatch;
