//! A node with its listeners, from start-up to shutdown.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::{FutureExt, OptionFuture};
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;

use crate::node::{Node, OpenNode, Settings};
use crate::{grpc, redis};

/// How long calls in progress get to finish at shutdown. A stalled client must not hold it up.
const GRACE: Duration = Duration::from_secs(3);

/// HTTP/2's windows start at 64 KiB, which would make a large batch wait for a round trip.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 8 << 20;

/// Where to listen, as `host:port`. Port 0 takes any that is free.
#[derive(Clone, Debug)]
pub struct Listen {
    pub grpc: String,
    pub resp: Option<String>,
}

pub struct Server {
    node: OpenNode,
    listeners: Listeners,
}

struct Listeners {
    grpc: TcpListener,
    resp: Option<TcpListener>,
}

impl Listen {
    async fn bind(&self) -> anyhow::Result<Listeners> {
        let resp = OptionFuture::from(self.resp.as_deref().map(bind));
        Ok(Listeners { grpc: bind(&self.grpc).await?, resp: resp.await.transpose()? })
    }
}

impl Server {
    /// Recovers the data, and only then opens the ports.
    pub async fn start(settings: Settings, listen: &Listen) -> anyhow::Result<Self> {
        let node = spawn_blocking(|| OpenNode::open(settings)).await?;
        let node = node.context("cannot open the data directory")?;
        match listen.bind().await {
            Ok(listeners) => Ok(Self { node, listeners }),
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
        self.listeners.grpc.local_addr()
    }

    pub fn resp_address(&self) -> std::io::Result<Option<SocketAddr>> {
        self.listeners.resp.as_ref().map(TcpListener::local_addr).transpose()
    }

    /// Serves until `shutdown` or a failure, and then closes the node.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let (node, closing) = (self.node().clone(), CancellationToken::new());
        let (routes, health) = grpc::routes(node.clone());
        health.set(ServingStatus::Serving).await;
        let incoming = TcpIncoming::from(self.listeners.grpc).with_nodelay(Some(true));
        let grpc = tonic::transport::Server::builder()
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .add_routes(routes)
            .serve_with_incoming_shutdown(incoming, closing.clone().cancelled_owned());
        let mut fronts = JoinSet::new();
        fronts.spawn(grpc.map(drop));
        if let Some(listener) = self.listeners.resp {
            fronts.spawn(redis::serve(listener, node.clone(), closing.clone()));
        }

        tokio::select! {
            () = shutdown => tracing::info!("shutting down"),
            () = node.failed() => {}
        }
        health.set(ServingStatus::NotServing).await;
        node.drain();
        closing.cancel();
        _ = tokio::time::timeout(GRACE, fronts.join_all()).await;
        spawn_blocking(|| self.node.close()).await?.context("the server stopped")
    }
}

async fn bind(address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}
