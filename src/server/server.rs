//! The order of start-up and shutdown.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::listener::Listener;
use super::metrics;
use super::ports::{Listen, Listeners};
use crate::grpc::{Edge, Health};
use crate::node::{Node, Settings, peer_routes};
use crate::{net, redis};

/// How long calls in progress get to finish at shutdown. A stalled client must not hold it up.
const GRACE: Duration = Duration::from_secs(3);

pub struct Server {
    node: Arc<Node>,
    listen: Listen,
    listeners: Listeners,
}

impl Server {
    /// Recovers the data, and only then accepts connections.
    pub async fn start(settings: Settings, listen: Listen) -> anyhow::Result<Self> {
        listen.check_exposure(&settings).await?;
        let node = spawn_blocking(|| Node::open(settings)).await?;
        let node = node.context("cannot open the data directory")?;
        match listen.bind().await {
            Ok(listeners) => {
                node.advertise(listen.advertised(listeners.grpc.address()?));
                Ok(Self { node, listen, listeners })
            }
            Err(error) => {
                spawn_blocking(move || node.close()).await??;
                Err(error)
            }
        }
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub fn grpc_address(&self) -> io::Result<SocketAddr> {
        self.listeners.grpc.address()
    }

    pub fn resp_address(&self) -> io::Result<Option<SocketAddr>> {
        self.listeners.resp.as_ref().map(Listener::address).transpose()
    }

    pub fn metrics_address(&self) -> io::Result<Option<SocketAddr>> {
        self.listeners.metrics.as_ref().map(Listener::address).transpose()
    }

    pub fn peer_address(&self) -> io::Result<Option<SocketAddr>> {
        self.listeners.peer.as_ref().map(Listener::address).transpose()
    }

    /// Serves until `shutdown` or a failure, and then closes the node.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Self { node, listen, listeners } = self;
        let (edge, health) = Edge::new(node.clone(), listen.traces.clone());
        let is_current = node.is_healthy();
        health.set(is_current).await;

        let closing = CancellationToken::new();
        let mut clients = JoinSet::new();
        clients.spawn(serve_grpc(listeners.grpc, edge, closing.clone()));
        if let Some(listener) = listeners.resp {
            clients.spawn(serve_resp(listener, node.clone(), closing.clone()));
        }
        if let Some(listener) = listeners.metrics {
            clients.spawn(metrics::serve(
                listener,
                node.clone(),
                listeners.clients,
                closing.clone(),
            ));
        }
        // Other nodes are answered until the end, since the last writes need them.
        let mut peers = JoinSet::new();
        if let Some(listener) = listeners.peer {
            peers.spawn(serve_peers(listener, node.clone()));
        }

        tokio::select! {
            () = shutdown => tracing::info!("shutting down"),
            () = node.replicas.failed() => {}
            never = report_health(&node, &health, is_current) => match never {},
        }
        health.set(false).await;
        let handover = timeout(GRACE, node.replicas.step_down());
        let drain_time = timeout(listen.drain_time, node.replicas.failed());
        _ = tokio::join!(handover, drain_time);
        _ = timeout(GRACE, node.replicas.announce_departure()).await;
        node.drain();
        closing.cancel();
        _ = timeout(GRACE, clients.join_all()).await;

        let closed = spawn_blocking(move || node.close()).await?;
        peers.shutdown().await;
        spawn_blocking(move || listen.traces.flush()).await?;
        closed.context("the server stopped")
    }
}

async fn serve_grpc(listener: Listener, edge: Arc<Edge>, closing: CancellationToken) {
    let serve = listener.serve(closing.clone(), move |connection, admission| {
        edge.clone().serve(connection, admission, closing.clone())
    });
    serve.await;
}

async fn serve_resp(listener: Listener, node: Arc<Node>, closing: CancellationToken) {
    let clients = Arc::new(redis::Clients::default());
    let serve = listener.serve(closing.clone(), move |connection, admission| {
        redis::serve(node.clone(), clients.clone(), connection, admission, closing.clone())
    });
    serve.await;
}

/// Runs until it is dropped.
async fn serve_peers(listener: Listener, node: Arc<Node>) {
    let routes = peer_routes(node);
    let serve = listener.serve(CancellationToken::new(), move |connection, _| {
        let routes = routes.clone();
        net::serve_http2(connection, CancellationToken::new(), move |request| {
            routes.clone().oneshot(request)
        })
    });
    serve.await;
}

/// Keeps health in step with whether the node has a majority.
async fn report_health(node: &Node, health: &Health, mut is_current: bool) -> Infallible {
    loop {
        node.stops_being(is_current).await;
        is_current = !is_current;
        health.set(is_current).await;
    }
}
