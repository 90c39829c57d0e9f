//! What a mesh expects: health, deadlines, cancellation and traces.

use fourfold::api::{FetchRequest, ReadRequest};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost::Message;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::support::{
    Authority, Embedded, Process, Standalone, fourfold, quick_directory, soon, typed,
};

#[tokio::test]
async fn health_turns_first_and_calls_go_on_while_draining() {
    let server = Standalone::start(&["--drain-time", "1h"]);
    let client = server.client().await;
    let mut health = HealthClient::new(client.channel.clone())
        .watch(HealthCheckRequest::default())
        .await
        .unwrap()
        .into_inner();
    let mut next = async || soon("health", health.message()).await.unwrap().unwrap().status();
    assert_eq!(next().await, ServingStatus::Serving);
    server.signal(Signal::TERM);
    assert_eq!(next().await, ServingStatus::NotServing);
    server.client().await.append("s", [1]).await;
}

#[tokio::test]
async fn a_deadline_or_a_cancellation_frees_a_waiting_call() {
    let server = Embedded::start().await;
    let fetch = json!({"streams": [{"key": "s"}], "block": "0s"});
    // Without tonic's own timer, which would end the call from this side.
    let socket = tokio::net::TcpStream::connect(server.grpc).await.unwrap();
    let (mut sender, connection) = hyper::client::conn::http2::handshake(
        hyper_util::rt::TokioExecutor::new(),
        hyper_util::rt::TokioIo::new(socket),
    )
    .await
    .unwrap();
    tokio::spawn(connection);
    let blocked: FetchRequest = typed("FetchRequest", fetch.clone());
    let read = ReadRequest { streams: blocked.streams.clone(), ..Default::default() };
    for (method, message) in [("Fetch", blocked.encode_to_vec()), ("Read", read.encode_to_vec())] {
        let body = http_body_util::Full::new(bytes::Bytes::from(
            [&[0, 0, 0, 0, message.len() as u8], &message[..]].concat(),
        ));
        let request =
            http::Request::post(format!("http://test/fourfold.v1.StreamService/{method}"))
                .header("grpc-timeout", "50m");
        let (head, body) = soon("reply", sender.send_request(request.body(body).unwrap()))
            .await
            .unwrap()
            .into_parts();
        let body = soon("end", http_body_util::BodyExt::collect(body)).await.unwrap();
        assert_eq!(body.trailers().unwrap_or(&head.headers)["grpc-status"], "4", "{method}");
    }
    server.until_subscriptions(0).await;

    tokio::select! {
        reply = server.call("Stream/Fetch", fetch) => panic!("{reply}"),
        () = server.until_subscriptions(1) => {}
    }
    server.until_subscriptions(0).await;
}

struct Collector(mpsc::UnboundedSender<ExportTraceServiceRequest>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.0.send(request.into_inner()).unwrap();
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    /// Gives its address.
    fn start(server: Server) -> (String, mpsc::UnboundedReceiver<ExportTraceServiceRequest>) {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (sender, exports) = mpsc::unbounded_channel();
        let address = incoming.local_addr().unwrap().to_string();
        tokio::spawn(server.serve_with_incoming(TraceServiceServer::new(Self(sender)), incoming));
        (address, exports)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_traceparent_reaches_the_json_log_and_the_collector() {
    let (address, mut exports) = Collector::start(Server::builder());
    let server =
        Standalone::start(&["--otlp-endpoint", &address, "--log-format", "json", "--log", "debug"]);
    let client = server.client().await;
    let trace = "0af7651916cd43dd8448eb211c80319c";
    let parent = "b7ad6b7169203331";
    client.with_header("traceparent", "nonsense").call("Key/Count", json!({})).await;
    client
        .with_header("traceparent", &format!("00-{trace}-{parent}-01"))
        .refused("Stream/Info", json!({}), "NO_SUCH_KEY")
        .await;

    let lines: Vec<Value> =
        server.stop().await.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines
            .iter()
            .any(|line| line["span"]["trace_id"] == trace && line["rpc"] == "StreamService/Info")
    );
    let export = soon("export", exports.recv()).await.unwrap();
    let [span] = &export.resource_spans[0].scope_spans[0].spans[..] else { panic!("{export:?}") };
    assert_eq!([hex::encode(&span.trace_id), hex::encode(&span.parent_span_id)], [trace, parent]);
    assert_eq!(
        (span.name.as_str(), span.status.as_ref().unwrap().code),
        ("fourfold.v1.StreamService/Info", 2)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn spans_reach_a_collector_over_tls_and_a_failure_is_logged() {
    let authority = Authority::new();
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| authority.path(name));
    let read = |path: &str| std::fs::read(path).unwrap();
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(read(&cert), read(&key)))
        .client_ca_root(Certificate::from_pem(read(&ca)));
    let (address, mut exports) = Collector::start(Server::builder().tls_config(tls).unwrap());
    let endpoint = format!("https://{address}");

    // Gives the log of a server that had one traced call, on a system with these roots.
    let trace = async |roots: &str, flags: &[&str]| {
        let mut command = fourfold();
        command.env("SSL_CERT_FILE", roots).env_remove("SSL_CERT_DIR");
        let directory = quick_directory();
        let flags = [&["--otlp-endpoint", &endpoint], flags].concat();
        let server = Process::launch(command, directory.path(), &flags)?;
        let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        server.client().await.with_header("traceparent", parent).call("Key/Count", json!({})).await;
        server.signal(Signal::TERM);
        Ok::<_, String>(server.exit().await.1)
    };
    let flags = ["--otlp-cert", &cert, "--otlp-key", &key, "--otlp-cacert", &ca];
    for (roots, flags) in [(ca.as_str(), &flags[..4]), ("/dev/null", &flags)] {
        let log = trace(roots, flags).await.unwrap();
        let export = exports.try_recv().unwrap_or_else(|_| panic!("{log}"));
        assert_eq!(export.resource_spans[0].scope_spans[0].spans.len(), 1);
    }

    assert!(trace("/dev/null", &[]).await.unwrap_err().contains("--otlp-cacert"));
    let stranger = Authority::new();
    let log = trace(&stranger.path("ca"), &flags[..4]).await.unwrap();
    assert!(log.contains("ExportError") && exports.is_empty(), "{log}");
}
