//! A network between the client and the server that can lose replies and break.

use std::sync::{Arc, Mutex};

use fourfold_client::{Client, ClientBuilder};
use tokio::io;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use crate::server::Server;

#[derive(Clone, Default)]
struct Faults {
    mute: CancellationToken,
    cut: CancellationToken,
}

pub struct Proxy {
    address: String,
    /// One for each connection that there has been.
    links: Arc<Mutex<Vec<Faults>>>,
}

impl Proxy {
    pub async fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy =
            Self { address: listener.local_addr().unwrap().to_string(), links: Arc::default() };
        let links = proxy.links.clone();
        let target = server.address.clone();
        tokio::spawn(async move {
            loop {
                let client = listener.accept().await.unwrap().0;
                let server = TcpStream::connect(&target).await.unwrap();
                let faults = Faults::default();
                links.lock().unwrap().push(faults.clone());
                tokio::spawn(forward(client, server, faults));
            }
        });
        proxy
    }

    pub fn builder(&self) -> ClientBuilder {
        Client::builder([&self.address])
    }

    pub fn connections(&self) -> usize {
        self.links.lock().unwrap().len()
    }

    /// The present connections go on carrying requests, but no replies.
    pub fn mute(&self) {
        self.links.lock().unwrap().iter().for_each(|link| link.mute.cancel());
    }

    /// Closes the present connections.
    pub fn cut(&self) {
        self.links.lock().unwrap().iter().for_each(|link| link.cut.cancel());
    }
}

async fn forward(mut client: TcpStream, mut server: TcpStream, faults: Faults) {
    client.set_nodelay(true).unwrap();
    server.set_nodelay(true).unwrap();
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let replies = async {
        tokio::select! {
            biased;
            () = faults.mute.cancelled() => std::future::pending().await,
            _ = io::copy(&mut from_server, &mut to_client) => {}
        }
    };
    tokio::select! {
        () = faults.cut.cancelled() => {}
        () = replies => {}
        _ = io::copy(&mut from_client, &mut to_server) => {}
    }
}
