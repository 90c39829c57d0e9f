//! A server at the other end of a channel, for the subcommands that talk to one.

use anyhow::Context;
use bytes::{Buf, BufMut, Bytes};
use futures_util::future::BoxFuture;
use prost::{Message, Name};
use tonic::client::Grpc;
use tonic::codec::{DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Status, Streaming};

use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::*;
use crate::net::{self, ClientTls};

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

fn path(rpc: &str) -> PathAndQuery {
    format!("/fourfold.v1.{rpc}").try_into().expect("an RPC's name is ASCII")
}

type ReplyDecoder = fn(&[u8]) -> Result<Response>;

macro_rules! translate {
    ($($rpc:literal $variant:ident($request:ident) -> $response:ident [$($id:ident)?];)*) => {
        /// The command's own call, its request there, and what reads its reply.
        fn translate(request: Request) -> (&'static str, Vec<u8>, ReplyDecoder) {
            match request {
                $(Request::$variant(request) => {
                    ($rpc, request.encode_to_vec(), |reply| decode_reply::<$response>(reply).map(Response::from))
                })*
            }
        }
    };
}
with_commands!(translate);

/// The call has been made by then.
fn decode_reply<T: Message + Default>(reply: &[u8]) -> Result<T> {
    T::decode(reply).map_err(|error| Reason::OutcomeUnknown.error(error.to_string()))
}

impl Remote {
    /// `address` is `host:port`, or a URL.
    pub async fn connect(address: &str, dial: &Dial) -> anyhow::Result<Self> {
        let header = dial.token.as_ref().map(|token| format!("Bearer {}", token.trim()).parse());
        let mut authorization: Option<AsciiMetadataValue> =
            header.transpose().context("the token is not ASCII text")?;
        authorization.iter_mut().for_each(|header| header.set_sensitive(true));
        let connect =
            async { Ok(net::connect(&net::endpoint(address, dial.tls.as_ref())?).await?) };
        let channel = connect.await.map_err(|error: anyhow::Error| root_cause(&*error));
        Ok(Self {
            channel: channel.with_context(|| format!("cannot reach Fourfold at {address}"))?,
            authorization,
        })
    }

    /// Makes the command's own call.
    pub async fn execute(&self, command: Command) -> Result<Response> {
        let request = command.request.ok_or_else(|| Error::invalid("request", "is required"))?;
        let (rpc, request, decode) = translate(request);
        decode(&self.exchange(rpc, request).await?)
    }

    pub async fn call<C: Call>(&self, request: C) -> Result<C::Response> {
        let response = self.execute(request.into()).await?;
        Ok(C::response(response).expect("a command has its own kind of response"))
    }

    pub async fn execute_batch(&self, commands: Vec<Command>) -> Result<ExecuteResponse> {
        self.unary("BatchService/Execute", ExecuteRequest { commands, ..Default::default() }).await
    }

    /// `rpc` is as short as "AdminService/Status".
    pub async fn unary<Out: Message, In: Name + Default>(
        &self,
        rpc: &str,
        request: Out,
    ) -> Result<In> {
        decode_reply(&self.exchange(rpc, request.encode_to_vec()).await?)
    }

    /// On bytes, so that tonic's client is compiled once and not for each call.
    fn exchange(&self, rpc: &str, request: Vec<u8>) -> BoxFuture<'_, Result<Bytes>> {
        let path = path(rpc);
        let request = self.request(request);
        Box::pin(async {
            Ok(self.ready().await?.unary(request, path, Encoded).await?.into_inner())
        })
    }

    pub async fn open<Out: Message + 'static, In: Name + Default + 'static>(
        &self,
        rpc: &str,
        request: Out,
    ) -> Result<Streaming<In>> {
        let path = path(rpc);
        let request = self.request(request);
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

/// The codec for messages that the caller encodes and decodes.
struct Encoded;

impl tonic::codec::Codec for Encoded {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
