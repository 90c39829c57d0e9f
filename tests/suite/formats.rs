//! Directories that each version of the format left, and what they must still hold.
//!
//! A released version's files never change. To add the current version's:
//! `WRITE_FORMAT=1 cargo test every_stored_format`.

use std::fs;
use std::path::Path;

use fourfold::replication::{ClusterOptions, DEFAULT_ELECTION_TIMEOUT};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::workload::{self, Workload};
use crate::support::{Client, Embedded, Nodes, Process, assert_matches, copy_tree, setting, until};

const FORMATS: &str = "tests/formats";
/// The last two are a cluster's only node, killed. Version 1 has no "split".
const KINDS: [&str; 4] = ["clean", "killed", "member", "split"];

/// A write whose first reply must still be known.
fn repeatable() -> Value {
    json!({"key": "kept:bits", "offset": 4_000_000_000_u64, "value": true, "request_id": "r"})
}

/// What the random workload might leave out: each setting, with state that depends on it.
fn showcase() -> Value {
    let entry = |order: &str| json!({"fields": [{"name": "order", "text": order}, {"name": "raw", "binary": "AP+A"}]});
    let position = json!({"longitude": 1, "latitude": 2});
    let ring =
        [(0, 0), (3, 0), (3, 3), (0, 3)].map(|(x, y)| json!({"longitude": x, "latitude": y}));
    json!([
        {"bitmap_set_bit_range": {"key": "kept:dense", "start": 0, "end": 70_000, "value": true, "ttl": "9000s"}},
        {"hyperloglog_add": {"key": "kept:uv", "elements": Vec::from_iter((0..9000).map(|it| it.to_string()))}},
        {"geo_set_fences": {"key": "kept:cars", "fences": [
            {"name": "round", "stream_key": "kept:events", "circle": {"center": position, "radius": 10}},
            {"name": "square", "stream_key": "kept:events", "polygon": {"outer": {"positions": ring}}},
        ]}},
        {"geo_add": {"key": "kept:cars", "members": [{"name": "车", "position": position, "ttl": "9000s", "observed_time": "2026-01-01T00:00:00Z"}]}},
        {"stream_create_group": {"key": "kept:orders", "group": "g", "create_stream": true, "policy": {
            "ack_deadline": "9000s", "backoff": {"initial": "9000s"}, "max_deliveries": 3, "dead_letter_key": "kept:dead",
            "order_by_field": "order", "max_pending": 50, "idle_consumer_timeout": "9000s",
        }}},
        {"stream_configure": {"key": "kept:orders", "retention": {"max_age": "9000s", "max_length": 99, "only_acknowledged": true, "refuse_when_full": true}}},
        {"stream_add": {"key": "kept:orders", "entries": (["a", "a", "b", "c"].map(entry))}},
        {"stream_add": {"key": "kept:orders", "entries": [entry("d")], "delay": "9000s"}},
        {"stream_add": {"key": "kept:orders", "entries": [entry("e")], "deduplication": {"producer": "p"}}},
        {"stream_fetch_group": {"streams": [{"key": "kept:orders"}], "group": "g", "consumer": "c"}},
    ])
}

/// The same for what version 2 has added.
fn later_showcase() -> Value {
    let position = json!({"longitude": 1, "latitude": 2});
    let member = |name: &str| json!({"name": name, "position": position, "attributes": {"class": "xl"}, "observed_time": "2026-01-01T00:00:00Z"});
    json!([
        {"bitmap_set_bits": {"key": "kept:seen", "id_map": "kept:users", "ids": ["ann", "车"], "value": true}},
        {"geo_set_fences": {"key": "kept:vans", "fences": [{
            "name": "depot", "stream_key": "kept:stays", "margin": 20, "dwell": "9000s",
            "bounds": {"west": 0, "south": 0, "east": 3, "north": 3}, "where": [{"attribute": "class", "equals": "xl"}],
        }]}},
        {"geo_add": {"key": "kept:vans", "members": [member("here"), member("gone")]}},
        {"geo_remove": {"key": "kept:vans", "names": ["gone"]}},
    ])
}

fn later_reads() -> Vec<Value> {
    let kept = [
        json!({"bitmap_list_bits": {"key": "kept:seen", "id_map": "kept:users"}}),
        json!({"geo_scan": {"key": "kept:vans", "with_details": true}}),
        json!({"geo_list_fences": {"key": "kept:vans"}}),
        json!({"stream_range": {"key": "kept:stays"}}),
    ];
    [workload::later_reads(), kept.into()].concat()
}

