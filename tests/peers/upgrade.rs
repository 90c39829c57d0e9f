//! From the last release, which is built from git, to this source.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use fourfold::api::RELEASE;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::support::workload::{self, Workload};
use crate::support::{
    Client, Nodes, Process, copy_tree, fourfold, quick_directory, run, soon, until,
};

/// Its binary has another name, so that it can share this build's directory and dependencies.
static RELEASED: LazyLock<PathBuf> = LazyLock::new(|| {
    let succeed =
        |command: &mut Command| assert!(command.status().unwrap().success(), "{command:?}");
    let commit = fs::read_to_string(".ci/released").unwrap();
    let temporary = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let target = temporary.parent().unwrap();
    let source = temporary.join(commit.trim());
    let archive = source.with_extension("tar");
    fs::create_dir_all(&source).unwrap();
    succeed(Command::new("git").args(["archive", commit.trim(), "--output"]).arg(&archive));
    succeed(Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(&source));
    let manifest = source.join("Cargo.toml");
    let renamed = "[[bin]]\nname = \"released\"\npath = \"src/main.rs\"\n";
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap() + renamed).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts that watch these would run again, and then again for the next build of this source.
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_")
            || name.starts_with("CARGO_MANIFEST_")
            || name == "OUT_DIR"
        {
            cargo.env_remove(name);
        }
    }
    cargo.args(["build", "--quiet", "--locked", "--bin=released", "--target-dir"]).arg(target);
    succeed(cargo.current_dir(source).env("CARGO_INCREMENTAL", "0"));
    target.join("debug/released")
});

fn released() -> Command {
    Command::new(&*RELEASED)
}

/// Producers and consumers that move between nodes, and retry by `request_id`.
struct Load {
    clients: watch::Receiver<BTreeMap<u64, Client>>,
    calls: Cell<usize>,
    is_producing: Cell<bool>,
    produced: RefCell<Vec<String>>,
    consumed: watch::Sender<Vec<String>>,
}

impl Load {
    async fn call(&self, method: &str, mut request: Value) -> Value {
        request["request_id"] = self.calls.get().to_string().into();
        loop {
            let number = self.calls.replace(self.calls.get() + 1);
            let clients = Vec::from_iter(self.clients.borrow().values().cloned());
            match clients[number % clients.len()].try_call(method, request.clone()).await {
                Ok(reply) => return reply,
                Err(status) => {
                    let codes =
                        [tonic::Code::Unavailable, tonic::Code::Unknown, tonic::Code::Cancelled];
                    let is_transport = std::error::Error::source(&status).is_some();
                    assert!(is_transport || codes.contains(&status.code()), "{method}: {status}");
                }
            }
        }
    }

    async fn produce(&self, producer: u32) {
        for number in (0..).take_while(|_| self.is_producing.get()) {
            let order = format!("{producer}/{number}");
            let entries = [json!({"fields": [{"name": "order", "text": order}]})];
            self.call("Stream/Add", json!({"key": "orders", "entries": entries})).await;
            self.produced.borrow_mut().push(order);
        }
    }

    async fn consume(&self, consumer: u32) {
        loop {
            let fetch = json!({"streams": [{"key": "orders"}], "group": "g", "consumer": consumer.to_string(), "block": "0.2s"});
            let fetched = self.call("Stream/FetchGroup", fetch).await;
            let Some(entries) = fetched["batches"][0]["entries"].as_array() else { continue };
            let ids = Vec::from_iter(entries.iter().map(|it| &it["id"]));
            self.call("Stream/Ack", json!({"key": "orders", "group": "g", "ids": ids})).await;
            let orders = entries.iter().map(|it| it["fields"][0]["text"].as_str().unwrap().into());
            self.consumed.send_modify(|consumed| consumed.extend(orders));
        }
    }

    async fn progress(&self) {
        let goal = self.consumed.borrow().len() + 100;
        soon("progress", self.consumed.subscribe().wait_for(|it| it.len() >= goal)).await.unwrap();
    }
}

