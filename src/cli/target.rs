//! The flags of every subcommand that talks to a server.

use crate::grpc::Remote;

#[derive(clap::Args)]
pub struct Target {
    /// The server's gRPC address
    #[arg(long, env = "FOURFOLD_ADDR", value_name = "ADDR", default_value = "127.0.0.1:50051")]
    pub addr: String,
}

impl Target {
    pub async fn connect(&self) -> anyhow::Result<Remote> {
        Remote::connect(&self.addr).await
    }
}