async fn contents(client: &Client, version: u32) -> Value {
    let streams = ["kept:orders", "kept:events"]
        .map(|key| json!({"stream_info": {"key": key, "full": true, "limit": 0}}));
    let others = [
        json!({"key_scan": {}}),
        json!({"key_ttl": {"key": "kept:dense"}}),
        json!({"bitmap_count": {"key": "kept:dense"}}),
        json!({"bitmap_count": {"key": "kept:bits"}}),
        json!({"hyperloglog_count": {"keys": ["kept:uv"]}}),
        json!({"geo_get": {"key": "kept:cars", "names": ["车"]}}),
        json!({"geo_list_fences": {"key": "kept:cars"}}),
    ];
    until("service", async || client.try_call("Key/Count", json!({})).await.is_ok()).await;
    let mut results = vec![client.call("Bitmap/SetBit", repeatable()).await];
    let later = if version > 1 { later_reads() } else { Vec::new() };
    for read in workload::reads().into_iter().chain(streams).chain(others).chain(later) {
        results.push(client.call("Batch/Execute", json!({"commands": [read]})).await);
    }
    if version > 1 {
        let position = json!({"longitude": 1, "latitude": 2});
        let stale =
            json!({"name": "gone", "position": position, "observed_time": "2025-01-01T00:00:00Z"});
        results.push(client.call("Geo/Add", json!({"key": "kept:vans", "members": [stale]})).await);
    }
    results.into()
}

/// The test's clock stands before the log's time, so nothing falls due and no idle time moves.
async fn open(directory: &Path) -> Value {
    let cluster =
        (directory.ends_with("member") || directory.ends_with("split")).then(|| ClusterOptions {
            node_id: 1,
            initial: Default::default(),
            tls: None,
            election_timeout: DEFAULT_ELECTION_TIMEOUT,
        });
    let version = directory.parent().and_then(Path::file_name).unwrap().to_str().unwrap();
    let copy = copy_tree(directory);
    // Git keeps no empty directory, and the metadata group has no blocks.
    fs::create_dir_all(copy.path().join("group-0/checkpoint-1/blocks")).unwrap();
    let server = Embedded::on(copy, 0, |it| it.cluster = cluster).await;
    contents(&server, version.parse().unwrap()).await
}

async fn write(target: &Path, kind: &str) {
    let mut nodes = Nodes::new(&[1], &["--max-memory", "16MiB"]);
    let mut workload = Workload::new(11);
    fs::create_dir_all(target).unwrap();
    nodes.root = TempDir::new_in(target).unwrap();
    let server = if ["member", "split"].contains(&kind) {
        nodes.start_founders().await;
        nodes.take(1)
    } else {
        Process::serve(&nodes.directory(1), &["--max-memory", "16MiB"])
    };
    let client = server.client().await;
    client.call("Bitmap/SetBit", repeatable()).await;
    for round in 0..3 {
        if kind == "split" && round == 1 {
            client.rebalance(3).await;
        }
        client.call("Admin/Checkpoint", json!({})).await;
        client
            .call(
                "Batch/Execute",
                json!({"commands": Vec::from_iter((0..25).map(|_| workload.next()))}),
            )
            .await;
    }
    for commands in [showcase(), later_showcase()] {
        let done = client.call("Batch/Execute", json!({"commands": commands})).await;
        assert!(!done.to_string().contains("\"error\""), "{done}");
    }
    for key in ["kept:events", "kept:stays"] {
        let length = async || client.call("Stream/Length", json!({"key": key})).await;
        until("events", async || length().await["length"] != "0").await;
    }
    if kind == "clean" {
        assert!(server.terminate().await.success());
    } else {
        drop(server);
    }
    let directory = target.join(kind);
    fs::rename(nodes.directory(1), &directory).unwrap();
    let scratches = fs::read_dir(&directory).unwrap().map(|it| it.unwrap().path().join("scratch"));
    scratches.filter(|it| it.exists()).for_each(|it| fs::remove_dir_all(it).unwrap());
    fs::write(directory.with_extension("json"), open(&directory).await.to_string()).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn every_stored_format_opens_whole() {
    let new = Embedded::start().await.stop().await;
    let version = fs::read_to_string(new.path().join("FORMAT")).unwrap();
    let current = Path::new(FORMATS).join(version.split_whitespace().last().unwrap());
    if setting("WRITE_FORMAT", 0) == 1 && !current.exists() {
        for kind in KINDS {
            write(&current, kind).await;
        }
    }
    assert!(current.exists(), "{} is missing", current.display());
    for version in fs::read_dir(FORMATS).unwrap() {
        let version = version.unwrap().path();
        let kinds = &KINDS[..if version.ends_with("1") { 3 } else { 4 }];
        for directory in kinds.iter().map(|it| version.join(it)) {
            let expected = fs::read(directory.with_extension("json")).unwrap();
            assert_matches(&open(&directory).await, &serde_json::from_slice(&expected).unwrap());
        }
    }
}
