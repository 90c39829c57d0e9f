//! A cluster of real processes, which reach each other through a switchboard.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::watch;

use super::switchboard::{Cut, Line, Switchboard};
use super::{Client, Process, Ran, fourfold, quick_directory, run, soon, until};

type Program = Box<dyn Fn(&Path) -> Command>;

pub struct Nodes {
    pub running: BTreeMap<u64, Process>,
    /// A client for each running node.
    pub clients: watch::Sender<BTreeMap<u64, Client>>,
    /// What a node is started with from now on, given its directory.
    pub program: Program,
    /// How the nodes name this machine.
    pub host: &'static str,
    pub flags: Vec<String>,
    /// What the clients show, unless it is empty.
    pub token: String,
    founders: Vec<u64>,
    lines: BTreeMap<u64, Line>,
    board: Arc<Switchboard>,
    pub root: TempDir,
}

impl Nodes {
    /// None of them runs yet.
    pub fn new(founders: &[u64], flags: &[&str]) -> Self {
        Self {
            running: BTreeMap::new(),
            clients: watch::Sender::default(),
            program: Box::new(|_| fourfold()),
            host: "127.0.0.1",
            flags: flags.iter().map(|&it| it.into()).collect(),
            token: String::new(),
            founders: founders.into(),
            lines: BTreeMap::new(),
            board: Arc::default(),
            root: quick_directory(),
        }
    }

    pub async fn three(flags: &[&str]) -> Self {
        let mut nodes = Self::new(&[1, 2, 3], flags);
        nodes.start_founders().await;
        nodes
    }

    /// For a cluster that is to be split, and to lose no leader. Its many replicas, in debug builds that
    /// share two cores, can be as slow to answer as those of a slow network.
    pub async fn three_patient(flags: &[&str]) -> Self {
        Self::three(&[flags, &["--election-timeout=2s"]].concat()).await
    }

    pub async fn start_founders(&mut self) {
        for id in self.founders.clone() {
            self.start(id).await;
        }
        self.settle().await;
    }

    pub fn directory(&self, id: u64) -> PathBuf {
        self.root.path().join(id.to_string())
    }

    /// `ID=ADDR`, as the other nodes reach it.
    pub async fn entry(&mut self, id: u64) -> String {
        if !self.lines.contains_key(&id) {
            self.lines.insert(id, self.board.open_line(id).await);
        }
        format!("{id}={}:{}", self.host, self.lines[&id].port)
    }

    /// Gives a node that is not running a new address, and closes its old one.
    pub async fn move_away(&mut self, id: u64) {
        let line = self.board.open_line(id).await;
        self.lines.insert(id, line);
    }

    /// For all that the nodes send each other from now on.
    pub fn set_round_trip(&self, time: Duration) {
        *self.board.delay.lock() = time / 2;
    }

    pub async fn start(&mut self, id: u64) {
        let mut flags = format!(
            "--node-id {id} --peer-listen 127.0.0.1:0 --resp-listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0"
        );
        if self.founders.contains(&id) {
            flags += " --initial-cluster=";
            for founder in self.founders.clone() {
                flags += &(self.entry(founder).await + ",");
            }
        }
        let directory = self.directory(id);
        let command = (self.program)(&directory);
        let flags = flags.split(' ').chain(self.flags.iter().map(String::as_str)).collect_vec();
        let process = Process::launch(command, &directory, &flags).unwrap();
        self.board.nodes.lock().insert(id, (process.id(), process.address("peer")));
        // It may be about to exit, so this does not connect yet.
        let endpoint =
            tonic::transport::Channel::from_shared(format!("http://{}", process.address("grpc")))
                .unwrap();
        let client = Client::over(endpoint.connect_lazy());
        let client = if self.token.is_empty() { client } else { client.with_token(&self.token) };
        self.clients.send_modify(|clients| _ = clients.insert(id, client));
        self.running.insert(id, process);
    }

    /// Dropping what this gives is a `kill -9`.
    pub fn take(&mut self, id: u64) -> Process {
        self.board.nodes.lock().remove(&id);
        self.clients.send_modify(|clients| _ = clients.remove(&id));
        self.running.remove(&id).unwrap()
    }

    pub fn at(&self, id: u64) -> Client {
        self.clients.borrow()[&id].clone()
    }

