//! The StatefulSet: at a real API server, and its command line as real processes.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Authority, Process, Ran, fourfold, http_get, quick_directory, run, until};

const MANIFEST: &str = include_str!("../../deploy/statefulset.yaml");

/// Those that the docs make, by name.
fn make_tokens(directory: &TempDir) -> BTreeMap<&'static str, String> {
    let page = include_str!("../../docs/deployment.md");
    let make = |line: &'static str| {
        let words = Vec::from_iter(line.split(' ').map(|word| word.trim_matches('\'')));
        let ran = run(fourfold().arg("token").args(&words).current_dir(directory), "");
        assert!(ran.is_success, "{ran:?}");
        (words[2], ran.out.trim().into())
    };
    page.lines().filter_map(|line| line.strip_prefix("$ fourfold token ")).map(make).collect()
}

#[test]
fn the_image_is_tagged_with_this_release() {
    let tag = format!("fourfold:{}", env!("CARGO_PKG_VERSION"));
    assert!(MANIFEST.contains(&format!("image: {tag}\n")));
    assert!(include_str!("../../deploy/Dockerfile").contains(&format!("-t {tag} ")));
}

#[test]
fn promtool_takes_the_scrape_settings() {
    let arguments = ["check", "config", "--syntax-only", "deploy/prometheus.yml"];
    let ran = run(Command::new("promtool").args(arguments), "");
    assert!(ran.is_success, "{ran:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fourth_replica_waits_to_be_added_and_the_scraper_sees_what_the_alerts_need() {
    let root = quick_directory();
    let tokens = make_tokens(&root);
    let authority = Authority::new();
    // The nodes name each other's ports, so each is held until its node starts.
    let held = [1, 2, 3, 4].map(|id| (id, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap()));
    let peers = BTreeMap::from_iter(held.iter().map(|(id, it)| (*id, it.local_addr().unwrap())));

    let start = |(id, held): (u8, TcpListener)| {
        let flags = MANIFEST.lines().filter_map(|line| line.trim().strip_prefix("- --"));
        let mut flags = flags.map(|flag| format!("--{flag}\n")).collect::<String>();
        for (other, address) in &peers {
            let name = format!("fourfold-{other}.fourfold-peers:50061");
            flags = flags.replace(&name, &address.to_string());
        }
        let flags = flags
            .replace("0.0.0.0:50061", &peers[&id].to_string())
            .replace("0.0.0.0:9090", "127.0.0.1:0")
            .replace("/etc/fourfold-peers/tls.crt", &authority.path("cert"))
            .replace("/etc/fourfold-peers/tls.key", &authority.path("key"))
            .replace("/etc/fourfold-peers/ca.crt", &authority.path("ca"))
            .replace("/etc/fourfold", root.path().to_str().unwrap());
        let mut command = fourfold();
        command.env("FOURFOLD_NODE_ID", id.to_string());
        drop(held);
        let directory = root.path().join(id.to_string());
        Process::launch(command, &directory, &Vec::from_iter(flags.lines())).unwrap()
    };
    let nodes = held.map(start);
    nodes[3].logged("waiting for `fourfold cluster add`", 1).await;

    let until_serving = async |node: &Process| {
        let count = async || {
            let client = node.client().await.with_token(&tokens["shop"]);
            client.try_call("Key/Count", json!({})).await.is_ok()
        };
        until("quorum", count).await;
    };
    until_serving(&nodes[0]).await;
    let shop = nodes[0].client().await.with_token(&tokens["shop"]);
    let policy = json!({"max_deliveries": 3, "dead_letter_key": "dead"});
    let group = json!({"key": "s", "group": "g", "create_stream": true, "policy": policy});
    shop.call("Stream/CreateGroup", group).await;
    for change in [format!("add 4={}", peers[&4]), "rebalance --partitions 2".into()] {
        let mut command = fourfold();
        command.arg("cluster").args(change.split(' ')).args(["--token", &tokens["operator"]]);
        let changed = run(command.args(["--addr", &nodes[0].address("grpc").to_string()]), "");
        assert!(changed.is_success, "{changed:?}");
        until_serving(&nodes[3]).await;
    }

    let scrape = |token: &str| {
        String::from_iter(nodes.iter().map(|it| http_get(it.address("metrics"), "/metrics", token)))
    };
    let pages = scrape(&tokens["prometheus"]);
    let words = include_str!("../../deploy/alerts.yml")
        .split(|it: char| !it.is_alphanumeric() && it != '_');
    for name in words.filter(|word| word.starts_with("fourfold_")) {
        let has_series = |next: &char| pages.contains(&format!("\n{name}{next}"));
        assert!([' ', '{'].iter().any(has_series), "no {name}");
    }
    assert!(!scrape(&tokens["shop"]).contains("\nfourfold_group_lag{"));

    let scraper = shop.with_token(&tokens["prometheus"]);
    let refused = [
        ("Stream/Range", json!({"key": "s"})),
        ("Key/Delete", json!({"keys": ["s"]})),
        ("Key/Count", json!({})),
        ("Admin/Backup", json!({})),
        ("Cluster/RemoveNode", json!({"node_id": 4})),
    ];
    for (method, request) in refused {
        scraper.refused(method, request, "PERMISSION_DENIED").await;
    }
}

/// An API server with its etcd. Dropping this kills both.
struct ControlPlane {
    processes: Vec<Child>,
    address: SocketAddr,
    authority: Authority,
    directory: TempDir,
}

impl ControlPlane {
    async fn start() -> Self {
        let [address, store, store_peer] = [(); 3]
            .map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap())
            .map(|held| held.local_addr().unwrap());
        let authority = Authority::new();
        let [cert, key] = ["cert", "key"].map(|name| authority.path(name));
        let mut plane =
            Self { processes: vec![], address, authority, directory: quick_directory() };
        std::fs::write(plane.directory.path().join("users"), "test,test,1,system:masters").unwrap();
        plane.spawn(&format!(
            "etcd --listen-client-urls=http://{store} --advertise-client-urls=http://{store}
             --listen-peer-urls=http://{store_peer}"
        ));
        plane.spawn(&format!(
            "kube-apiserver --etcd-servers=http://{store} --bind-address=127.0.0.1 --secure-port={}
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=users
             --tls-cert-file={cert} --tls-private-key-file={key} --service-account-issuer=test
             --service-account-key-file={cert} --service-account-signing-key-file={key}",
            address.port()
        ));
        let is_ready = async || {
            let has_ended = plane.processes.iter_mut().any(|it| it.try_wait().unwrap().is_some());
            assert!(!has_ended, "{}", std::fs::read_to_string(plane.log()).unwrap());
            plane.try_kubectl("get --raw /readyz", "").is_success
        };
        until("API server", is_ready).await;
        plane
    }

    fn log(&self) -> PathBuf {
        self.directory.path().join("log")
    }

    fn spawn(&mut self, line: &str) {
        let log = File::options().create(true).append(true).open(self.log()).unwrap();
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        let child = command.args(words).current_dir(&self.directory).stderr(log).spawn();
        self.processes
            .push(child.expect("Kubernetes and etcd must be on the PATH; .ci/run installs them"));
    }

    fn try_kubectl(&self, words: &str, input: &str) -> Ran {
        let mut command = Command::new("kubectl");
        command.env("HOME", self.directory.path()).env_remove("KUBECONFIG");
        command.args(["--server", &format!("https://{}", self.address), "--token=test"]);
        command.args([
            "--certificate-authority",
            &self.authority.path("ca"),
            "--namespace=fourfold",
        ]);
        run(command.arg("--warnings-as-errors").args(words.split(' ')), input)
    }

    fn kubectl(&self, words: &str, input: &str) -> String {
        let ran = self.try_kubectl(words, input);
        assert!(ran.is_success, "{words}: {ran:?}");
        ran.out
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        for process in &mut self.processes {
            _ = process.kill();
            _ = process.wait();
        }
    }
}

#[tokio::test]
async fn an_api_server_admits_the_manifest_and_its_pod_as_restricted() {
    let plane = ControlPlane::start().await;
    plane.kubectl("create namespace fourfold", "");
    plane.kubectl("label namespace fourfold pod-security.kubernetes.io/enforce=restricted", "");
    plane.kubectl("create serviceaccount default", "");
    plane.kubectl("apply --validate=strict -f -", MANIFEST);

    // The level is enforced only on pods, so this does what the controller would.
    let set = plane.kubectl("get statefulset fourfold -o json", "");
    let mut spec = serde_json::from_str::<Value>(&set).unwrap()["spec"]["template"]["spec"].take();
    assert_eq!(spec["containers"][0]["imagePullPolicy"], "IfNotPresent");
    let data = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data-fourfold-1"}});
    spec["volumes"].as_array_mut().unwrap().push(data);
    let mut pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec});
    plane.kubectl("create --dry-run=server -f -", &pod.to_string());

    pod["spec"]["containers"][0]["securityContext"].take();
    let ran = plane.try_kubectl("create --dry-run=server -f -", &pod.to_string());
    assert!(!ran.is_success && ran.err.contains("violates PodSecurity"), "{ran:?}");
}
