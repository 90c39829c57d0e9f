//! A tonic server that answers an append and does nothing, to show what the transport allows.

use std::convert::Infallible;
use std::net::SocketAddr;

use fourfold::api::{StreamServiceAddRequest, StreamServiceAddResponse};
use tonic::server::Grpc;
use tonic::transport::Server;
use tonic::{Request, Response};
use tower::service_fn;

#[tokio::main]
pub async fn serve(address: SocketAddr) -> anyhow::Result<()> {
    let add = |request: Request<StreamServiceAddRequest>| {
        let ids = request.get_ref().entries.iter().map(|_| "1800000000000-0".into()).collect();
        std::future::ready(Ok(Response::new(StreamServiceAddResponse {
            ids,
            ..Default::default()
        })))
    };
    let answer = move |request| async move {
        Ok::<_, Infallible>(
            Grpc::new(tonic_prost::ProstCodec::default()).unary(service_fn(add), request).await,
        )
    };
    Ok(Server::builder().serve(address, service_fn(answer)).await?)
}
