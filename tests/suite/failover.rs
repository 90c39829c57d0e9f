//! Subcommands that are given several addresses.

use std::process::Stdio;

use fourfold::api::*;
use fourfold::grpc::{Dial, Remote};
use itertools::Itertools;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Nodes, Standalone, fourfold, run, typed, until};

/// Nothing listens there.
fn closed_address() -> String {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// An address that passes requests on to the server, and no reply back. Dropping the task closes it.
async fn mute_proxy(server: &Standalone) -> (String, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let mut upstream = TcpStream::connect(server.address("grpc")).await.unwrap();
    let forward = async move {
        let (mut client, _) = listener.accept().await.unwrap();
        _ = tokio::io::copy(&mut client, &mut upstream).await;
    };
    (address, AbortOnDropHandle::new(tokio::spawn(forward)))
}

#[test]
fn the_first_address_that_answers_is_used_and_an_error_names_them_all() {
    let server = Standalone::start(&[]);
    let [gone, also_gone] = [closed_address(), closed_address()];
    let live = server.address("grpc").to_string();
    let listed = format!("{gone}, {live},");
    assert_eq!(
        run(fourfold().args(["cli", "--addr", &listed, "SETBIT", "b", "1", "1"]), "").out,
        "0\n"
    );
    let ran = run(fourfold().args(["cluster", "--addr", &gone, "--addr", &live]), "");
    assert!(ran.out.starts_with("a single node"), "{ran:?}");

    let ran = run(fourfold().arg("top").env("FOURFOLD_ADDR", format!("{gone},{also_gone}")), "");
    assert!(!ran.is_success && ran.err.contains(&gone) && ran.err.contains(&also_gone), "{ran:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_whose_reply_is_lost_is_made_once_whether_its_node_dies_or_falls_silent() {
    let server = Standalone::start(&[]);
    let client = server.client().await;
    for (key, dies) in [("dies", true), ("falls silent", false)] {
        let (mute, proxy) = mute_proxy(&server).await;
        let addresses = format!("{mute},{}", server.address("grpc"));
        let mut command = fourfold();
        command.args(["cli", "--addr", &addresses, "XADD", key, "*", "a", "b"]);
        let child = command.stdout(Stdio::piped()).spawn().unwrap();
        let entries =
            async || client.call("Stream/Range", json!({"key": key})).await["entries"].clone();
        until("append", async || entries().await.is_array()).await;
        if dies {
            proxy.abort();
        }
        let output =
            tokio::task::spawn_blocking(|| child.wait_with_output()).await.unwrap().unwrap();
        let id = String::from_utf8(output.stdout).unwrap();
        client
            .check("Stream/Range", json!({"key": key}), json!({"entries": [{"id": id.trim()}]}))
            .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_no_other_node_can_confirm_is_reported_as_in_doubt() {
    let server = Standalone::start(&[]);
    let client = server.client().await;
    let (mute, proxy) = mute_proxy(&server).await;
    let gone = closed_address();
    let remote = Remote::connect(&format!("{mute},{gone}"), &Dial::default()).await.unwrap();
    let cut = async {
        until("write", async || client.call("Key/Count", json!({})).await["count"] == "1").await;
        proxy.abort();
    };
    let set: SetBitRequest =
        typed("SetBitRequest", json!({"key": "b", "offset": 1, "value": true}));
    let error = tokio::join!(remote.call(set), cut).0.unwrap_err();
    assert_eq!(error.reason, Reason::OutcomeUnknown);
    for part in ["may or may not have been made", &mute, &gone] {
        assert!(error.message.contains(part), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_with_no_request_id_is_not_repeated() {
    let server = Standalone::start(&[]);
    let client = server.client().await;
    client
        .call("Stream/CreateGroup", json!({"key": "s", "group": "g", "create_stream": true}))
        .await;
    let (mute, proxy) = mute_proxy(&server).await;
    let addresses = format!("{mute},{}", server.address("grpc"));
    let remote = Remote::connect(&addresses, &Dial::default()).await.unwrap();
    let request =
        ReadGroupRequest { keys: vec!["s".into()], group: "g".into(), ..Default::default() };
    let cut = async {
        client.until_subscriptions(1).await;
        proxy.abort();
    };
    let (opened, ()) =
        tokio::join!(remote.open::<_, ReadGroupResponse>("StreamService/ReadGroup", request), cut);
    let error = opened.unwrap_err();
    assert_eq!(error.reason, Reason::OutcomeUnknown);
    assert!(error.message.contains(&mute), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_outlast_the_death_of_the_leader_that_they_went_to() {
    let mut nodes = Nodes::three(&[]).await;
    let (leader, others) = nodes.settle().await;
    let in_order = [leader].into_iter().chain(others);
    let addresses = in_order.map(|id| nodes.running[&id].address("grpc").to_string()).collect_vec();
    let remote = Remote::connect(&addresses.join(","), &Dial::default()).await.unwrap();
    let add: StreamServiceAddRequest = typed(
        "StreamServiceAddRequest",
        json!({"key": "s", "entries": [{"fields": [{"text": "a"}]}]}),
    );
    remote.call(add.clone()).await.unwrap();
    assert_eq!(remote.address(), addresses[0]);

    drop(nodes.take(leader));
    remote.call(add).await.unwrap();
    assert_ne!(remote.address(), addresses[0]);
    assert_eq!(
        remote.call(StreamServiceLengthRequest { key: "s".into() }).await.unwrap().length(),
        2
    );

    // The last node still answers an overview, which must not pass for current.
    let last = *nodes.running.keys().next().unwrap();
    let other = *nodes.running.keys().last().unwrap();
    drop(nodes.take(other));
    let view = async || nodes.at(last).call("Cluster/GetCluster", json!({})).await;
    until("lost majority", async || view().await["has_quorum"] == false).await;
    let ran = run(fourfold().args(["stream", "list", "--addr", &addresses.join(",")]), "");
    assert!(ran.is_success && ran.err.contains("has no majority"), "{ran:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_overview_comes_from_a_node_with_a_majority() {
    let nodes = Nodes::three(&[]).await;
    let (leader, others) = nodes.settle().await;
    nodes.isolate(others[0]);
    let add = json!({"key": "new", "entries": [{"fields": [{"text": "a"}]}]});
    nodes.at(leader).call("Stream/Add", add).await;
    let view = async || nodes.at(others[0]).call("Cluster/GetCluster", json!({})).await;
    until("lost majority", async || view().await["has_quorum"] == false).await;
    let addresses = [others[0], leader].map(|id| nodes.running[&id].address("grpc").to_string());
    let ran = run(fourfold().args(["stream", "list", "--addr", &addresses.join(",")]), "");
    assert!(ran.out.contains("new") && ran.err.is_empty(), "{ran:?}");
}
