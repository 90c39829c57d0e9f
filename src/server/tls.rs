//! A listener's TLS, from PEM files.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::reload::watch_files;
use crate::net::without_bom;

/// A listener's certificate, which follows its files. Open connections keep the one they began with.
#[derive(Clone, Debug)]
pub struct ServerTls {
    config: watch::Receiver<Arc<ServerConfig>>,
    pub is_mutual: bool,
}

impl ServerTls {
    /// With `client_ca`, each client must show a certificate that it has signed.
    pub fn watch(cert: PathBuf, key: PathBuf, client_ca: Option<PathBuf>) -> anyhow::Result<Self> {
        let is_mutual = client_ca.is_some();
        let paths = [cert, key].into_iter().chain(client_ca).collect();
        let config = watch_files(paths, |pems| server_config(&pems[0], &pems[1], pems.get(2)))?;
        Ok(Self { config, is_mutual })
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.config.borrow().clone().into()
    }
}

fn server_config(
    cert: &[u8],
    key: &[u8],
    client_ca: Option<&Vec<u8>>,
) -> anyhow::Result<Arc<ServerConfig>> {
    #[expect(
        deprecated,
        reason = "the other provider, with post-quantum key exchange, takes minutes to build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            certificates(pem, "the CA's")?.into_iter().try_for_each(|it| roots.add(it))?;
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?
        }
    };
    // The parser's own errors can quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(without_bom(key)).ok();
    let key = key.context("the key's file has no unencrypted private key in PEM")?;
    let builder = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier);
    let mut config = builder.with_single_cert(certificates(cert, "the certificate's")?, key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config.into())
}

fn certificates(pem: &[u8], whose: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(without_bom(pem)).collect::<Result<Vec<_>, _>>();
    let found = found.unwrap_or_default();
    ensure!(!found.is_empty(), "{whose} file is not a list of certificates in PEM");
    Ok(found)
}
