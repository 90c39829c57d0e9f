//! Prometheus metrics over HTTP, under the same TLS and tokens as every other call.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use super::listener::{ConnectionLimit, Listener};
use super::partition_metrics::register_partitions;
use super::reload::failed_reloads;
use super::stream_metrics::{register_groups, register_streams};
use crate::api::{self, GetClusterResponse, OverviewRequest, RELEASE, Reason};
use crate::format::Version;
use crate::node::{Caller, Node, usage};

/// Only so many groups and streams have series of their own.
const OVERVIEW: OverviewRequest = OverviewRequest { keys: 0, groups: 1000, streams: 1000 };
/// Room for them all, unless their names take hundreds of bytes.
const OVERVIEW_BYTES: u64 = 4 << 20;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What is reported on.
#[derive(Clone)]
struct Subject {
    node: Arc<Node>,
    clients: ConnectionLimit,
}

pub async fn serve(
    listener: Listener,
    node: Arc<Node>,
    clients: ConnectionLimit,
    closing: CancellationToken,
) {
    let subject = Subject { node, clients };
    let serving = listener.serve(closing.clone(), move |connection, admission| {
        let subject = subject.clone();
        let service =
            service_fn(move |request| answer(request, admission.clone(), subject.clone()));
        async move {
            let builder = auto::Builder::new(TokioExecutor::new());
            builder
                .serve_connection(TokioIo::new(connection), service)
                .await
                .map_err(io::Error::other)
        }
    });
    closing.run_until_cancelled(serving).await;
}

async fn answer(
    request: Request<Incoming>,
    admission: api::Result<()>,
    subject: Subject,
) -> Result<Response<String>, Infallible> {
    let mut caller = Caller::new(subject.node.clone(), OVERVIEW_BYTES);
    caller.credential = crate::grpc::credential(request.headers());
    let is_wanted = request.uri().path() == "/metrics";
    let scraped = async {
        admission?;
        scrape(&caller, &subject).await
    };
    let (status, text) = match scraped.await {
        Ok(text) if is_wanted => (StatusCode::OK, text),
        Ok(_) => (StatusCode::NOT_FOUND, "the metrics are at /metrics\n".into()),
        Err(error) if error.reason == Reason::Unauthenticated => {
            (StatusCode::UNAUTHORIZED, format!("{error}\n"))
        }
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
    };
    let kind = if status.is_success() { OPEN_METRICS } else { "text/plain; charset=utf-8" };
    Ok(Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, kind)
        .body(text)
        .expect("the headers are fixed"))
}

async fn scrape(caller: &Caller, subject: &Subject) -> api::Result<String> {
    let status = caller.status()?;
    let overview = caller.overview_of_own_replicas(OVERVIEW).await?;
    let mut registry = Registry::with_prefix("fourfold");
    caller.node().meters.register(&mut registry);
    caller.node().replicas.register_metrics(&mut registry);
    let gauges = [
        ("applied_index", "The last log record applied", status.applied_index),
        ("checkpoint_index", "The last log record in a checkpoint", status.checkpoint_index),
        ("data_bytes", "Memory that keys and values hold", status.data_bytes),
        ("max_memory_bytes", "The --max-memory in force", status.max_memory_bytes),
        ("resident_bytes", "Resident memory of the process", status.resident_bytes),
        (
            "in_flight_bytes",
            "Requests being served and replies not yet sent",
            status.in_flight_bytes,
        ),
        ("free_disk_bytes", "Free space for the data directory", status.free_disk_bytes),
        ("min_free_disk_bytes", "Growth is refused below this", status.min_free_disk_bytes),
        ("descriptors", "Open files and sockets", usage::descriptors()),
        (
            "connections",
            "Open gRPC and RESP connections",
            Some(subject.clients.open_connections() as u64),
        ),
        ("subscriptions", "Open subscriptions and blocked reads", status.subscriptions),
        (
            "failed_reloads",
            "Tokens or certificates whose files cannot be used",
            Some(failed_reloads()),
        ),
        ("groups", "Consumer groups, with those that have no series", overview.group_count),
    ];
    for (name, help, value) in gauges {
        value
            .into_iter()
            .for_each(|value| registry.register(name, help, ConstGauge::new(value as i64)));
    }
    register_groups(&mut registry, &overview.groups);
    register_streams(&mut registry, &overview.streams);
    register_cluster(&mut registry, caller.node().replicas.root().replication.view());
    register_partitions(&mut registry, &caller.partitions()?);
    let mut text = String::new();
    encode(&mut text, &registry).expect("a string takes all that is written to it");
    Ok(text)
}

fn register_cluster(registry: &mut Registry, view: GetClusterResponse) {
    let [role, lag] = [(); 2].map(|()| Family::<[(&'static str, String); 1], Gauge>::default());
    role.get_or_create(&[("role", view.role().word())]).set(1);
    for (node, records) in view.nodes.iter().filter_map(|it| Some((it.node_id, it.lag?))) {
        lag.get_or_create(&[("node", node.to_string())]).set(records as i64);
    }
    registry.register("cluster_role", "This node's role", role);
    registry.register(
        "cluster_term",
        "It rises with each election",
        ConstGauge::new(view.term() as i64),
    );
    registry.register(
        "cluster_has_quorum",
        "0 while calls are refused",
        ConstGauge::new(i64::from(view.has_quorum())),
    );
    registry.register("cluster_lag_records", "On the leader, what each node lacks", lag);

    type VersionLabels = [(&'static str, String); 1];
    let version = Family::<VersionLabels, Gauge>::default();
    version.get_or_create(&[("version", view.version)]).set(view.format_version.into());
    registry.register("cluster_version", "The format version that the cluster writes", version);
    let node_version = Family::<VersionLabels, Gauge>::default();
    node_version
        .get_or_create(&[("version", RELEASE.into())])
        .set(Version::CURRENT.number().into());
    registry.register(
        "node_version",
        "The newest format version that this node reads",
        node_version,
    );
}
