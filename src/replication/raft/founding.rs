//! How a node comes to be part of a cluster.
//!
//! One node founds it: the one with data, or else the lowest. It first hears from every initial
//! node, so that each is on record with its disk. All others, then and later, only wait for a call
//! that is meant for their disk. A wiped node has a new one, and so can neither vote nor found again.
//!
//! Every other node starts from a snapshot that is taken when it is called. So it never passes
//! through an old membership, and may have the ID of a node that was removed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use futures_util::future::join_all;
use itertools::Itertools;

use super::cluster::Cluster;
use super::identity::random_id;
use super::survey::Agreement;
use super::types::stopped;
use crate::blocking::blocking;
use crate::format::*;

const DISCOVERY_PAUSE: Duration = Duration::from_millis(100);

/// The initial nodes by ID, each with its address and what it said.
type Founders = BTreeMap<u64, (String, HelloResponse)>;

/// Resolves once the node is part of a cluster.
pub async fn join(cluster: &Arc<Cluster>, initial: BTreeMap<u64, String>) -> anyhow::Result<()> {
    if cluster.identity.get().cluster != 0 {
        return Ok(());
    }
    if !initial.contains_key(&cluster.id()) {
        ensure!(
            !cluster.has_data(),
            "this node has data, so it cannot be added to a cluster; name it in --initial-cluster to found one on it"
        );
        tracing::info!(
            "waiting for `fourfold cluster add`, since --initial-cluster does not have node {}",
            cluster.id()
        );
        cluster.identity.joined().await;
        return Ok(());
    }
    let founders = tokio::select! {
        founders = discover(cluster, &initial) => founders?,
        () = cluster.identity.joined() => return Ok(()),
    };
    found(cluster, founders, random_id()).await
}

/// For a partition other than the root. One that was restored is founded with this node alone, once the
/// node is part of a cluster.
pub async fn join_beside(cluster: &Arc<Cluster>, root: &Cluster) -> anyhow::Result<()> {
    if cluster.identity.get().cluster != 0 {
        return Ok(());
    }
    root.identity.joined().await;
    // The root has the addresses.
    let founders = [(cluster.id(), (String::new(), cluster.hello()))].into();
    found(cluster, founders, root.identity.get().cluster).await
}

/// Resolves once it falls to this node to found the cluster. Until then it keeps asking.
async fn discover(cluster: &Cluster, initial: &BTreeMap<u64, String>) -> anyhow::Result<Founders> {
    let own = cluster.identity.get();
    let mut logged = Vec::new();
    loop {
        let answers = join_all(initial.values().map(|address| cluster.dialer.hello(address))).await;
        let mut founders = Founders::new();
        let mut missing = Vec::new();
        for ((&id, address), answer) in initial.iter().zip(answers) {
            match answer {
                Ok(hello) => {
                    check_answer(own, id, address, &hello)?;
                    founders.insert(id, (address.clone(), hello));
                }
                Err(status) => {
                    missing.push(format!("node {id} at {address}: {}", status.message()))
                }
            }
        }
        if founders.values().any(|(_, hello)| hello.identity.is_some_and(|it| it.cluster != 0)) {
            ensure!(
                !cluster.has_data() || cluster.identity.get().cluster != 0,
                "this node has data, and the others are in a cluster already"
            );
            missing = vec!["the leader's call, or `fourfold cluster add`".into()];
        } else if missing.is_empty() && founder_of(&founders)? == Some(own.node_id) {
            return Ok(founders);
        }
        if !missing.is_empty() && missing != logged {
            tracing::info!("waiting for {}", missing.join("; "));
            logged = missing;
        }
        tokio::time::sleep(DISCOVERY_PAUSE).await;
    }
}

fn check_answer(
    own: Identity,
    id: u64,
    address: &str,
    hello: &HelloResponse,
) -> anyhow::Result<()> {
    let found = hello.identity.unwrap_or_default().node_id;
    ensure!(found == id, "--initial-cluster has node {id} at {address}, but node {found} is there");
    let own_id = own.node_id;
    match hello.membership.as_ref().and_then(|it| it.nodes.get(&own_id)) {
        Some(member) if member.disk != own.disk => bail!(
            "the cluster knows node {own_id} by another data directory, and has votes from that one. \
             If it was wiped, run `fourfold cluster remove {own_id}`, start this node, and add it"
        ),
        _ => Ok(()),
    }
}

fn founder_of(founders: &Founders) -> anyhow::Result<Option<u64>> {
    let with_data =
        founders.iter().filter(|(_, (_, hello))| hello.has_data).map(|(&id, _)| id).collect_vec();
    ensure!(
        with_data.len() < 2,
        "nodes {} each have data, and only one may",
        with_data.iter().join(", ")
    );
    Ok(with_data.first().or(founders.keys().next()).copied())
}

/// The members go into a checkpoint before any other node is called, so each starts from that.
async fn found(cluster: &Arc<Cluster>, founders: Founders, cluster_id: u64) -> anyhow::Result<()> {
    let agreement = Agreement::of(founders.values().map(|(_, hello)| hello));
    let stored = cluster.partition().cluster().version();
    ensure!(
        agreement.version >= stored,
        "this node's data is of version {}, which an initial node cannot read; upgrade that one first",
        stored.release()
    );
    let member = |(id, (address, hello)): (u64, (String, HelloResponse))| {
        (id, Member { address, disk: hello.identity.unwrap_or_default().disk })
    };
    let nodes = founders.into_iter().map(member).collect();
    let founder = cluster.clone();
    blocking(move || write_first_records(&founder, agreement, nodes)).await?;

    let saved = cluster.resources.checkpointer.save().await.ok_or_else(stopped)?;
    let vote = Some(Vote { term: saved.term + 1, node_id: cluster.id(), is_committed: false });
    let founder = cluster.clone();
    Ok(blocking(move || founder.identity.join(&founder.resources, cluster_id, vote)).await?)
}

fn write_first_records(
    cluster: &Cluster,
    agreement: Agreement,
    nodes: BTreeMap<u64, Member>,
) -> std::io::Result<()> {
    let commit = |record: Record| {
        let (position, bytes) = cluster.resources.append(&record, true)?;
        cluster.partition().replay(position, record, bytes)
    };
    if agreement.version.has_shared_settings() {
        cluster.resources.directory.raise_format(agreement.version)?;
        let version = agreement.version.number();
        commit(Record { version, settings: Some(agreement.settings), ..Record::default() })?;
    }
    let last = cluster.partition().applied()?;
    let membership = Membership {
        since: Some(RecordId { index: last.index + 1, term: last.term }),
        voters: vec![Voters { node_ids: nodes.keys().copied().collect() }],
        nodes,
    };
    commit(Record { membership: Some(membership), ..Record::of_raft() })
}
