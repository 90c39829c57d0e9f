//! A node with its listeners, from start-up to shutdown.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::OptionFuture;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::cluster::{ClusterFront, OpenCluster, Peering};
use crate::grpc::Traces;
use crate::metrics::Subject;
use crate::net::{Listener, Seats, ServerTls};
use crate::node::{Node, OpenNode, Settings};
use crate::{grpc, metrics, redis};

/// How long calls in progress get to finish at shutdown. A stalled client must not hold it up.
const GRACE: Duration = Duration::from_secs(3);
/// Scrapers have seats of their own, so that a server that is full can still be watched.
const METRICS_CONNECTIONS: usize = 32;
/// Each other node has up to five.
const PEER_CONNECTIONS: usize = 256;

/// Addresses are `host:port`. Port 0 takes any that is free.
#[derive(Clone, Debug)]
pub struct Listen {
    pub grpc: String,
    pub resp: Option<String>,
    pub metrics: Option<String>,
    /// Set exactly if the node has an ID.
    pub peer: Option<PeerListen>,
    pub tls: Option<ServerTls>,
    /// Something in front of the server decides who gets in.
    pub allow_unauthenticated: bool,
    pub max_connections: usize,
    /// How long calls are still taken after health has turned, for balancers to notice.
    pub drain_time: Duration,
    pub traces: Traces,
}

#[derive(Clone, Debug)]
pub struct PeerListen {
    pub address: String,
    pub tls: Option<ServerTls>,
    pub peering: Peering,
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
    peer: Option<Listener>,
    clients: Seats,
}

impl Listen {
    pub fn new(grpc: &str) -> Self {
        Self {
            grpc: grpc.into(),
            resp: None,
            metrics: None,
            peer: None,
            tls: None,
            allow_unauthenticated: false,
            max_connections: 10_000,
            drain_time: Duration::ZERO,
            traces: Traces::default(),
        }
    }

    async fn check_exposure(&self, settings: &Settings) -> anyhow::Result<()> {
        if let Some(PeerListen { address, tls: None, .. }) = &self.peer {
            ensure!(
                self.allow_unauthenticated || is_loopback(address).await?,
                "{address} can be reached from other machines, and nothing would check that a caller is a node: give \
                 --peer-tls-cert, --peer-tls-key and --peer-tls-ca, or --allow-unauthenticated if a sidecar does that"
            );
        }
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
        let peer = self
            .peer
            .as_ref()
            .map(|it| Listener::bind(&it.address, it.tls.clone(), Seats::new(PEER_CONNECTIONS)));
        Ok(Listeners {
            peer: OptionFuture::from(peer).await.transpose()?,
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

    pub fn peer_address(&self) -> io::Result<Option<SocketAddr>> {
        self.listeners.peer.as_ref().map(Listener::address).transpose()
    }

    /// Serves until `shutdown` or a failure, and then closes the node.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let (node, closing, mut fronts) =
            (self.node().clone(), CancellationToken::new(), JoinSet::new());
        let (Listeners { grpc, resp, metrics, peer, clients }, traces) =
            (self.listeners, self.listen.traces);
        let open_cluster = peer
            .zip(self.listen.peer)
            .map(|(listener, it)| OpenCluster::start(node.clone(), listener, it.peering));
        let cluster = open_cluster.as_ref().map(|it| it.cluster().clone());
        let front = ClusterFront { node: node.clone(), cluster: cluster.clone() };
        let (health, grpc) =
            grpc::serve(grpc, node.clone(), front, traces.clone(), closing.clone());
        health.set(node.is_current()).await;
        fronts.spawn(grpc);
        if let Some(listener) = resp {
            fronts.spawn(redis::serve(listener, node.clone(), closing.clone()));
        }
        if let Some(listener) = metrics {
            let subject = Subject { node: node.clone(), cluster: cluster.clone(), clients };
            fronts.spawn(metrics::serve(listener, subject, closing.clone()));
        }

        tokio::select! {
            () = shutdown => tracing::info!("shutting down"),
            () = node.failed() => {}
            () = report_standing(&node, &health), if cluster.is_some() => {}
        }
        health.set(false).await;
        let handed_over =
            OptionFuture::from(cluster.as_ref().map(|it| timeout(GRACE, it.retire())));
        _ = tokio::join!(handed_over, timeout(self.listen.drain_time, node.failed()));
        node.drain();
        closing.cancel();
        _ = timeout(GRACE, fronts.join_all()).await;
        OptionFuture::from(open_cluster.map(OpenCluster::close)).await;
        let closed = spawn_blocking(move || (self.node.close(), traces.flush()).0);
        closed.await?.context("the server stopped")
    }
}

/// Keeps health in step with whether the node has a majority. It never ends.
async fn report_standing(node: &Node, health: &grpc::Health) {
    let mut standing = node.replica().contact.standing();
    standing.mark_changed();
    while standing.changed().await.is_ok() {
        health.set(node.is_current()).await;
    }
}
