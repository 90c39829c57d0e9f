//! gRPC: a service for each family, with health and reflection beside them.
//!
//! - `edge`, `reply` and `traces`: what happens around every call. `incoming` and `gzip`: its messages.
//! - `calls`: each RPC, as a call on the node. `pipeline`: the one that carries many.
//! - `router`: health and reflection.
//! - `frames`, `outgoing` and `backlog`: replies on their way out, and clients that do not take them.
//! - `remote`: the client that the subcommands use.

mod backlog;
mod calls;
mod edge;
mod frames;
mod gzip;
mod incoming;
mod outgoing;
mod pipeline;
mod remote;
mod reply;
mod router;
mod traces;

pub use edge::{Edge, REPLY_BYTES, credential};
pub use remote::{Dial, Remote};
pub use router::Health;
pub use traces::Traces;
