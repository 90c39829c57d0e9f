//! Every service under its name, and what the health service says of each.

use std::sync::Arc;

use tonic::server::NamedService;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::services::Services;
use crate::api::*;
use crate::node::{Caller, Node};

/// Where pages are cut. The item that crosses it still leaves a reply far below 4 MiB.
pub const REPLY_BYTES: u64 = crate::node::PAGE_BYTES;

pub struct Health {
    reporter: HealthReporter,
    services: Vec<&'static str>,
}

impl Health {
    /// For the server and for each service.
    pub async fn set(&self, is_serving: bool) {
        let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in self.services.iter().chain(&[""]) {
            self.reporter.set_service_status(service, status).await;
        }
    }
}

pub fn routes(node: Arc<Node>) -> (Routes, Health) {
    let handlers = Arc::new(Services { caller: Caller::new(node, REPLY_BYTES) });
    let mut routes = Routes::builder();
    let mut services = Vec::new();
    macro_rules! serve {
        ($($module:ident::$service:ident $server:ident $([$($calls:tt)*])*)*) => {$(
            let server = $module::$server::from_arc(handlers.clone());
            routes.add_service(server.max_decoding_message_size(REQUEST_BYTES_MAX));
            services.push($module::$server::<Services>::NAME);
        )*};
    }
    with_services!(serve);
    serve! {
        batch_service_server::BatchService BatchServiceServer
        admin_service_server::AdminService AdminServiceServer
        cluster_service_server::ClusterService ClusterServiceServer
    }

    let (reporter, health_service) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    routes
        .add_service(health_service)
        .add_service(reflection().build_v1().expect("the descriptors were compiled"))
        .add_service(reflection().build_v1alpha().expect("the descriptors were compiled"));
    (routes.routes().prepare(), Health { reporter, services })
}
