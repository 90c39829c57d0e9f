//! Connections, for clients and for peers alike.
//!
//! - `http2`: answering calls on one that was accepted.
//! - `dial`, `resolver` and `tls`: making one.

mod dial;
mod http2;
mod resolver;
mod tls;

pub use dial::{connect, connect_lazily, endpoint};
pub use http2::{Connection, reset_call_if, serve_http2};
pub use tls::{ClientTls, without_bom};
