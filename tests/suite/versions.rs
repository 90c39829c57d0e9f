//! What keeps replicas, releases and clients from disagreeing in silence.
//!
//! `tests/peers/upgrade.rs` runs a cluster of two releases.

use fourfold::api::{RELEASE, RangeRequest};
use fourfold::format::proposal::Action;
use fourfold::format::{Proposal, Record, Version};
use fourfold::node::Settings;
use fourfold::partition::{Clock, Partition};
use fourfold::storage::{DataDir, Store};
use prost::Message;
use serde_json::json;

use crate::support::{
    Embedded, Nodes, Process, Standalone, fourfold, http_get, reason_of, run, typed, until,
};

/// A field of this number that holds these bytes.
fn field(number: u32, contents: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::bytes::encode(number, &contents.to_vec(), &mut encoded);
    encoded
}

#[tokio::test]
async fn a_request_with_an_unknown_field_is_refused() {
    let server = Embedded::start().await;
    server.append("s", [1]).await;
    let unknown = field(77, b"only if");
    let range = RangeRequest { key: "s".into(), ..Default::default() }.encode_to_vec();
    let key = field(1, b"s");
    let entry = |inner: &[u8]| [&key[..], &field(2, inner)].concat();
    let known_field = field(2, &[field(1, b"name"), field(2, b"text")].concat());
    let requests = [
        ("Stream/Range", [&range[..], &unknown].concat()),
        ("Key/Delete", [&key[..], &unknown].concat()),
        ("HyperLogLog/Add", [&key[..], &unknown].concat()),
        ("Stream/Add", entry(&[&known_field[..], &unknown].concat())),
        ("Stream/Add", entry(&field(2, &unknown))),
        ("Stream/Read", field(1, &[&key[..], &unknown].concat())),
        ("Batch/Execute", field(1, &field(777, b""))),
        ("Admin/Status", unknown.clone()),
        ("Cluster/GetCluster", unknown.clone()),
    ];
    for (rpc, request) in requests {
        let status = server.try_raw(rpc, request.into()).await.unwrap_err();
        assert_eq!(reason_of(&status), "INVALID_ARGUMENT", "{rpc}: {status}");
        assert!(status.message().contains("number 77"), "{rpc}: {status}");
    }
    server.check("Stream/Length", json!({"key": "s"}), json!({"length": "1"})).await;
    assert!(server.try_raw("Stream/Add", entry(&known_field).into()).await.is_ok());
}

#[tokio::test(flavor = "multi_thread")]
async fn versions_are_shown() {
    let number = Version::CURRENT.number();
    let versions = json!({"version": RELEASE, "format_version": number});
    let single = Standalone::start(&[]);
    single.client().await.check("Cluster/GetCluster", json!({}), versions.clone()).await;
    assert!(run(&mut single.command("cluster"), "").out.contains(RELEASE));

    let nodes = Nodes::three(&[]).await;
    until("versions", async || nodes.manage(2, "status").out.matches(RELEASE).count() == 4).await;
    nodes.at(3).check("Cluster/GetCluster", json!({}), versions.clone()).await;
    nodes.at(3).check("Cluster/GetCluster", json!({}), json!({"nodes": vec![versions; 3]})).await;
    let page = http_get(nodes.running[&1].address("metrics"), "/metrics", "");
    for name in ["cluster_version", "node_version"] {
        assert!(
            page.contains(&format!("\nfourfold_{name}{{version=\"{RELEASE}\"}} {number}\n")),
            "{page}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_flags_of_one_node_change_no_result() {
    let mut nodes = Nodes::new(&[1, 2, 3], &[]);
    nodes.start(1).await;
    nodes.start(2).await;
    nodes.flags = vec!["--request-window=1ms".into(), "--request-window-size=1B".into()];
    nodes.start(3).await;
    nodes.settle().await;
    let add = json!({"key": "s", "entries": [{"fields": [{"text": "t"}]}], "request_id": "r"});
    let first = nodes.at(1).call("Stream/Add", add.clone()).await;
    for leader in [3, 1] {
        assert_eq!(nodes.manage(1, &format!("transfer {leader}")).err, "");
        nodes
            .at(3)
            .call("Bitmap/SetBit", json!({"key": "b", "request_id": leader.to_string()}))
            .await;
        for id in 1..=3 {
            assert_eq!(nodes.at(id).call("Stream/Add", add.clone()).await, first);
        }
    }
    nodes.running[&3].logged("median of the nodes' flags", 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_differs_stops_and_says_so() {
    let mut nodes = Nodes::three(&[]).await;
    let set = |offset: u32| json!({"key": "b", "offset": offset, "value": true});
    nodes.at(3).call("Bitmap/SetBit", set(1)).await;
    assert!(nodes.take(3).terminate().await.success());

    // A bit that no record set, in a checkpoint whose checksums are right.
    let directory = nodes.directory(3);
    let data_dir = DataDir::open(&directory).unwrap();
    let mut store = Store::open(&data_dir, Default::default()).unwrap();
    let options = Settings::new(directory.clone(), None).replica().partition;
    let partition = Partition::open(options, Clock::default(), &mut store, None).unwrap();
    let action =
        Some(Action::Command(Box::new(typed("Command", json!({"bitmap_set_bit": set(2)})))));
    let record =
        Record { proposals: vec![Proposal { action, ..Default::default() }], ..Default::default() };
    partition.engine().apply_to_the_end(record, None).unwrap();
    partition.save(partition.cut(&mut store).unwrap(), &mut store).unwrap();
    drop((partition, store, data_dir));

    nodes.start(3).await;
    let (status, log) = nodes.running.remove(&3).unwrap().exit().await;
    let reason = "differs from the majority's at record";
    assert!(!status.success() && log.contains(reason), "{log}");
    let flags = ["--node-id=3", "--peer-listen=127.0.0.1:0"];
    assert!(Process::launch(fourfold(), &directory, &flags).err().unwrap().contains(reason));

    nodes.settle().await;
    nodes.at(1).check("Bitmap/Count", json!({"key": "b"}), json!({"count": "1"})).await;
    assert_eq!(nodes.manage(1, "remove 3").err, "");
    std::fs::remove_dir_all(&directory).unwrap();
    nodes.start(3).await;
    let words = format!("add {}", nodes.entry(3).await);
    assert_eq!(nodes.manage(1, &words).err, "");
    nodes.settle().await;
    nodes.at(3).check("Bitmap/Count", json!({"key": "b"}), json!({"count": "1"})).await;
}
