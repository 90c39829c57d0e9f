//! Split clusters of real processes. With four partitions, the keys of `TAGS` are one in each.

mod backup;
mod calls;
mod outages;
mod subscriptions;

use serde_json::json;

use crate::support::Nodes;

const TAGS: [&str; 4] = ["{b}", "{c}", "{d}", "{a}"];

/// Three voters with four partitions, and node 4, which has no replica and so forwards every call.
async fn split_cluster(flags: &[&str]) -> Nodes {
    let mut nodes = Nodes::three_patient(flags).await;
    nodes.at(1).rebalance(4).await;
    add_forwarder(&mut nodes).await;
    nodes
}

async fn add_forwarder(nodes: &mut Nodes) {
    nodes.add(4).await;
    crate::support::until("a map", async || {
        nodes.at(4).try_call("Key/Count", json!({})).await.is_ok()
    })
    .await;
}