async fn cluster_version(client: &Client) -> Value {
    client.call("Cluster/GetCluster", json!({})).await["version"].clone()
}

async fn upgrade_node_by_node(nodes: &mut Nodes, load: &Load) {
    let restart = async |nodes: &mut Nodes, id: u64, program: fn() -> Command, is_killed: bool| {
        let process = nodes.running.remove(&id).unwrap();
        if is_killed {
            drop(process);
        } else {
            assert!(process.terminate().await.success());
        }
        nodes.program = Box::new(move |_| program());
        nodes.start(id).await;
        nodes.settle().await;
        load.progress().await;
    };
    load.progress().await;
    // Until the last node is upgraded, any can go back.
    restart(nodes, 1, fourfold, false).await;
    restart(nodes, 1, released, false).await;
    restart(nodes, 1, fourfold, true).await;
    restart(nodes, 2, fourfold, true).await;
    for leader in [3, 1] {
        assert_eq!(nodes.manage(2, &format!("transfer {leader}")).err, "");
        load.progress().await;
    }
    let versions = json!({"nodes": [{"version": RELEASE}, {"version": RELEASE}, {"version": "0.1.0"}], "version": "0.1.0"});
    nodes.at(2).check("Cluster/GetCluster", json!({}), versions).await;

    restart(nodes, 3, fourfold, false).await;
    for id in 1..=3 {
        until("new version", async || cluster_version(&nodes.at(id)).await == RELEASE).await;
    }
    load.progress().await;
    nodes.at(2).rebalance(2).await;
    load.progress().await;
    load.is_producing.set(false);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_is_upgraded_under_load() {
    let mut nodes = Nodes::new(&[1, 2, 3], &["--max-memory=16MiB", "--request-window-size=64MiB"]);
    nodes.program = Box::new(|_| released());
    nodes.start_founders().await;
    let group = json!({"key": "orders", "group": "g", "create_stream": true});
    nodes.at(1).call("Stream/CreateGroup", group).await;
    let load = Load {
        clients: nodes.clients.subscribe(),
        calls: Cell::new(0),
        is_producing: Cell::new(true),
        produced: RefCell::default(),
        consumed: watch::Sender::default(),
    };
    let upgrade = async {
        let producers = join_all((0..3).map(|producer| load.produce(producer)));
        tokio::join!(upgrade_node_by_node(&mut nodes, &load), producers);
        let total = load.produced.borrow().len();
        soon("last order", load.consumed.subscribe().wait_for(|it| it.len() >= total))
            .await
            .unwrap();
    };
    tokio::select! {
        () = upgrade => {}
        _ = join_all((0..2).map(|consumer| load.consume(consumer))) => {}
    }

    let mut produced = load.produced.take();
    let mut consumed = load.consumed.borrow().clone();
    produced.sort();
    consumed.sort();
    assert!(
        produced == consumed,
        "{} were produced, and {} consumed",
        produced.len(),
        consumed.len()
    );
    for id in 1..=3 {
        let length = json!({"length": produced.len().to_string()});
        nodes.at(id).check("Stream/Length", json!({"key": "orders"}), length).await;
    }
    for id in 1..=3 {
        drop(nodes.take(id));
        let flags = [&format!("--node-id={id}"), "--peer-listen=127.0.0.1:0"];
        let said = Process::launch(released(), &nodes.directory(id), &flags).err().unwrap();
        assert!(said.contains("FORMAT") && said.contains("a newer server wrote it"), "{said}");
    }
}

/// The reads, less what they say of the time that has passed since.
async fn contents(client: &Client) -> Vec<Value> {
    fn remove_ages(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|name, _| !["idle", "inactive", "ttl"].contains(&name.as_str()));
                fields.values_mut().for_each(remove_ages);
            }
            Value::Array(items) => items.iter_mut().for_each(remove_ages),
            _ => {}
        }
    }
    let queue = ["kept", "kept:dead"]
        .map(|key| json!({"stream_info": {"key": key, "full": true, "limit": 0}}));
    let mut contents = Vec::new();
    for read in workload::reads().into_iter().chain(queue) {
        contents.push(client.call("Batch/Execute", json!({"commands": [read]})).await);
    }
    contents.iter_mut().for_each(remove_ages);
    contents
}

