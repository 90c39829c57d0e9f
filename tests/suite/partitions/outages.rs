//! Split clusters that have lost nodes.

use serde_json::{Value, json};

use super::TAGS;
use crate::support::{Client, Nodes, reason_of, until};

fn set(key: &str) -> Value {
    json!({"bitmap_set_bit": {"key": key, "value": true}})
}

async fn until_refused(client: &Client, commands: &[Value]) {
    until("a refusal", async || {
        let reply = client.try_call("Batch/Execute", json!({"commands": commands})).await;
        reply.is_err_and(|status| reason_of(&status) == "NO_QUORUM")
    })
    .await;
}

async fn until_served(client: &Client, commands: &[Value]) {
    until("service", async || {
        client.try_call("Batch/Execute", json!({"commands": commands})).await.is_ok()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_majority_takes_only_its_own_keys_out_of_service() {
    let mut nodes = Nodes::three(&[]).await;
    nodes.at(1).rebalance(2).await;
    for id in [4, 5, 6] {
        nodes.add(id).await;
    }
    nodes.at(1).rebalance(0).await;
    let (lost, kept) = (TAGS[0], TAGS[3]);
    let (mut down, mut up) = (Vec::new(), Vec::new());
    until("partitions on separate nodes", async || {
        (down, up) = (nodes.holders(lost).await, nodes.holders(kept).await);
        down.iter().all(|id| !up.contains(id))
    })
    .await;
    let client = nodes.at(up[0]);

    drop([nodes.take(down[0]), nodes.take(down[1])]);
    until_refused(&client, &[set(lost), set(kept)]).await;
    until_refused(&client, &[set(lost)]).await;
    until_served(&client, &[set(kept)]).await;
    assert!(nodes.manage(up[0], "status").out.contains("NO MAJORITY"));

    // Three of six are no majority of the metadata group, even after a restart.
    drop([nodes.take(down[2]), nodes.take(up[1])]);
    nodes.start(up[1]).await;
    until("no majority", async || {
        client.call("Cluster/GetCluster", json!({})).await["has_quorum"] == false
    })
    .await;
    until_served(&nodes.at(up[1]), &[set(kept)]).await;

    for id in down {
        nodes.start(id).await;
    }
    until_served(&client, &[set(lost), set(kept)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_whose_snapshot_skips_a_split_fetches_the_new_partition_too() {
    let mut nodes = Nodes::three(&["--max-memory=16MiB"]).await;
    let client = nodes.at(1);
    client.rebalance(2).await;
    let mut rebalance = client.open("Cluster/Rebalance", json!({"partitions": 4})).await;
    // The plan needs every node, and the splits only a majority.
    drop(nodes.take(3));
    while let Ok(Some(_)) = rebalance.try_next().await {}
    let list = client.call("Cluster/ListPartitions", json!({})).await;
    assert_eq!(list["partitions"].as_array().unwrap().len(), 4);
    let segments = || {
        let logs = [1, 2]
            .map(|id| ["slots-0/log", "slots-8192/log"].map(|it| nodes.directory(id).join(it)));
        let files = logs.into_iter().flatten().flat_map(|log| std::fs::read_dir(log).unwrap());
        let paths = files.map(|it| it.unwrap().path());
        Vec::from_iter(paths.filter(|it| it.extension().is_some_and(|it| it == "log")))
    };
    let with_the_splits = segments();
    until("a purge of the splits", async || {
        for key in [TAGS[0], TAGS[2]] {
            let fill = json!({"bitmap_set_bytes": {"key": key, "data": "A".repeat(1 << 20)}});
            until_served(&client, &[fill]).await;
        }
        !segments().iter().any(|it| with_the_splits.contains(it))
    })
    .await;
    client.call("Batch/Execute", json!({"commands": [set(TAGS[1]), set(TAGS[3])]})).await;

    nodes.start(3).await;
    nodes.running[&3].logged("installed a snapshot", 4).await;
    drop(nodes.take(2));
    until_served(&nodes.at(3), &TAGS.map(set)).await;
}
