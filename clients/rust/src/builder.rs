//! A client's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tonic::Status;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Endpoint;

#[cfg(feature = "tls")]
use crate::ClientTlsConfig;
use crate::connections::Connections;
use crate::router::Router;
use crate::{Client, Error, Result};

/// A frozen node is left after 4 s: by these two while a call is open, or else while connecting.
const PING_INTERVAL: Duration = Duration::from_millis(1500);
const PING_TIMEOUT: Duration = Duration::from_millis(2500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// The most that is buffered for a stream that nobody polls.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// Far above a stream's window, so that stalled readers do not hold up the other calls.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// The settings of a [`Client`], from [`Client::builder`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    addresses: Vec<String>,
    token: Option<String>,
    #[cfg(feature = "tls")]
    tls: Option<ClientTlsConfig>,
    local_reads: bool,
    pipelining: bool,
    direct_routing: bool,
    retry_budget: Duration,
    heartbeat_timeout: Duration,
}

impl ClientBuilder {
    pub(crate) fn new(addresses: Vec<String>) -> Self {
        Self {
            addresses,
            token: None,
            #[cfg(feature = "tls")]
            tls: None,
            local_reads: false,
            pipelining: false,
            direct_routing: true,
            retry_budget: Duration::from_secs(60),
            heartbeat_timeout: Duration::from_secs(25),
        }
    }

    /// Sends this bearer token with every call.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Connects with TLS. Without this, only `https` addresses do, and trust the system's roots.
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: ClientTlsConfig) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Sends `fourfold-read: local`. In a cluster, reads may then be stale but need no majority.
    pub fn local_reads(self, local_reads: bool) -> Self {
        Self { local_reads, ..self }
    }

    /// Sends small calls over one `BatchService/Pipeline` stream, which is several times as fast when
    /// many are made at once. It is off by default, since a mesh's rules then see only that stream.
    pub fn pipelining(self, pipelining: bool) -> Self {
        Self { pipelining, ..self }
    }

    /// In a split cluster, a call goes to the leader of its key's partition if that node can be
    /// reached. It is on by default. With it off, every call goes to the given addresses.
    pub fn direct_routing(self, direct_routing: bool) -> Self {
        Self { direct_routing, ..self }
    }

    /// How long after its first failure a call is still sent again. The default is 60 s, and zero
    /// turns retries off. Keep it below the server's `--request-window`.
    pub fn retry_budget(self, retry_budget: Duration) -> Self {
        Self { retry_budget, ..self }
    }

    /// How long a reader or consumer waits for a frame before it reconnects. The default is 25 s,
    /// and an idle server sends one every 10 s.
    pub fn heartbeat_timeout(self, heartbeat_timeout: Duration) -> Self {
        Self { heartbeat_timeout, ..self }
    }

    /// Checks the settings and makes the client, which connects at its first call.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn build(self) -> Result<Client> {
        if self.addresses.is_empty() {
            return Err(invalid("there must be at least one address"));
        }
        if self.heartbeat_timeout.is_zero() {
            return Err(invalid("the heartbeat timeout must be above zero"));
        }
        let endpoints = self.addresses.iter().map(|it| self.endpoint(it)).collect::<Result<_>>()?;
        let authorization = self.token.as_deref().map(authorization).transpose()?;
        let router = Router::new(Connections::new(endpoints), self.clone(), self.direct_routing);
        Ok(Client {
            authorization,
            router: Arc::new(router),
            local_reads: self.local_reads,
            pipelining: self.pipelining,
            retry_budget: self.retry_budget,
            heartbeat_timeout: self.heartbeat_timeout,
            timeout: None,
        })
    }

    /// For an address from the cluster's map. It gets TLS if any of the user's addresses has it.
    pub(crate) fn direct_endpoint(&self, address: &str) -> Result<Endpoint> {
        if self.addresses.iter().any(|it| it.starts_with("https://")) {
            return self.endpoint(&format!("https://{address}"));
        }
        self.endpoint(address)
    }

    fn endpoint(&self, address: &str) -> Result<Endpoint> {
        Ok(self
            .secured_endpoint(address)?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES))
    }

    #[cfg(feature = "tls")]
    fn secured_endpoint(&self, address: &str) -> Result<Endpoint> {
        if self.tls.is_none() && !address.starts_with("https://") {
            return parse("http", address);
        }
        let tls = self.tls.clone().unwrap_or_else(|| ClientTlsConfig::new().with_native_roots());
        // The endpoint's own timeout ends before the handshake, which a frozen node never answers.
        let tls = tls.timeout(CONNECT_TIMEOUT);
        parse("https", address)?.tls_config(tls).map_err(|error| {
            let mut status = Status::invalid_argument("the TLS settings cannot be used");
            status.set_source(Arc::new(error));
            status.into()
        })
    }

    #[cfg(not(feature = "tls"))]
    fn secured_endpoint(&self, address: &str) -> Result<Endpoint> {
        parse("http", address)
    }
}

/// Refuses any other scheme, since tonic ignores TLS settings for an `http` URL.
fn parse(scheme: &str, address: &str) -> Result<Endpoint> {
    let (given, authority) = address.split_once("://").unwrap_or((scheme, address));
    Endpoint::from_shared(format!("{scheme}://{authority}"))
        .ok()
        .filter(|it| given == scheme && it.uri().host().is_some_and(|host| !host.is_empty()))
        .ok_or_else(|| invalid(format!("{address:?} is not host:port or {scheme}://host:port")))
}

fn authorization(token: &str) -> Result<AsciiMetadataValue> {
    let mut value = AsciiMetadataValue::try_from(format!("Bearer {token}"))
        .map_err(|_| invalid("the token has a character that a header cannot hold"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn invalid(message: impl Into<String>) -> Error {
    Status::invalid_argument(message).into()
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}
