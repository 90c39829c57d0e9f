//! A node that has lost its cluster, and so answers every call with `NO_QUORUM`.

use std::sync::{Arc, Mutex};

use tokio::net::{TcpListener, TcpStream};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

type Calls = Arc<Mutex<Vec<String>>>;

pub struct Minority {
    pub address: String,
    calls: Calls,
}

impl Minority {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let calls = Calls::default();
        let log = calls.clone();
        tokio::spawn(async move {
            loop {
                tokio::spawn(refuse(listener.accept().await.unwrap().0, log.clone()));
            }
        });
        Self { address, calls }
    }

    /// The method of each of the user's calls, and its `fourfold-read` header if it had one.
    pub fn calls(&self) -> Vec<String> {
        let calls = self.calls.lock().unwrap();
        calls.iter().filter(|it| !it.starts_with("ListPartitions")).cloned().collect()
    }
}

async fn refuse(socket: TcpStream, calls: Calls) {
    let mut connection = h2::server::handshake(socket).await.unwrap();
    while let Some(Ok((request, mut reply))) = connection.accept().await {
        let method = request.uri().path().rsplit('/').next().unwrap();
        calls.lock().unwrap().push(match request.headers().get("fourfold-read") {
            Some(header) => format!("{method} {}", header.to_str().unwrap()),
            None => method.to_owned(),
        });
        let details = ErrorDetails::with_error_info("NO_QUORUM", "fourfold", []);
        let status = Status::with_error_details(Code::Unavailable, "no majority", details);
        reply.send_response(status.into_http(), true).unwrap();
    }
}
