//! A node with its listeners, from start-up to shutdown.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::OptionFuture;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;
use tonic_health::ServingStatus;

use crate::grpc::Traces;
use crate::net::{Listener, Seats, ServerTls};
use crate::node::{Node, OpenNode, Settings};
use crate::{grpc, metrics, redis};

/// How long calls in progress get to finish at shutdown. A stalled client must not hold it up.
const GRACE: Duration = Duration::from_secs(3);
/// Scrapers have seats of their own, so that a server that is full can still be watched.
const METRICS_CONNECTIONS: usize = 32;

/// Addresses are `host:port`. Port 0 takes any that is free.
#[derive(Clone, Debug)]
pub struct Listen {
    pub grpc: String,
    pub resp: Option<String>,
    pub metrics: Option<String>,
    pub tls: Option<ServerTls>,
    /// Something in front of the server decides who gets in.
    pub allow_unauthenticated: bool,
    pub max_connections: usize,
    /// How long calls are still taken after health has turned, for balancers to notice.
    pub drain_time: Duration,
    pub traces: Traces,
}

pub struct Server {
    node: OpenNode,
    listen: Listen,
    listeners: Listeners,
}

struct Listeners {
    grpc: Listener,
    resp: Option<Listener>,
    metrics: Option<Listener>,
    clients: Seats,
}

impl Listen {
    pub fn new(grpc: &str) -> Self {
        Self {
            grpc: grpc.into(),
            resp: None,
            metrics: None,
            tls: None,
            allow_unauthenticated: false,
            max_connections: 10_000,
            drain_time: Duration::ZERO,
            traces: Traces::default(),
        }
    }

    async fn check_exposure(&self, settings: &Settings) -> anyhow::Result<()> {
        let is_mutual = self.tls.as_ref().is_some_and(|tls| tls.is_mutual);
        for address in [&self.grpc].into_iter().chain(&self.resp).chain(&self.metrics) {
            if is_mutual || self.allow_unauthenticated || is_loopback(address).await? {
                continue;
            }
            ensure!(
                !settings.gate.is_open(),
                "{address} can be reached from other machines, and nothing would check who calls: give \
                 --tokens or --tls-client-ca, or --allow-unauthenticated if a sidecar does that"
            );
            if self.tls.is_none() {
                tracing::warn!(
                    address,
                    "without --tls-cert, tokens cross the network in clear text"
                );
            }
        }
        Ok(())
    }

    async fn bind(&self) -> anyhow::Result<Listeners> {
        let clients = Seats::new(self.max_connections);
        let bind = async |address: &Option<String>, seats: Seats| {
            let bound = address.as_deref().map(|it| Listener::bind(it, self.tls.clone(), seats));
            OptionFuture::from(bound).await.transpose()
        };
        Ok(Listeners {
            grpc: Listener::bind(&self.grpc, self.tls.clone(), clients.clone()).await?,
            resp: bind(&self.resp, clients.clone()).await?,
            metrics: bind(&self.metrics, Seats::new(METRICS_CONNECTIONS)).await?,
            clients,
        })
    }
}

async fn is_loopback(address: &str) -> anyhow::Result<bool> {
    let found = tokio::net::lookup_host(address).await;
    Ok(found
        .with_context(|| format!("cannot listen on {address}"))?
        .all(|it| it.ip().to_canonical().is_loopback()))
}

impl Server {
    /// Recovers the data, and only then opens the ports.
    pub async fn start(settings: Settings, listen: Listen) -> anyhow::Result<Self> {
        listen.check_exposure(&settings).await?;
        let node = spawn_blocking(|| OpenNode::open(settings)).await?;
        let node = node.context("cannot open the data directory")?;
        match listen.bind().await {
            Ok(listeners) => Ok(Self { node, listen, listeners }),
            Err(error) => {
                spawn_blocking(|| node.close()).await??;
                Err(error)
            }
        }
    }

    pub fn node(&self) -> &Arc<Node> {
        self.node.node()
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

    /// Serves until `shutdown` or a failure, and then closes the node.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let (node, closing, mut fronts) =
            (self.node().clone(), CancellationToken::new(), JoinSet::new());
        let (Listeners { grpc, resp, metrics, clients }, traces) =
            (self.listeners, self.listen.traces);
        let (health, grpc) = grpc::serve(grpc, node.clone(), traces.clone(), closing.clone());
        health.set(ServingStatus::Serving).await;
        fronts.spawn(grpc);
        if let Some(listener) = resp {
            fronts.spawn(redis::serve(listener, node.clone(), closing.clone()));
        }
        if let Some(listener) = metrics {
            fronts.spawn(metrics::serve(listener, node.clone(), clients, closing.clone()));
        }

        tokio::select! {
            () = shutdown => tracing::info!("shutting down"),
            () = node.failed() => {}
        }
        health.set(ServingStatus::NotServing).await;
        _ = tokio::time::timeout(self.listen.drain_time, node.failed()).await;
        node.drain();
        closing.cancel();
        _ = tokio::time::timeout(GRACE, fronts.join_all()).await;
        let closed = spawn_blocking(move || (self.node.close(), traces.flush()).0);
        closed.await?.context("the server stopped")
    }
}
