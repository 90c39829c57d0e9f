//! What every port has in common: a limit on connections, TLS, and files that are reloaded.

mod listener;
mod reload;
mod tls;

pub use listener::{Connection, Listener, Seats};
pub use reload::{failed_reloads, watch_files};
pub use tls::{ClientTls, ServerTls};