    /// `fourfold cluster` with these words, at this node.
    pub fn manage(&self, at: u64, words: &str) -> Ran {
        let address = self.running[&at].address("grpc").to_string();
        run(fourfold().arg("cluster").args(words.split(' ')).args(["--addr", &address]), "")
    }

    /// Adds a running node that is not among the founders.
    pub async fn add(&mut self, id: u64) {
        self.start(id).await;
        let entry = self.entry(id).await;
        let at = *self.running.keys().find(|&&it| it != id).unwrap();
        let request = json!({"node_id": id, "address": entry.split_once('=').unwrap().1});
        self.at(at).call("Cluster/AddNode", request).await;
    }

    /// Splits the cluster in four, and then has one new node after another fill up while an old one is
    /// drained, until the work ends. Node 1 stays. The work gets its RESP address.
    pub async fn reshuffle_during(&mut self, work: impl FnOnce(SocketAddr) + Send + 'static) {
        let address = self.running[&1].address("resp");
        let work = tokio::task::spawn_blocking(move || work(address));
        self.at(1).rebalance(4).await;
        for id in 4.. {
            self.add(id).await;
            assert!(!self.at(1).rebalance(0).await.is_empty());
            self.at(1).call("Cluster/RemoveNode", json!({"node_id": id - 2})).await;
            drop(self.take(id - 2));
            std::fs::remove_dir_all(self.directory(id - 2)).unwrap();
            if work.is_finished() {
                break;
            }
        }
        work.await.unwrap();
    }

    /// The nodes that have a replica of the key's partition, as the first node knows them. The leader is first.
    pub async fn holders(&self, key: &str) -> Vec<u64> {
        let first = *self.running.keys().next().unwrap();
        let list = self.at(first).call("Cluster/ListPartitions", json!({})).await;
        let slot = u64::from(fourfold::engine::slot(key));
        let mut partitions = list["partitions"].as_array().unwrap().iter();
        let partition = partitions.find(|it| it["last_slot"].as_u64() >= Some(slot)).unwrap();
        let replicas = partition["replicas"].as_array().unwrap().iter();
        let replicas = replicas.sorted_by_key(|it| it["role"] != "NODE_ROLE_LEADER");
        replicas.map(|it| it["node_id"].as_str().unwrap().parse().unwrap()).collect()
    }

    pub fn cut(&self, caller: u64, callee: u64, cut: Cut) {
        self.board.cuts.send_modify(|cuts| _ = cuts.insert((caller, callee), cut));
    }

    pub fn isolate(&self, id: u64) {
        for &other in self.running.keys() {
            self.cut(id, other, Cut::Requests);
            self.cut(other, id, Cut::Requests);
        }
    }

    /// Has this node's address lead to a process that is not one of these.
    pub fn reroute(&self, id: u64, stranger: &Process) {
        self.board.nodes.lock().insert(id, (stranger.id(), stranger.address("peer")));
    }

    /// Waits until the cut has lost something, so that mending it breaks a connection.
    pub async fn mend_after_loss(&self, caller: u64, callee: u64) {
        soon("loss", self.board.losers.subscribe().wait_for(|it| it.contains(&(caller, callee))))
            .await
            .unwrap();
        self.board.cuts.send_modify(|cuts| _ = cuts.remove(&(caller, callee)));
    }

    pub fn mend(&self) {
        self.board.cuts.send_modify(|cuts| cuts.clear());
    }

    /// Waits until every running node is up to date. Gives the leader, and the others.
    pub async fn settle(&self) -> (u64, Vec<u64>) {
        let ids = self.running.keys().copied().collect_vec();
        let mut leaders = Vec::new();
        let has_one_leader = async || {
            leaders.clear();
            for &id in &ids {
                until("quorum", async || {
                    self.at(id).try_call("Key/Count", json!({})).await.is_ok()
                })
                .await;
                let view = self.at(id).call("Cluster/GetCluster", json!({})).await;
                leaders.extend((view["role"] == "NODE_ROLE_LEADER").then_some(id));
            }
            leaders.len() == 1
        };
        until("leader", has_one_leader).await;
        (leaders[0], ids.into_iter().filter(|&id| id != leaders[0]).collect())
    }
}
