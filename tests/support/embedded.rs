//! A server in the test's own process, on a real socket, with a clock that the test moves.

use std::net::SocketAddr;
use std::ops::Deref;

use fourfold::node::{Budget, Settings};
use fourfold::partition::Clock;
use fourfold::server::{Listen, PeerListen, Server};
use tempfile::TempDir;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::{Client, soon};

pub const START_MS: u64 = 1_800_000_000_000;

pub struct Embedded {
    pub settings: Settings,
    pub grpc: SocketAddr,
    pub resp: SocketAddr,
    pub replies: Budget,
    client: Client,
    time_ms: watch::Sender<u64>,
    stop: oneshot::Sender<()>,
    running: JoinHandle<anyhow::Result<()>>,
    directory: TempDir,
}

impl Embedded {
    pub async fn start() -> Self {
        Self::with(|_| {}).await
    }

    pub async fn with(adjust: impl FnOnce(&mut Settings)) -> Self {
        Self::on(TempDir::new().unwrap(), START_MS, adjust).await
    }

    pub async fn on(directory: TempDir, now_ms: u64, adjust: impl FnOnce(&mut Settings)) -> Self {
        let (time_ms, shown) = watch::channel(now_ms);
        let mut settings = Settings::new(directory.path().into(), None);
        settings.clock = Clock::manual(shown);
        adjust(&mut settings);
        Self::launch(settings, time_ms, directory).await
    }

    /// Shuts down cleanly, and starts again from the checkpoint.
    pub async fn restart(self) -> Self {
        let settings = self.settings.clone();
        let time_ms = self.time_ms.clone();
        Self::launch(settings, time_ms, self.stop().await).await
    }

    pub async fn stop(self) -> TempDir {
        self.stop.send(()).unwrap();
        soon("shutdown", self.running).await.unwrap().unwrap();
        self.directory
    }

    pub fn advance_ms(&self, step: i64) {
        self.time_ms.send_modify(|now| *now = now.strict_add_signed(step));
    }

    async fn launch(settings: Settings, time_ms: watch::Sender<u64>, directory: TempDir) -> Self {
        let peer = settings
            .cluster
            .as_ref()
            .map(|_| PeerListen { address: "127.0.0.1:0".into(), tls: None });
        let listen =
            Listen { resp: Some("127.0.0.1:0".into()), peer, ..Listen::new("127.0.0.1:0") };
        let server = Server::start(settings.clone(), listen).await.unwrap();
        let grpc = server.grpc_address().unwrap();
        let resp = server.resp_address().unwrap().unwrap();
        let replies = server.node().replies.clone();
        let (stop, stopped) = oneshot::channel();
        let running = tokio::spawn(server.run(async { _ = stopped.await }));
        let client = Client::connect(grpc).await;
        Self { settings, grpc, resp, replies, client, time_ms, stop, running, directory }
    }
}

impl Deref for Embedded {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
