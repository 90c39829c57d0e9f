//! The addresses to listen on, and whether it is safe to.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::OptionFuture;

use super::listener::{ConnectionLimit, Listener};
use super::tls::ServerTls;
use crate::grpc::Traces;
use crate::node::Settings;

/// Scrapers have a limit of their own, so that a server that is full can still be watched.
const METRICS_CONNECTIONS: usize = 32;
/// Each other node keeps three, and opens a few more at times.
const PEER_CONNECTIONS: usize = 256;

/// Addresses are `host:port`. Port 0 takes any that is free.
#[derive(Clone, Debug)]
pub struct Listen {
    pub grpc: String,
    /// Where clients reach `grpc`, if that is not plain from it.
    pub advertise: Option<String>,
    pub resp: Option<String>,
    pub metrics: Option<String>,
    /// Set exactly if the node is part of a cluster.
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
}

pub(super) struct Listeners {
    pub grpc: Listener,
    pub resp: Option<Listener>,
    pub metrics: Option<Listener>,
    pub peer: Option<Listener>,
    pub clients: ConnectionLimit,
}

impl Listen {
    pub fn new(grpc: &str) -> Self {
        Self {
            grpc: grpc.into(),
            advertise: None,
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

    /// With no host, clients are to take that of the node's peer address.
    pub(super) fn advertised(&self, bound: SocketAddr) -> String {
        let plain = || match bound.ip() {
            // A certificate is more likely to name the peers' host than a number.
            ip if ip.is_unspecified() || self.tls.is_some() => format!(":{}", bound.port()),
            _ => bound.to_string(),
        };
        self.advertise.clone().unwrap_or_else(plain)
    }

    pub(super) async fn check_exposure(&self, settings: &Settings) -> anyhow::Result<()> {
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

    pub(super) async fn bind(&self) -> anyhow::Result<Listeners> {
        let clients = ConnectionLimit::new(self.max_connections);
        let bind = async |address: &Option<String>, limit: ConnectionLimit| {
            let bound = address.as_deref().map(|it| Listener::bind(it, self.tls.clone(), limit));
            OptionFuture::from(bound).await.transpose()
        };
        let peer = self.peer.as_ref().map(|it| {
            Listener::bind(&it.address, it.tls.clone(), ConnectionLimit::new(PEER_CONNECTIONS))
        });
        Ok(Listeners {
            peer: OptionFuture::from(peer).await.transpose()?,
            grpc: Listener::bind(&self.grpc, self.tls.clone(), clients.clone()).await?,
            resp: bind(&self.resp, clients.clone()).await?,
            metrics: bind(&self.metrics, ConnectionLimit::new(METRICS_CONNECTIONS)).await?,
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
