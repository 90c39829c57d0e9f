//! Redis's words, translated to and from the proto messages. It holds no command logic.
//!
//! ```text
//! bytes ── frames ──┐                                  ┌── Caller, for the listener
//!                   ├── words ── commands ── session ──┤
//! a line ─ quoting ─┘                                  └── gRPC, for the command line
//! ```
//!
//! - `table`: every command. `commands` turns each into a request, and its response into a `value`.
//! - `session`, `work` and `watch`: pipelines and transactions, on a `backend`.
//! - `long_reply`: replies that go out page by page.
//! - `connection`, `clients`, `info` and `introspection`: the commands that need no data.
//! - `fault`: errors, with the codes and phrases that clients match on.

mod backend;
mod clients;
mod commands;
mod connection;
mod fault;
mod frames;
mod info;
mod introspection;
mod link;
mod listener;
mod long_reply;
mod quoting;
mod runs;
mod session;
mod table;
mod value;
mod watch;
mod words;
mod work;

pub use backend::{Backend, Outcomes};
pub use clients::{Client, Clients};
pub use commands::{Plan, Render};
pub use fault::Fault;
pub use frames::FrameParser;
pub use listener::serve;
pub use quoting::{quote, split_line};
pub use session::{Session, translate};
pub use table::{COMMANDS, Spec};
pub use value::{Protocol, Value};
