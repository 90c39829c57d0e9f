//! The services that every gRPC server has: health and reflection.

use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::api::DESCRIPTORS;
use crate::api::schema::Rpc;

pub struct Health {
    reporter: HealthReporter,
}

impl Health {
    /// For the server and for each service.
    pub async fn set(&self, is_serving: bool) {
        let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in Rpc::services().chain([""]) {
            self.reporter.set_service_status(service, status).await;
        }
    }
}

pub fn routes() -> (Routes, Health) {
    let (reporter, health_service) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = Routes::new(health_service)
        .add_service(reflection().build_v1().expect("the descriptors were compiled"))
        .add_service(reflection().build_v1alpha().expect("the descriptors were compiled"));
    (routes.prepare(), Health { reporter })
}
