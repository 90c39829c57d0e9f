//! Redis's words, translated to and from the proto messages. It holds no command logic.
//!
//! ```text
//! bytes ── frames ──┐                                  ┌── Caller, for the listener
//!                   ├── words ── commands ── session ──┤
//! a line ─ quoting ─┘                                  └── gRPC, for the command line
//! ```
//!
//! - `table`: every command. `commands` turns each into a request, and its response into a `value`.
//! - `session`: pipelines and transactions. `connection` and `info`: what needs no data.
//! - `fault`: errors, with the codes and phrases that clients match on.

mod commands;
mod connection;
mod fault;
mod frames;
mod info;
mod link;
mod listener;
mod quoting;
mod session;
mod table;
mod value;
mod words;

pub use commands::{Plan, Render};
pub use fault::Fault;
pub use frames::FrameParser;
pub use listener::serve;
pub use quoting::{quote, split_line};
pub use session::{Backend, Session, translate};
pub use table::{COMMANDS, Spec};
pub use value::{Protocol, Value};

/// The release whose answers these are. Clients choose features by it.
const REDIS_VERSION: &str = "8.8.0";
