//! A node with its listeners, from start-up to shutdown.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;

use crate::grpc;
use crate::node::{Node, OpenNode, Settings};

/// How long calls in progress get to finish at shutdown. A stalled client must not hold it up.
const GRACE: Duration = Duration::from_secs(3);

/// HTTP/2's windows start at 64 KiB, which would make a large batch wait for a round trip.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 8 << 20;

/// Where to listen, as `host:port`. Port 0 takes any that is free.
#[derive(Clone, Debug)]
pub struct Listen {
    pub grpc: String,
}

pub struct Server {
    node: OpenNode,
    grpc: TcpListener,
}

impl Server {
    /// Recovers the data, and only then opens the ports.
    pub async fn start(settings: Settings, listen: &Listen) -> anyhow::Result<Self> {
        let node = spawn_blocking(|| OpenNode::open(settings)).await?;
        let node = node.context("cannot open the data directory")?;
        match bind(&listen.grpc).await {
            Ok(grpc) => Ok(Self { node, grpc }),
            Err(error) => {
                spawn_blocking(|| node.close()).await??;
                Err(error)
            }
        }
    }

    pub fn node(&self) -> &Arc<Node> {
        self.node.node()
    }

    pub fn grpc_address(&self) -> std::io::Result<SocketAddr> {
        self.grpc.local_addr()
    }

    /// Serves until `shutdown` or a failure, and then closes the node.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let (node, closing) = (self.node().clone(), CancellationToken::new());
        let (routes, health) = grpc::routes(node.clone());
        health.set(ServingStatus::Serving).await;
        let incoming = TcpIncoming::from(self.grpc).with_nodelay(Some(true));
        let grpc = tonic::transport::Server::builder()
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .add_routes(routes)
            .serve_with_incoming_shutdown(incoming, closing.clone().cancelled_owned());
        let mut grpc = tokio::spawn(grpc);

        tokio::select! {
            () = shutdown => tracing::info!("shutting down"),
            () = node.failed() => {}
        }
        health.set(ServingStatus::NotServing).await;
        node.drain();
        closing.cancel();
        if tokio::time::timeout(GRACE, &mut grpc).await.is_err() {
            grpc.abort();
        }
        spawn_blocking(|| self.node.close()).await?.context("the server stopped")
    }
}

async fn bind(address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}
