//! gRPC: a service for each family, with health and reflection beside them.
//!
//! - `router`: every service, and their health. `services`: each RPC, as a call on the node.
//! - `edge`, `reply` and `traces`: what happens around every call.
//! - `frames`, `outgoing` and `backlog`: replies on their way out, and clients that do not take them.
//! - `remote`: the client that the subcommands use.

mod backlog;
mod edge;
mod frames;
mod outgoing;
mod remote;
mod reply;
mod router;
mod services;
mod traces;

pub use edge::{Edge, credential};
pub use remote::{Dial, Remote};
pub use router::{Health, REPLY_BYTES};
pub use traces::Traces;
