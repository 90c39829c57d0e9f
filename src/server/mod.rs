//! A node with its ports, from start-up to shutdown.
//!
//! - `server`: the order of start-up and shutdown. `ports`: what to listen on.
//! - `listener`: accepting connections, under a limit. `tls` and `reload`: certificates from files.
//! - `metrics`: the page that Prometheus scrapes. `stream_metrics`: its series for groups and streams.

pub mod allocator;
mod listener;
mod metrics;
mod partition_metrics;
mod ports;
mod reload;
#[expect(clippy::module_inception, reason = "this file only maps the module")]
mod server;
mod stream_metrics;
mod tls;

pub use listener::{ConnectionLimit, Listener};
pub use ports::{Listen, PeerListen};
pub use reload::watch_files;
pub use server::Server;
pub use tls::ServerTls;
