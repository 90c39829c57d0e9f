//! Several nodes. `tests/peers/chaos` puts them under random faults.

use std::path::Path;

use futures_util::future::join_all;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::support::{
    Authority, Client, Cut, Nodes, Process, Resp, files_in, fourfold, http_get, quick_directory,
    reason_of, run, soon, until, was_never_sent,
};

fn increment(request_id: &str) -> Value {
    let operation = json!({"bits": 32, "increment": 1});
    json!({"key": "counter", "operations": [operation], "request_id": request_id})
}

async fn count(client: &Client, request_id: &str) -> u64 {
    let reply = client.call("Bitmap/Fields", increment(request_id)).await;
    reply["results"][0]["value"].as_str().unwrap().parse().unwrap()
}

async fn length(client: &Client, key: &str) -> u64 {
    client.call("Stream/Length", json!({"key": key})).await["length"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap()
}

fn times_in_log(directory: &Path, text: &str) -> usize {
    let log = directory.join("group-0/log");
    let read = |file| std::fs::read(log.join(file)).unwrap_or_default();
    files_in(&log)
        .into_iter()
        .map(|file| String::from_utf8_lossy(&read(file)).matches(text).count())
        .sum()
}

async fn until_health(client: &Client, expected: ServingStatus) {
    let mut health = HealthClient::new(client.channel.clone());
    until("such health", async || match health.check(HealthCheckRequest::default()).await {
        Err(status) if was_never_sent(&status) => false,
        checked => checked.unwrap().get_ref().status() == expected,
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn any_node_takes_any_call() {
    let nodes = Nodes::three(&[]).await;
    let (leader, followers) = nodes.settle().await;
    let [first, second] = [followers[0], followers[1]].map(|id| nodes.at(id));
    for number in 1..=60 {
        nodes.at(number % 3 + 1).append("s", [number]).await;
        assert_eq!(length(&nodes.at((number + 1) % 3 + 1), "s").await, number);
    }
    assert_eq!(
        [count(&first, "r").await, count(&second, "r").await, count(&second, "").await],
        [1, 1, 2]
    );

    let policy = json!({"ack_deadline": "0.05s", "max_deliveries": 1, "dead_letter_key": "dead"});
    first.call("Stream/CreateGroup", json!({"key": "s", "group": "g", "policy": policy})).await;
    let mut dead = first.subscribe("Stream/Read", json!({"streams": [{"key": "dead"}]})).await;
    let mut worker =
        second.subscribe("Stream/ReadGroup", json!({"keys": ["s"], "group": "g"})).await;
    let mut resp = Resp::connect(nodes.running[&followers[0]].address("resp"));
    assert_eq!(resp.ask("XADD s 61 by resp"), json!("61-0"));
    assert_eq!(worker.ids(1).await, ["61-0"]);
    dead.entries(1).await;
    second.call("Key/Expire", json!({"key": "counter", "ttl": "0.01s"})).await;
    until("expiry", async || resp.ask("EXISTS counter") == json!(0)).await;

    let shown = nodes.manage(followers[0], "status");
    assert!(
        shown.is_success
            && shown.out.matches("follower").count() == 3
            && shown.out.matches("yes").count() == 3,
        "{shown:?}"
    );
    let page = http_get(nodes.running[&leader].address("metrics"), "/metrics", "");
    let lag = format!("cluster_lag_records{{node=\"{}\"}} ", followers[1]);
    for series in ["cluster_role{role=\"leader\"} 1", "cluster_has_quorum 1", "cluster_term ", &lag]
    {
        assert!(page.contains(&format!("\nfourfold_{series}")), "{series}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_and_subscriptions_outlive_the_leader() {
    let mut nodes = Nodes::three(&[]).await;
    let (leader, followers) = nodes.settle().await;
    let [first, second] = [followers[0], followers[1]].map(|id| nodes.at(id));
    first
        .call("Stream/CreateGroup", json!({"key": "s", "group": "g", "create_stream": true}))
        .await;
    let mut reader = first.subscribe("Stream/Read", json!({"streams": [{"key": "s"}]})).await;
    let mut worker =
        second.subscribe("Stream/ReadGroup", json!({"keys": ["s"], "group": "g"})).await;
    nodes.at(leader).append("s", [1]).await;
    assert_eq!([worker.ids(1).await, reader.ids(1).await], [["1-0"]; 2]);
    assert_eq!(count(&nodes.at(leader), "r").await, 1);

    // None has a request_id, and each is made once all the same.
    let writers = (0..8).map(async |writer| {
        for _ in 0..25 {
            count([&first, &second][writer % 2], "").await;
        }
    });
    let kill = async {
        count(&first, "half").await;
        drop(nodes.take(leader));
    };
    tokio::join!(join_all(writers), kill);
    assert_eq!([count(&second, "r").await, count(&second, "").await], [1, 203]);
    first.append("s", [2]).await;
    assert_eq!([worker.ids(1).await, reader.ids(1).await], [["2-0"]; 2]);

    nodes.start(leader).await;
    nodes.settle().await;
    nodes
        .at(leader)
        .check("Stream/PendingSummary", json!({"key": "s", "group": "g"}), json!({"pending": "2"}))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_is_cut_off_refuses_and_says_so() {
    let nodes = Nodes::three(&[]).await;
    let (leader, followers) = nodes.settle().await;
    let alone = nodes.at(leader);
    let other = nodes.at(followers[0]);
    alone.append("s", [1]).await;
    let reader = alone.subscribe("Stream/Read", json!({"streams": [{"key": "s"}]})).await;
    until_health(&alone, ServingStatus::Serving).await;

    nodes.isolate(leader);
    let in_doubt = alone.refused("Bitmap/Fields", increment(""), "OUTCOME_UNKNOWN");
    let stale = async {
        other.append("s", [2]).await;
        alone.refused("Stream/Length", json!({"key": "s"}), "NO_QUORUM").await
    };
    tokio::join!(in_doubt, stale);
    assert_eq!(reader.end().await, "Unavailable NO_QUORUM");
    alone.refused("Bitmap/Fields", increment(""), "NO_QUORUM").await;
    until_health(&alone, ServingStatus::NotServing).await;
    assert!(!nodes.manage(leader, "status").is_success);
    assert!(
        Resp::connect(nodes.running[&leader].address("resp"))
            .ask("XLEN s")
            .to_string()
            .contains("CLUSTERDOWN")
    );
    assert_eq!(length(&alone.with_header("fourfold-read", "local"), "s").await, 1);
    alone
        .with_header("fourfold-read", "near")
        .refused("Key/Count", json!({}), "INVALID_ARGUMENT")
        .await;

    nodes.mend();
    until_health(&alone, ServingStatus::Serving).await;
    assert_eq!((length(&alone, "s").await, count(&alone, "").await), (2, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_with_no_majority_has_its_clients_dial_again() {
    let mut nodes = Nodes::new(&[], &["--election-timeout=100ms"]);
    nodes.start(1).await;
    let socket = tokio::net::TcpStream::connect(nodes.running[&1].address("grpc")).await.unwrap();
    let handshake =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(socket));
    let (mut calls, connection) = handshake.await.unwrap();
    let connection = tokio::spawn(connection);
    let call = http::Request::post("http://node/fourfold.v1.KeyService/Count");
    let empty_message = http_body_util::Full::new(&[0_u8; 5][..]);
    let answer = calls.send_request(call.body(empty_message).unwrap()).await.unwrap();
    assert_eq!(answer.headers()["grpc-status"], "14");
    drop(answer);
    soon("GOAWAY", connection).await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_is_sent_twice_is_made_once() {
    let nodes = Nodes::three(&[]).await;
    let (leader, followers) = nodes.settle().await;
    let follower = nodes.at(followers[0]);
    let is_made = async || nodes.at(leader).call("Key/Count", json!({})).await["count"] == "1";
    // The follower can hear of the commit in neither way, and then finds its call broken.
    nodes.cut(leader, followers[0], Cut::Requests);
    nodes.cut(followers[0], leader, Cut::Replies);
    let mend = async {
        until("commit", is_made).await;
        nodes.mend_after_loss(followers[0], leader).await;
        until("repeat", async || times_in_log(&nodes.directory(leader), "counter") > 1).await;
        nodes.mend();
    };
    let (counted, ()) = tokio::join!(count(&follower, ""), mend);
    assert_eq!(counted, 1);
    assert_eq!(count(&follower, "").await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_single_node_grows_into_a_cluster_and_leaves_it() {
    let mut nodes = Nodes::new(&[1], &[]);
    let single = Process::serve(&nodes.directory(1), &[]);
    single.client().await.append("s", 1..=100).await;
    single.client().await.refused("Cluster/RemoveNode", json!({"node_id": 1}), "NO_CLUSTER").await;
    drop(single);
    nodes.start_founders().await;
    for (id, option) in [(2, ""), (3, " --learner"), (3, "")] {
        if !nodes.running.contains_key(&id) {
            nodes.start(id).await;
        }
        let words = format!("add {}{option}", nodes.entry(id).await);
        assert_eq!(nodes.manage(id - 1, &words).err, "");
        nodes.settle().await;
        let role = if option.is_empty() { "NODE_ROLE_FOLLOWER" } else { "NODE_ROLE_LEARNER" };
        nodes.at(id).check("Cluster/GetCluster", json!({}), json!({"role": role})).await;
        assert_eq!(length(&nodes.at(id), "s").await, 100);
    }

    assert_eq!(nodes.manage(2, "transfer 3").out, "node 3 leads\n");
    let status = nodes.take(3).terminate().await;
    let log = nodes.manage(1, "remove 1").err;
    assert!(status.success() && log.contains("no majority"), "{log}");
    nodes.start(3).await;
    nodes.settle().await;
    assert_eq!(nodes.manage(2, "transfer 1").err, "");
    assert_eq!(
        [1, 1].map(|id| nodes.manage(2, &format!("remove {id}")).out),
        ["node 1 is removed\n", "node 1 was not a member\n"]
    );
    until_health(&nodes.at(1), ServingStatus::NotServing).await;
    drop(nodes.take(1));
    nodes.at(2).append("s", [101]).await;
    assert_eq!(length(&nodes.at(3), "s").await, 101);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_is_given_its_new_address() {
    let mut nodes = Nodes::three(&[]).await;
    let (moved, others) = nodes.settle().await;
    drop(nodes.take(moved));
    nodes.move_away(moved).await;
    nodes.start(moved).await;
    nodes.at(others[0]).append("s", [1]).await;
    let entry = nodes.entry(moved).await;
    assert_eq!(nodes.manage(others[1], &format!("add {entry}")).err, "");

    // The two that are left are a majority only if the member that moved counts.
    drop(nodes.take(others[0]));
    nodes.settle().await;
    nodes.at(moved).append("s", [2]).await;
    assert_eq!(length(&nodes.at(moved), "s").await, 2);
    assert!(nodes.manage(moved, "status").out.contains(&entry[2..]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_shuts_down_hands_over_first() {
    let mut nodes = Nodes::three(&[]).await;
    let (leader, _) = nodes.settle().await;
    let leaving = nodes.running.remove(&leader).unwrap();
    leaving.signal(rustix::process::Signal::TERM);
    let (status, log) = leaving.exit().await;
    let last_change = log.lines().rfind(|line| line.contains("the cluster has changed")).unwrap();
    assert!(status.success() && !last_change.contains(&format!("leader={leader}")), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wiped_node_or_one_of_another_cluster_is_refused() {
    let mut nodes = Nodes::three(&[]).await;
    nodes.at(1).append("s", [1]).await;
    drop(nodes.take(3));
    assert!(
        Process::try_serve(&nodes.directory(3), &[]).err().unwrap().contains("needs --node-id 3")
    );
    std::fs::remove_dir_all(nodes.directory(3)).unwrap();
    nodes.start(3).await;
    nodes.running[&3].logged("knows node 3 by another data directory", 1).await;
    assert!(!nodes.take(3).exit().await.0.success());

    let mut others = Nodes::new(&[3], &[]);
    others.start_founders().await;
    nodes.settle().await;
    let stranger = format!("add 3={}", others.running[&3].address("peer"));
    assert!(nodes.manage(1, &stranger).err.contains("another cluster"));
    assert!(nodes.manage(1, &stranger.replace("3=", "4=")).err.contains("is 3, and not 4"));
    // Its own nodes cannot reach it either when it stands at a member's address.
    nodes.reroute(3, &others.running[&3]);
    nodes.at(2).append("s", [2]).await;
    others.running[&3].logged("refuses a call", 1).await;
    assert_eq!(length(&others.at(3), "s").await, 0);

    assert_eq!(nodes.manage(1, "remove 3").err, "");
    nodes.settle().await;
    nodes.start(3).await;
    let words = format!("add {}", nodes.entry(3).await);
    assert_eq!(nodes.manage(2, &words).err, "");
    nodes.settle().await;
    assert_eq!(length(&nodes.at(3), "s").await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_is_far_behind_catches_up_from_a_snapshot_over_tls() {
    let authority = Authority::new();
    let tls = ["cert", "key", "ca"].map(|it| format!("--peer-tls-{it}={}", authority.path(it)));
    let mut nodes = Nodes::three(&["--max-memory=16MiB", &tls[0], &tls[1], &tls[2]]).await;
    let (leader, followers) = nodes.settle().await;
    let behind = followers[0];
    let writer = nodes.at(leader);
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let mut append = async || {
        let text: String =
            (0..100_000).map(|_| random.sample(rand::distr::Alphanumeric) as char).collect();
        writer
            .call(
                "Stream/Add",
                json!({"key": "s", "entries": vec![json!({"fields": [{"text": text}]}); 2]}),
            )
            .await;
    };
    writer.call("Bitmap/SetBit", json!({"key": "old", "offset": 1, "value": true})).await;
    nodes.settle().await;
    drop(nodes.take(behind));
    writer.call("Key/Delete", json!({"keys": ["old"]})).await;
    assert_eq!(count(&writer, "r").await, 1);
    for _ in 0..100 {
        append().await;
    }
    let log = nodes.directory(leader).join("group-0/log");
    until("purge", async || {
        writer.call("Admin/Checkpoint", json!({})).await;
        std::fs::read_dir(&log).unwrap().count() < 12
    })
    .await;

    nodes.start(behind).await;
    let mut entries = 200;
    while nodes.at(behind).call("Cluster/GetCluster", json!({})).await["has_quorum"] != true {
        append().await;
        entries += 2;
    }
    nodes.running[&behind].logged("installed a snapshot", 1).await;
    for _ in 0..2 {
        nodes.settle().await;
        let caught_up = nodes.at(behind);
        assert_eq!((length(&caught_up, "s").await, count(&caught_up, "r").await), (entries, 1));
        caught_up.check("Key/Count", json!({}), json!({"count": "2"})).await;
        let first = json!({"key": "s", "limit": 1});
        assert_eq!(
            caught_up.call("Stream/Range", first.clone()).await,
            writer.call("Stream/Range", first).await
        );
        drop(nodes.take(behind));
        nodes.start(behind).await;
    }

    let other = Authority::new();
    nodes.flags = ["cert", "key"].map(|it| format!("--peer-tls-{it}={}", other.path(it))).into();
    nodes.flags.push(tls[2].clone());
    drop(nodes.take(behind));
    nodes.start(behind).await;
    assert_eq!(
        reason_of(&nodes.at(behind).try_call("Key/Count", json!({})).await.unwrap_err()),
        "NO_QUORUM"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_last_node_of_a_lost_majority_founds_a_new_cluster() {
    let mut nodes = Nodes::three(&[]).await;
    nodes.at(2).append("s", 1..=5).await;
    assert_eq!(count(&nodes.at(2), "r").await, 1);
    drop([1, 2, 3].map(|id| nodes.take(id)));

    let mut new = Nodes::new(&[1, 2, 3], &[]);
    assert_eq!(
        run(fourfold().arg("salvage").args([nodes.directory(2), new.directory(3)]), "").err,
        ""
    );
    new.start_founders().await;
    assert_eq!(
        (length(&new.at(1), "s").await, count(&new.at(1), "r").await, count(&new.at(2), "").await),
        (5, 1, 2)
    );
}

#[test]
fn flags_that_cannot_work_are_refused() {
    let refusals = [
        ("--peer-listen=0.0.0.0:0", "--peer-tls-cert"),
        ("--peer-listen=127.0.0.1:0 --fsync=1s", "--fsync always"),
        ("--peer-listen=127.0.0.1:0 --initial-cluster=1=127.0.0.1:1,1=127.0.0.1:2", "twice"),
        ("--peer-listen=127.0.0.1:0 --initial-cluster=1=127.0.0.1", "HOST:PORT"),
        ("--peer-listen=127.0.0.1:0 --election-timeout=5ms", "from 100ms to 60s"),
    ];
    for (flags, expected) in refusals {
        let flags = Vec::from_iter(flags.split(' ').chain(["--node-id=1"]));
        let said = Process::try_serve(quick_directory().path(), &flags).err().unwrap();
        assert!(said.contains(expected), "{said}");
    }
}
