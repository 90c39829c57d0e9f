//! Readers whose streams are in several partitions, or change partition.

use std::cell::Cell;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{TAGS, split_cluster};
use crate::support::{Client, Frames, Nodes, assert_matches, until};

async fn create_groups(client: &Client) {
    for key in TAGS {
        client
            .call("Stream/CreateGroup", json!({"key": key, "group": "g", "create_stream": true}))
            .await;
    }
}

/// Expects each stream's IDs to count up from 1, until each has had the ID 1,000,000.
async fn expect_each_once(mut frames: Frames) -> u64 {
    let mut last = BTreeMap::<String, u64>::new();
    let mut ended = 0;
    while ended < TAGS.len() {
        for batch in frames.next().await["batches"].as_array().into_iter().flatten() {
            for entry in batch["entries"].as_array().unwrap() {
                let last = last.entry(batch["key"].to_string()).or_default();
                if entry["id"] == "1000000-0" {
                    ended += 1;
                } else {
                    *last += 1;
                    assert_eq!(entry["id"], format!("{last}-0"), "{}", batch["key"]);
                }
            }
        }
    }
    last.values().sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_call_fails_and_no_entry_is_lost_or_repeated_while_partitions_split_and_move() {
    let mut nodes = Nodes::three_patient(&[]).await;
    let client = nodes.at(1);
    create_groups(&client).await;
    let plain = client
        .subscribe("Stream/Read", json!({"streams": TAGS.map(|key| json!({"key": key}))}))
        .await;
    let group = json!({"keys": TAGS, "group": "g", "consumer": "c", "max_in_flight": 1_000_000});
    let of_group = client.subscribe("Stream/ReadGroup", group).await;
    client
        .call("Stream/CreateGroup", json!({"key": "quiet", "group": "g", "create_stream": true}))
        .await;
    let blocked = client.call(
        "Stream/FetchGroup",
        json!({"streams": [{"key": "quiet"}], "group": "g", "consumer": "c", "block": "0s"}),
    );

    let is_over = Cell::new(false);
    let changes = async {
        client.rebalance(4).await;
        for id in [4, 5, 6] {
            nodes.add(id).await;
        }
        assert!(client.rebalance(0).await.len() >= 6);
        client.call("Cluster/RemoveNode", json!({"node_id": 2})).await;
        drop(nodes.take(2));
        is_over.set(true);
    };
    let appends = async {
        let mut count = 0;
        while !is_over.get() {
            count += 1;
            for key in TAGS {
                client.append(key, [count]).await;
            }
        }
        for key in TAGS.into_iter().chain(["quiet"]) {
            client.append(key, [1_000_000]).await;
        }
        count * 4
    };
    let ((), count, plain, of_group, blocked) = tokio::join!(
        changes,
        appends,
        expect_each_once(plain),
        expect_each_once(of_group),
        blocked
    );
    assert_eq!([plain, of_group], [count; 2]);
    assert_matches(&blocked, &json!({"batches": [{"entries": [{"id": "1000000-0"}]}]}));
    for key in TAGS {
        // A node's map can be a second old.
        until("three replicas, with none on node 2", async || {
            let holders = nodes.holders(key).await;
            holders.len() == 3 && !holders.contains(&2)
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_with_a_limit_takes_no_more_than_that_from_all_partitions_together() {
    let nodes = split_cluster(&[]).await;
    let client = nodes.at(4);
    create_groups(&client).await;
    let pending = async || {
        let mut sum = 0;
        for key in TAGS {
            let groups = client.call("Stream/ListGroups", json!({"key": key})).await;
            sum += groups["groups"][0]["pending"].as_str().unwrap().parse::<u64>().unwrap();
        }
        sum
    };
    let append_to_all = |id: &str| {
        let add = |key| json!({"stream_add": {"key": key, "entries": [{"id": id, "fields": [{"text": "v"}]}]}});
        client.call("Batch/Execute", json!({"commands": TAGS.map(add)}))
    };

    let mut frames = client
        .subscribe(
            "Stream/ReadGroup",
            json!({"keys": TAGS, "group": "g", "consumer": "c", "limit": 3}),
        )
        .await;
    append_to_all("1").await;
    frames.entries(3).await;
    assert_eq!((frames.end().await.as_str(), pending().await), ("", 3));

    // What it holds comes first, and then the one that was left.
    let again = json!({"keys": TAGS, "group": "g", "consumer": "c", "idle_timeout": "2s"});
    let mut frames = client.subscribe("Stream/ReadGroup", again).await;
    frames.entries(4).await;
    assert_eq!((frames.end().await.as_str(), pending().await), ("", 4));

    let streams = TAGS.map(|key| json!({"key": key}));
    let of_group =
        json!({"streams": streams, "group": "g", "consumer": "d", "block": "0s", "total_limit": 2});
    let appended = async {
        client.until_subscriptions(2).await;
        append_to_all("2").await
    };
    let after_first = TAGS.map(|key| json!({"key": key, "after": "1"}));
    let plain = client.call("Stream/Fetch", json!({"streams": after_first, "block": "0s"}));
    let (of_group, plain, _) =
        tokio::join!(client.call("Stream/FetchGroup", of_group), plain, appended);
    let keys = |reply: &Value| {
        Vec::from_iter(reply["batches"].as_array().unwrap().iter().map(|it| it["key"].clone()))
    };
    assert_eq!(keys(&of_group), TAGS[..2]);
    assert_eq!(keys(&plain), TAGS);
    assert_eq!(pending().await, 6);
}
