//! A server at the other end of a channel, for the subcommands that talk to one.

use anyhow::Context;
use prost::Message;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};

use super::Codec;
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::*;

const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

#[derive(Clone)]
pub struct Remote {
    channel: Channel,
}

fn path(rpc: impl std::fmt::Display) -> PathAndQuery {
    format!("/fourfold.v1.{rpc}").try_into().expect("an RPC's name is ASCII")
}

macro_rules! execute {
    ($($kind:ident $variant:ident($request:ident) -> $response:ident;)*) => {
        impl Remote {
            /// Makes the command's own call.
            pub async fn execute(&self, command: Command) -> Result<Response> {
                match command.rpc().zip(command.request) {
                    $(Some((rpc, Request::$variant(request))) => {
                        Box::pin(self.unary(rpc, request)).await.map(Response::$variant)
                    })*
                    None => Err(Error::invalid("request", "is required")),
                }
            }
        }
    };
}
with_commands!(execute);

impl Remote {
    /// `address` is `host:port`, or a URL.
    pub async fn connect(address: &str) -> anyhow::Result<Self> {
        let url =
            if address.contains("://") { address.into() } else { format!("http://{address}") };
        let connect =
            async { Endpoint::from_shared(url)?.connect_timeout(CONNECT_TIMEOUT).connect().await };
        let channel = connect.await.map_err(|error| root_cause(&error));
        Ok(Self {
            channel: channel.with_context(|| format!("cannot reach Fourfold at {address}"))?,
        })
    }

    pub async fn call<C: Call>(&self, request: C) -> Result<C::Response> {
        let response = self.execute(request.into()).await?;
        Ok(C::response(response).expect("a command has its own kind of response"))
    }

    pub async fn execute_batch(&self, commands: Vec<Command>) -> Result<ExecuteResponse> {
        self.unary("BatchService/Execute", ExecuteRequest { commands, ..Default::default() }).await
    }

    /// `rpc` is as short as "AdminService/Status".
    pub async fn unary<Out: Message + 'static, In: Message + Default + 'static>(
        &self,
        rpc: impl std::fmt::Display,
        request: Out,
    ) -> Result<In> {
        let (path, request) = (path(rpc), tonic::Request::new(request));
        Ok(self.ready().await?.unary(request, path, Codec::default()).await?.into_inner())
    }

    pub async fn open<Out: Message + 'static, In: Message + Default + 'static>(
        &self,
        rpc: &str,
        request: Out,
    ) -> Result<Streaming<In>> {
        let (path, request) = (path(rpc), tonic::Request::new(request));
        Ok(self
            .ready()
            .await?
            .server_streaming(request, path, Codec::default())
            .await?
            .into_inner())
    }

    async fn ready(&self) -> Result<Grpc<Channel>, Status> {
        let mut grpc = Grpc::new(self.channel.clone());
        grpc.ready().await.map_err(|error| Status::unavailable(root_cause(&error).to_string()))?;
        Ok(grpc)
    }
}

/// The layers above it only repeat that there was an error.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> anyhow::Error {
    anyhow::anyhow!("{}", anyhow::Chain::new(error).last().unwrap_or(error))
}
