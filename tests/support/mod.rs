//! Real servers, and a client for them.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

mod bare;
mod certificates;
mod client;
mod embedded;
mod files;
mod nodes;
mod process;
mod resp;
mod standalone;
mod switchboard;
pub mod workload;

pub use bare::Bare;
pub use certificates::Authority;
pub use client::{
    API, Client, Frames, Pipeline, assert_matches, matches, reason_of, typed, was_never_sent,
};
pub use embedded::{Embedded, START_MS};
pub use files::{copy_tree, files_in, quick_directory};
pub use nodes::Nodes;
pub use process::{Process, fourfold};
pub use resp::{Frame, Resp};
pub use standalone::{Ran, Standalone, run};
pub use switchboard::Cut;

/// Far longer than anything takes. It only turns a hang into a failure.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("no {what} in time"))
}

/// Asks until the answer is true. Each question is a call to the server, which paces the loop.
pub async fn until(what: &str, mut is_done: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !is_done().await {
            tokio::task::yield_now().await;
        }
    })
    .await;
}

/// A number from the environment, for a run that is longer than usual.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// The whole reply, with its head.
pub fn http_get(address: std::net::SocketAddr, path: &str, token: &str) -> String {
    let mut socket = std::net::TcpStream::connect(address).unwrap();
    let request = format!("GET {path} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n");
    std::io::Write::write_all(&mut socket, request.as_bytes()).unwrap();
    std::io::read_to_string(socket).unwrap()
}
