//! A server at the other end of a channel, for the subcommands that talk to one.

use anyhow::Context;
use prost::{Message, Name};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};

use super::Codec;
use super::connection::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::*;
use crate::net::ClientTls;

const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

#[derive(Clone)]
pub struct Remote {
    channel: Channel,
    authorization: Option<AsciiMetadataValue>,
}

/// What a connection needs besides its address.
#[derive(Default)]
pub struct Dial {
    pub tls: Option<ClientTls>,
    pub token: Option<String>,
}

pub(super) fn url(address: &str, is_secure: bool) -> String {
    match (address.contains("://"), is_secure) {
        (true, _) => address.into(),
        (false, true) => format!("https://{address}"),
        (false, false) => format!("http://{address}"),
    }
}

pub fn endpoint(address: &str, tls: Option<&ClientTls>) -> anyhow::Result<Endpoint> {
    let url = url(address, tls.is_some());
    let endpoint = Endpoint::from_shared(url.clone())?
        .connect_timeout(CONNECT_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    if !url.starts_with("https://") {
        anyhow::ensure!(tls.is_none(), "certificates were given, and the URL is not https");
        return Ok(endpoint);
    }
    Ok(endpoint.tls_config(tls.cloned().unwrap_or_default().load()?)?)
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
    pub async fn connect(address: &str, dial: &Dial) -> anyhow::Result<Self> {
        let header = dial.token.as_ref().map(|token| format!("Bearer {}", token.trim()).parse());
        let mut authorization: Option<AsciiMetadataValue> =
            header.transpose().context("the token is not ASCII text")?;
        authorization.iter_mut().for_each(|header| header.set_sensitive(true));
        let connect = async { Ok(endpoint(address, dial.tls.as_ref())?.connect().await?) };
        let channel = connect.await.map_err(|error: anyhow::Error| root_cause(&*error));
        Ok(Self {
            channel: channel.with_context(|| format!("cannot reach Fourfold at {address}"))?,
            authorization,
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
    pub async fn unary<Out: Message + 'static, In: Name + Default + 'static>(
        &self,
        rpc: impl std::fmt::Display,
        request: Out,
    ) -> Result<In> {
        let (path, request) = (path(rpc), self.request(request));
        Ok(self.ready().await?.unary(request, path, Codec::default()).await?.into_inner())
    }

    pub async fn open<Out: Message + 'static, In: Name + Default + 'static>(
        &self,
        rpc: &str,
        request: Out,
    ) -> Result<Streaming<In>> {
        let (path, request) = (path(rpc), self.request(request));
        Ok(self
            .ready()
            .await?
            .server_streaming(request, path, Codec::default())
            .await?
            .into_inner())
    }

    fn request<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        if let Some(header) = &self.authorization {
            request.metadata_mut().insert("authorization", header.clone());
        }
        request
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
