//! How a node comes to be part of a cluster.
//!
//! One node founds it: the one with data, or else the lowest. It first hears from every initial
//! node, so that each is on record with its disk. All others, then and later, only wait for a call
//! that is meant for their disk. A wiped node has a new one, and so can neither vote nor found again.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use anyhow::{bail, ensure};
use futures_util::future::join_all;
use itertools::Itertools;
use openraft::async_runtime::WatchReceiver;

use super::{Cluster, types};
use crate::api::internal::*;
use crate::api::{Reason, Result};
use crate::engine::ENVELOPE_VERSION;
use crate::node::{Node, random_id};

const ROLL_CALL_PAUSE: Duration = Duration::from_millis(100);

impl Cluster {
    pub(super) async fn join(&self, initial: BTreeMap<u64, String>) -> anyhow::Result<()> {
        let mut identity = self.node.replica().identity.subscribe();
        if identity.borrow().cluster != 0 {
            return Ok(());
        }
        if initial.is_empty() {
            ensure!(
                !self.introduction().has_data,
                "this node has data, so it cannot be added to a cluster; give --initial-cluster to found one on it"
            );
            tracing::info!("waiting for `fourfold cluster add`");
        } else {
            let founded = tokio::select! {
                members = self.roll_call(&initial) => Some(members?),
                _ = identity.wait_for(|it| it.cluster != 0) => None,
            };
            if let Some(nodes) = founded {
                self.found(nodes).await?;
            }
        }
        Ok(identity.wait_for(|it| it.cluster != 0).await.map(drop)?)
    }

    pub(super) fn introduction(&self) -> HelloResponse {
        let stored = self
            .raft
            .get()
            .map(|raft| raft.server_metrics().borrow_watched().membership_config.clone());
        HelloResponse {
            identity: Some(self.dialer.identity()),
            has_data: self.node.applied_index() > 0,
            members: stored.map(|it| types::members(*it.log_id(), it.membership())),
        }
    }

    pub(super) async fn accept_invitation(&self, cluster: u64) -> Result<()> {
        if self.introduction().has_data {
            return Err(
                Reason::BadMembership.error(format!("node {} has data of its own", self.id()))
            );
        }
        Ok(self.node.blocking(move |node| enter(node, cluster, None)).await?)
    }

    /// The members, once it falls to this node to found the cluster. Until then it keeps asking.
    async fn roll_call(
        &self,
        initial: &BTreeMap<u64, String>,
    ) -> anyhow::Result<BTreeMap<u64, Member>> {
        let (own, mut reported) = (self.dialer.identity(), Vec::new());
        loop {
            let answers =
                join_all(initial.values().map(|address| self.dialer.hello(address))).await;
            let (mut nodes, mut with_data, mut missing, mut is_founded) =
                (BTreeMap::new(), Vec::new(), Vec::new(), false);
            for ((&id, address), answer) in initial.iter().zip(answers) {
                let Ok(hello) = answer.inspect_err(|status| {
                    missing.push(format!("node {id} at {address}: {}", status.message()))
                }) else {
                    continue;
                };
                let Identity { node_id, disk, cluster } = hello.identity.unwrap_or_default();
                ensure!(
                    node_id == id,
                    "--initial-cluster has node {id} at {address}, but node {node_id} is there"
                );
                check_not_wiped(own, hello.members.as_ref())?;
                is_founded |= cluster != 0;
                with_data.extend(hello.has_data.then_some(id));
                nodes.insert(id, Member { address: address.clone(), disk });
            }
            if is_founded {
                ensure!(
                    !self.introduction().has_data || self.dialer.identity().cluster != 0,
                    "this node has data, and the others are in a cluster already"
                );
                missing = vec!["the leader's call, or `fourfold cluster add`".into()];
            } else if missing.is_empty() {
                ensure!(
                    with_data.len() < 2,
                    "nodes {} each have data, and only one may",
                    with_data.iter().join(", ")
                );
                if with_data.first().or(nodes.keys().next()) == Some(&own.node_id) {
                    return Ok(nodes);
                }
            }
            if !missing.is_empty() && missing != reported {
                tracing::info!("waiting for {}", missing.join("; "));
                reported = missing;
            }
            tokio::time::sleep(ROLL_CALL_PAUSE).await;
        }
    }

    /// The members go into a checkpoint before any other node is called, so each starts from that.
    async fn found(&self, nodes: BTreeMap<u64, Member>) -> io::Result<()> {
        let last = self.node.applied()?;
        let since = Some(RecordId { index: last.index + 1, term: last.term });
        let members = Members {
            since,
            voters: vec![Voters { node_ids: nodes.keys().copied().collect() }],
            nodes,
        };
        let envelope =
            Envelope { version: ENVELOPE_VERSION, members: Some(members), ..Envelope::default() };
        self.node.blocking(move |node| node.commit_alone(&envelope)).await?;
        self.node.save().await?;
        let vote = Some(Vote { term: last.term + 1, node_id: self.id(), is_committed: false });
        self.node.blocking(move |node| enter(node, random_id(), vote)).await
    }
}

fn check_not_wiped(own: Identity, members: Option<&Members>) -> anyhow::Result<()> {
    let id = own.node_id;
    match members.and_then(|it| it.nodes.get(&id)) {
        Some(member) if member.disk != own.disk => bail!(
            "the cluster knows node {id} by another data directory, and has votes from that one. \
             If it was wiped, run `fourfold cluster remove {id}`, start this node, and add it"
        ),
        _ => Ok(()),
    }
}

/// Does nothing if the node is in a cluster already.
fn enter(node: &Node, cluster: u64, vote: Option<Vote>) -> io::Result<()> {
    node.with_log(|log| {
        if let Some(identity) = log.head().identity.filter(|it| it.cluster == 0) {
            let identity = Identity { cluster, ..identity };
            log.change_head(|head| (head.identity, head.vote) = (Some(identity), vote))?;
            node.replica().identity.send_replace(identity);
        }
        Ok(())
    })
}