/// Deliveries to a subscriber, which run out of time, are retried, and end as dead letters.
async fn fail_entries(client: &Client) {
    let policy = json!({"ack_deadline": "0.05s", "max_deliveries": 2, "backoff": {"initial": "0.01s"}, "dead_letter_key": "kept:dead"});
    client
        .call(
            "Stream/CreateGroup",
            json!({"key": "kept", "group": "g", "create_stream": true, "policy": policy}),
        )
        .await;
    let mut worker =
        client.subscribe("Stream/ReadGroup", json!({"keys": ["kept"], "group": "g"})).await;
    let mut dead =
        client.subscribe("Stream/Read", json!({"streams": [{"key": "kept:dead"}]})).await;
    client.append("kept", 1..=5).await;
    worker.entries(10).await;
    dead.entries(5).await;

    // In another group, entries stay delivered, and one waits for its retry.
    let policy = json!({"ack_deadline": "9000s"});
    client
        .call(
            "Stream/CreateGroup",
            json!({"key": "kept", "group": "h", "start": "0", "policy": policy}),
        )
        .await;
    client.call("Stream/FetchGroup", json!({"streams": [{"key": "kept"}], "group": "h"})).await;
    client
        .call("Stream/Nack", json!({"key": "kept", "group": "h", "ids": ["2"], "delay": "9000s"}))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_log_and_a_backup_open_whole() {
    // A server with blocks on disk checkpoints again by itself, to give back their space. So only a
    // short run with no checkpoint is sure to leave its deliveries in the log.
    let checkpoint_index = check_stored_by_release(0, 100).await;
    assert_eq!(checkpoint_index, "0", "the deliveries must be only in the log");
    check_stored_by_release(7, 200).await;
}

/// Runs `commands` commands after each checkpoint and before the first. Gives the last checkpoint's
/// index at the moment of the kill.
async fn check_stored_by_release(checkpoints: u32, commands: u32) -> Value {
    let directory = quick_directory();
    let old = Process::launch(released(), directory.path(), &[]).unwrap();
    let client = old.client().await;
    let mut workload = Workload::new(5);
    for number in 1..=(checkpoints + 1) * commands {
        client.call("Batch/Execute", json!({"commands": [workload.next()]})).await;
        if number % commands == 0 && number / commands <= checkpoints {
            client.call("Admin/Checkpoint", json!({})).await;
        }
    }
    fail_entries(&client).await;
    // This key outlasts every timer that the workload has set.
    client.call("Bitmap/SetBit", json!({"key": "last", "ttl": "3s"})).await;
    until("expiry", async || {
        client.call("Key/Exists", json!({"keys": ["last"]})).await["count"] == "0"
    })
    .await;
    let expected = contents(&client).await;
    let status = client.call("Admin/Status", json!({})).await;
    drop(old);

    let killed = copy_tree(directory.path());
    let backup = quick_directory();
    let restored = quick_directory();
    let old = Process::launch(released(), directory.path(), &[]).unwrap();
    let address = old.address("grpc").to_string();
    assert_eq!(run(released().args(["backup", "--addr", &address]).arg(backup.path()), "").err, "");
    assert!(old.terminate().await.success());
    assert_eq!(
        run(fourfold().args(["restore", "--data-dir"]).args([restored.path(), backup.path()]), "")
            .err,
        ""
    );

    for stored in [killed, restored, directory] {
        assert_eq!(run(fourfold().arg("verify").arg(stored.path()), "").err, "");
        // The second start reads what the first has saved.
        for _ in 0..2 {
            let new = Process::serve(stored.path(), &[]);
            assert!(contents(&new.client().await).await == expected);
            assert!(new.terminate().await.success());
        }
        let said = Process::launch(released(), stored.path(), &[]).err().unwrap();
        assert!(said.contains("a newer server wrote it"), "{said}");
    }
    status["checkpoint_index"].clone()
}
