//! A tonic server that answers small writes and does nothing, to show what the transport allows.

use std::convert::Infallible;
use std::net::SocketAddr;

use fourfold::api::*;
use prost::Message;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::transport::Server;
use tower::service_fn;

#[tokio::main]
pub async fn serve(address: SocketAddr) -> anyhow::Result<()> {
    let route = |request: http::Request<Body>| async move {
        Ok::<_, Infallible>(match request.uri().path() {
            "/fourfold.v1.BitmapService/SetBit" => {
                answer::<SetBitRequest>(request, SetBitResponse::default()).await
            }
            "/fourfold.v1.HyperLogLogService/Add" => {
                answer::<HyperLogLogServiceAddRequest>(request, <_>::default()).await
            }
            "/fourfold.v1.GeoService/Add" => {
                answer::<GeoServiceAddRequest>(request, <_>::default()).await
            }
            _ => {
                let ids = vec!["1800000000000-0".into()];
                let added = StreamServiceAddResponse { ids, ..Default::default() };
                answer::<StreamServiceAddRequest>(request, added).await
            }
        })
    };
    Ok(Server::builder().serve(address, service_fn(route)).await?)
}

async fn answer<C>(request: http::Request<Body>, response: C::Response) -> http::Response<Body>
where
    C: Call<Response: Message + 'static> + Message + Default + 'static,
{
    let mut response = Some(response);
    let handler = service_fn(move |_: tonic::Request<C>| {
        std::future::ready(Ok(tonic::Response::new(response.take().expect("it is called once"))))
    });
    Grpc::new(tonic_prost::ProstCodec::default()).unary(handler, request).await
}
