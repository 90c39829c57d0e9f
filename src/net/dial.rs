//! Channels to other servers.

use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use tonic::transport::{Channel, Endpoint};

use super::http2::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};
use super::resolver::Resolver;
use super::tls::ClientTls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// `address` is `host:port`, or a URL.
pub fn endpoint(address: &str, tls: Option<&ClientTls>) -> anyhow::Result<Endpoint> {
    let url = match (address.contains("://"), tls) {
        (true, _) => address.into(),
        (false, Some(_)) => format!("https://{address}"),
        (false, None) => format!("http://{address}"),
    };
    let is_secure = url.starts_with("https://");
    let endpoint = Endpoint::from_shared(url)?
        .connect_timeout(CONNECT_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    if !is_secure {
        anyhow::ensure!(tls.is_none(), "certificates were given, and the URL is not https");
        return Ok(endpoint);
    }
    Ok(endpoint.tls_config(tls.cloned().unwrap_or_default().load()?)?)
}

pub async fn connect(endpoint: &Endpoint) -> Result<Channel, tonic::transport::Error> {
    endpoint.connect_with_connector(connector()).await
}

/// The first call makes the connection.
pub fn connect_lazily(endpoint: &Endpoint) -> Channel {
    endpoint.connect_with_connector_lazy(connector())
}

fn connector() -> HttpConnector<Resolver> {
    let mut connector = HttpConnector::new_with_resolver(Resolver);
    // Tonic puts TLS on top, so an https URL is right here too.
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector
}
