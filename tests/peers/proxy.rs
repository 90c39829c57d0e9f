//! Subscriptions through nginx, with the settings that `docs/deployment.md` gives.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command};

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Client, Standalone, until};

/// Dropping this is a `kill -9`.
struct Nginx(Child);

impl Nginx {
    /// It cuts a stream that is silent for a second.
    async fn start(directory: &TempDir, server: &Standalone) -> (Self, Client) {
        let address: SocketAddr =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        let page = include_str!("../../docs/operations.md");
        let location = page.split("```nginx\n").nth(1).unwrap().split("```").next().unwrap();
        let location = location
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
