//! How Redis is reached. No error shows the URL, which may hold a password.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use redis::{Client, ClientTlsConfig, ConnectionInfo, TlsCertificates};

use crate::net::without_bom;

#[derive(clap::Args)]
pub struct DialFlags {
    /// The Redis to copy from, or any node of a cluster, as redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE].
    /// With rediss://, TLS by the system's roots
    #[arg(long, env = "FOURFOLD_IMPORT_FROM", value_name = "URL", hide_env_values = true)]
    from: String,

    /// Use TLS to Redis, and trust this CA
    #[arg(long, env = "FOURFOLD_IMPORT_FROM_CACERT", value_name = "FILE")]
    from_cacert: Option<PathBuf>,

    /// Use TLS to Redis, and show this certificate
    #[arg(long, env = "FOURFOLD_IMPORT_FROM_CERT", value_name = "FILE", requires = "from_key")]
    from_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, env = "FOURFOLD_IMPORT_FROM_KEY", value_name = "FILE", requires = "from_cert")]
    from_key: Option<PathBuf>,
}

fn read_pem(path: &Path) -> anyhow::Result<Vec<u8>> {
    let pem = without_bom(&fs_err::read(path)?).to_vec();
    // An empty list of CAs would be taken, and then trust nothing.
    let is_pem = String::from_utf8_lossy(&pem).contains("-----BEGIN ");
    ensure!(is_pem, "{} is not in PEM", path.display());
    Ok(pem)
}

impl DialFlags {
    pub fn connection_info(&self) -> anyhow::Result<ConnectionInfo> {
        let certificates = self.certificates()?;
        let scheme = if certificates.is_some() { "rediss" } else { "redis" };
        let from = &self.from;
        let url = if from.contains("://") { from.clone() } else { format!("{scheme}://{from}") };
        let client = match certificates {
            Some(certificates) => Client::build_with_tls(url, certificates)
                .context("cannot use --from with these certificates")?,
            None => Client::open(url).context("--from is not a Redis URL")?,
        };
        Ok(client.get_connection_info().clone())
    }

    fn certificates(&self) -> anyhow::Result<Option<TlsCertificates>> {
        let root_cert = self.from_cacert.as_deref().map(read_pem).transpose()?;
        let client_tls = match self.from_cert.as_deref().zip(self.from_key.as_deref()) {
            Some((cert, key)) => {
                Some(ClientTlsConfig { client_cert: read_pem(cert)?, client_key: read_pem(key)? })
            }
            None => None,
        };
        let has_any = root_cert.is_some() || client_tls.is_some();
        Ok(has_any.then_some(TlsCertificates { client_tls, root_cert }))
    }
}
