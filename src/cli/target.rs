//! The flags of every subcommand that talks to a server.

use std::path::PathBuf;

use crate::grpc::{Dial, Remote};
use crate::net::ClientTls;

#[derive(clap::Args)]
pub struct Target {
    /// The server's gRPC address, or several of one cluster, with commas. With https:// before it, TLS by the system's roots
    #[arg(
        long,
        env = "FOURFOLD_ADDR",
        global = true,
        value_name = "ADDR",
        default_value = "127.0.0.1:50051"
    )]
    addr: Vec<String>,

    /// The token. Other users of this machine can see a flag, and not the variable
    #[arg(long, global = true, env = "FOURFOLD_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// Use TLS, and trust this CA
    #[arg(long, env = "FOURFOLD_CACERT", global = true, value_name = "FILE")]
    cacert: Option<PathBuf>,

    /// Use TLS, and show this certificate
    #[arg(
        long,
        env = "FOURFOLD_CERT",
        global = true,
        value_name = "FILE",
        requires = "private_key"
    )]
    cert: Option<PathBuf>,

    /// The certificate's private key
    #[arg(
        long = "key",
        env = "FOURFOLD_KEY",
        global = true,
        value_name = "FILE",
        requires = "cert"
    )]
    private_key: Option<PathBuf>,
}

impl Target {
    pub async fn connect(&self) -> anyhow::Result<Remote> {
        let tls = ClientTls {
            ca: self.cacert.clone(),
            cert_and_key: self.cert.clone().zip(self.private_key.clone()),
        };
        let tls = Some(tls).filter(|it| it.ca.is_some() || it.cert_and_key.is_some());
        Remote::connect(&self.addr.join(","), &Dial { tls, token: self.token.clone() }).await
    }
}
