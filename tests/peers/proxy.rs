//! The settings that `docs/deployment.md` gives for proxies. Only nginx is run.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command};

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::support::{API, Client, Standalone, run, soon, until};

/// The block of code under this heading.
pub fn settings(heading: &str) -> &'static str {
    let page = include_str!("../../docs/deployment.md");
    let (_, section) = page.split_once(&format!("### {heading}\n")).unwrap();
    section.split("```").nth(1).unwrap().split_once('\n').unwrap().1
}

/// Dropping this is a `kill -9`.
struct Nginx(Child);

impl Nginx {
    /// It cuts a stream that is silent for a second.
    async fn start(directory: &TempDir, server: &Standalone) -> (Self, Client) {
        let address: SocketAddr =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        let location = settings("nginx")
            .replace("fourfold:50051", &server.address("grpc").to_string())
            .replace("60s", "1s");
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {it};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid pid; error_log stderr; events {{}}
             http {{ access_log off; {paths} server {{ listen {address} http2; {location} }} }}"
        );
        std::fs::write(directory.path().join("nginx.conf"), config).unwrap();
        let child = Command::new("nginx")
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(directory.path())
            .spawn();
        let nginx = Self(child.expect("nginx must be on the PATH; .ci/run installs it"));
        until("nginx", async || tokio::net::TcpStream::connect(address).await.is_ok()).await;
        (nginx, Client::connect(address).await)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[tokio::test]
async fn subscriptions_outlast_the_idle_timeout_and_a_restart_of_the_proxy() {
    let server = Standalone::start(&["--heartbeat", "100ms"]);
    let directory = TempDir::new().unwrap();
    let (nginx, proxied) = Nginx::start(&directory, &server).await;
    let direct = server.client().await;
    proxied
        .call("Stream/CreateGroup", json!({"key": "s", "group": "g", "create_stream": true}))
        .await;
    let of_group = json!({"keys": ["s"], "group": "g", "consumer": "c"});
    let mut worker = proxied.subscribe("Stream/ReadGroup", of_group.clone()).await;
    let mut reader = proxied.subscribe("Stream/Read", json!({"streams": [{"key": "s"}]})).await;

    // A blocked call has no heartbeats, so its end shows that the proxy's timeout has passed.
    proxied
        .try_call("Stream/Fetch", json!({"streams": [{"key": "s"}], "block": "0s"}))
        .await
        .unwrap_err();
    direct.append("s", [1]).await;
    assert_eq!([worker.ids(1).await, reader.ids(1).await], [["1-0"]; 2]);
    let cursors = reader.next().await["cursors"].clone();

    drop(nginx);
    assert_ne!(worker.end().await, "");
    direct.until_subscriptions(0).await;
    direct.append("s", [2]).await;
    let (_nginx, proxied) = Nginx::start(&directory, &server).await;
    assert_eq!(proxied.subscribe("Stream/ReadGroup", of_group).await.ids(2).await, ["1-0", "2-0"]);
    assert_eq!(
        proxied.subscribe("Stream/Read", json!({"streams": cursors})).await.ids(1).await,
        ["2-0"]
    );
}

#[tokio::test]
async fn a_pipeline_may_carry_more_than_any_one_request() {
    let server = Standalone::start(&[]);
    let directory = TempDir::new().unwrap();
    let (_nginx, proxied) = Nginx::start(&directory, &server).await;
    let mut pipeline = proxied.pipeline().await;
    let exists = json!({"command": {"key_exists": {"keys": vec!["k".repeat(4000); 250]}}});
    for _ in 0..40 {
        pipeline.send([exists.clone()]);
        assert_eq!(pipeline.replies(1).await[&0]["key_exists"]["count"], "0");
    }
}

#[tokio::test]
async fn a_health_watch_outlasts_the_idle_timeout() {
    let server = Standalone::start(&["--drain-time", "1h"]);
    let directory = TempDir::new().unwrap();
    let (_nginx, proxied) = Nginx::start(&directory, &server).await;
    let mut health = HealthClient::new(proxied.channel.clone());
    let mut watch = health.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    let mut next = async || soon("health", watch.message()).await.unwrap().unwrap().status();
    assert_eq!(next().await, ServingStatus::Serving);
    let blocked = json!({"streams": [{"key": "s"}], "block": "0s"});
    proxied.try_call("Stream/Fetch", blocked).await.unwrap_err();
    server.signal(Signal::TERM);
    assert_eq!(next().await, ServingStatus::NotServing);
}

#[test]
fn envoy_has_a_route_with_no_timeout_for_every_service() {
    let server = Standalone::start(&[]);
    let address = server.address("grpc").to_string();
    let services = run(Command::new("grpcurl").args(["-plaintext", &address, "list"]), "").out;
    assert!(services.contains("Health") && services.contains("Reflection"), "{services}");
    for service in services.lines() {
        let matches =
            |route: &&str| format!("/{service}").starts_with(route.split('}').next().unwrap());
        let route = settings("Envoy").split("{prefix: ").skip(1).find(matches);
        let route = route.unwrap_or_else(|| panic!("no route for {service}"));
        assert!(route.contains(" timeout: 0s"), "{route}");
        assert_eq!(route.contains("idle_timeout: 0s"), service.ends_with("Health"), "{route}");
    }
}

#[test]
fn istio_names_its_port_and_has_no_timeout_on_a_call_that_streams_or_blocks() {
    let resource = settings("Istio");
    assert_eq!(resource.matches("destination").count(), resource.matches("number: 50051").count());
    let (_, untimed) = resource.split_once(".*/(").unwrap();
    let untimed = Vec::from_iter(untimed.split(')').next().unwrap().split('|'));
    let methods = API.services().flat_map(|service| Vec::from_iter(service.methods()));
    let long = methods
        .filter(|it| it.is_server_streaming() || it.input().get_field_by_name("block").is_some())
        .map(|it| it.name().to_owned());
    for name in long.chain(["Watch".into(), "ServerReflectionInfo".into()]) {
        assert!(untimed.contains(&name.as_str()), "{name} would be cut");
    }
}
