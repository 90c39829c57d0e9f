//! The gRPC front: a service for each family, with health and reflection beside them.

mod codec;
mod connection;
mod edge;
mod remote;
mod reply;
mod services;
mod status;
mod traces;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic::server::NamedService;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

pub use codec::Codec;
pub use connection::converse;
use edge::Edge;
pub use edge::credential;
pub use remote::{Dial, Remote, endpoint};
pub use services::Answered;
use services::Front;
pub use traces::Traces;

use crate::api::REQUEST_BYTES_MAX;
use crate::api::admin_service_server::AdminServiceServer;
use crate::api::batch_service_server::BatchServiceServer;
use crate::api::bitmap_service_server::BitmapServiceServer;
use crate::api::cluster_service_server::{ClusterService, ClusterServiceServer};
use crate::api::geo_service_server::GeoServiceServer;
use crate::api::hyper_log_log_service_server::HyperLogLogServiceServer;
use crate::api::key_service_server::KeyServiceServer;
use crate::api::stream_service_server::StreamServiceServer;
use crate::net::Listener;
use crate::node::{Caller, Node};

/// Where pages are cut. The item that crosses it still leaves a reply far below 4 MiB.
pub const REPLY_BYTES: u64 = 1 << 20;

/// What the health service says, of the server and of each service.
pub struct Health {
    reporter: HealthReporter,
    services: Vec<&'static str>,
}

impl Health {
    pub async fn set(&self, is_serving: bool) {
        let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in self.services.iter().chain(&[""]) {
            self.reporter.set_service_status(service, status).await;
        }
    }
}

/// Gives the health to set, and a task that serves until `closing` and the calls then in progress.
pub fn serve(
    listener: Listener,
    node: Arc<Node>,
    cluster: impl ClusterService,
    traces: Traces,
    closing: CancellationToken,
) -> (Health, impl Future<Output = ()>) {
    let (routes, health) = routes(node.clone(), cluster);
    let edge = Arc::new(Edge { node, routes, traces });
    let task = listener.serve(closing.clone(), move |connection, admission| {
        let edge = edge.clone();
        converse(connection, closing.clone(), move |request| {
            edge.clone().answer(request, admission.clone())
        })
    });
    (health, task)
}

fn routes<C: ClusterService>(node: Arc<Node>, cluster: C) -> (Routes, Health) {
    let front = Arc::new(Front { caller: Caller::new(node, REPLY_BYTES) });
    let (reporter, health_service) = tonic_health::server::health_reporter();
    let mut routes = Routes::builder();
    let mut services = Vec::new();
    macro_rules! serve {
        ($($server:ident),*) => {$(
            routes.add_service($server::from_arc(front.clone()).max_decoding_message_size(REQUEST_BYTES_MAX));
            services.push($server::<Front>::NAME);
        )*};
    }
    serve!(BitmapServiceServer, HyperLogLogServiceServer, GeoServiceServer, StreamServiceServer);
    serve!(KeyServiceServer, BatchServiceServer, AdminServiceServer);
    routes.add_service(ClusterServiceServer::new(cluster));
    services.push(ClusterServiceServer::<C>::NAME);

    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(crate::api::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    routes
        .add_service(health_service)
        .add_service(reflection().build_v1().expect("the descriptors were compiled"))
        .add_service(reflection().build_v1alpha().expect("the descriptors were compiled"));
    (routes.routes().prepare(), Health { reporter, services })
}
