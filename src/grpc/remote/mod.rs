//! A server at the other end of a channel, or any node of a cluster, for the subcommands that talk to one.
//!
//! - `nodes`: which address takes a call, and when the next is tried. `repeats`: what makes that safe.
//! - `link`: the channel to one address. `encoded`: messages as bytes.

mod encoded;
mod link;
mod nodes;
mod repeats;

use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use prost::{Message, Name};
use tonic::Streaming;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::AsciiMetadataValue;

use self::encoded::Encoded;
use self::link::ready;
use self::nodes::Nodes;
use self::repeats::Repeat;
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::*;
use crate::net::ClientTls;

#[derive(Clone)]
pub struct Remote {
    nodes: Arc<Nodes>,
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
    /// Each address is `host:port` or a URL. Several, with commas between them, must be of one cluster.
    pub async fn connect(addresses: &str, dial: &Dial) -> anyhow::Result<Self> {
        let header = dial.token.as_ref().map(|token| format!("Bearer {}", token.trim()).parse());
        let mut authorization: Option<AsciiMetadataValue> =
            header.transpose().context("the token is not ASCII text")?;
        authorization.iter_mut().for_each(|header| header.set_sensitive(true));
        Ok(Self {
            nodes: Nodes::connect(addresses, dial.tls.as_ref()).await?.into(),
            authorization,
        })
    }

    /// The one that answered last.
    pub fn address(&self) -> &str {
        self.nodes.address()
    }

    /// Goes to a node that has a majority, if there is one, and gives its view of the cluster. One that
    /// has none refuses most calls, which then go on by themselves, but answers Status and Overview.
    pub async fn find_majority(&self) -> Result<GetClusterResponse> {
        let mut others = self.nodes.len() - 1;
        loop {
            let cluster: GetClusterResponse =
                self.unary("ClusterService/GetCluster", GetClusterRequest {}).await?;
            if cluster.has_quorum() || others == 0 {
                return Ok(cluster);
            }
            others -= 1;
            self.nodes.move_on();
        }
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
    fn exchange<'a>(&'a self, rpc: &'a str, request: Vec<u8>) -> BoxFuture<'a, Result<Bytes>> {
        Box::pin(async move {
            let (repeat, request) = self.prepare(rpc, request);
            let call = |channel| async {
                let request = self.request(request.clone());
                ready(channel).await?.unary(request, path(rpc), Encoded).await
            };
            Ok(self.nodes.call(repeat, call).await?.into_inner())
        })
    }

    /// Once it has started, a stream stays with its node.
    pub async fn open<Out: Message + Clone + 'static, In: Name + Default + 'static>(
        &self,
        rpc: &str,
        request: Out,
    ) -> Result<Streaming<In>> {
        let (repeat, _) = self.prepare(rpc, request.encode_to_vec());
        let call = |channel| async {
            let request = self.request(request.clone());
            ready(channel).await?.server_streaming(request, path(rpc), Codec::default()).await
        };
        Ok(self.nodes.call(repeat, call).await?.into_inner())
    }

    fn prepare(&self, rpc: &str, request: Vec<u8>) -> (Repeat, Bytes) {
        if self.nodes.are_several() {
            repeats::prepare(rpc, request)
        } else {
            (Repeat::Unsafe, request.into())
        }
    }

    fn request<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        if let Some(header) = &self.authorization {
            request.metadata_mut().insert("authorization", header.clone());
        }
        request
    }
}
