//! A client's TLS, from PEM files.

use std::path::PathBuf;

use tonic::transport::{Certificate, ClientTlsConfig, Identity};

pub fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

/// The files of a client, which are read for each connection.
#[derive(Clone, Debug, Default)]
pub struct ClientTls {
    /// The default is the system's roots.
    pub ca: Option<PathBuf>,
    pub cert_and_key: Option<(PathBuf, PathBuf)>,
}

impl ClientTls {
    pub fn load(&self) -> std::io::Result<ClientTlsConfig> {
        let read = |path| fs_err::read(path).map(|pem| without_bom(&pem).to_vec());
        let config = match &self.ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(ca)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        Ok(match &self.cert_and_key {
            Some((cert, key)) => config.identity(Identity::from_pem(read(cert)?, read(key)?)),
            None => config,
        })
    }
}
