//! Asking the other members which consumers are connected to them.
//!
//! The state notes where consumers wait, but learns that one has gone only when it leaves a share untaken.

use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use tokio::time::timeout;

use super::cluster::Cluster;
use super::link::{Link, Traffic};
use crate::engine::stream::{Connected, GroupHash};
use crate::format::{ListConnectedRequest, ListConnectedResponse};

/// A member that has hung must not hold up those who look for the trouble.
const TIMEOUT: Duration = Duration::from_secs(1);

pub async fn everywhere(cluster: &Cluster, groups: &[GroupHash]) -> Connected {
    let mut connected = cluster.partition().presence.connected(groups);
    let Some(raft) = cluster.raft.get().filter(|_| !groups.is_empty()) else { return connected };
    let members = raft.server_metrics().borrow_watched().membership_config.clone();
    let answering = cluster.members_that(|_| true).into_iter();
    let links = answering.filter_map(|id| Some(cluster.dialer.link(id, members.get_node(&id)?)));
    for answer in join_all(links.map(|link| ask(link, groups))).await.into_iter().flatten() {
        connected.add_all(answer);
    }
    connected
}

/// `None` also from a release that lacks the call.
async fn ask(link: Link, groups: &[GroupHash]) -> Option<ListConnectedResponse> {
    let request = ListConnectedRequest { route: link.route(), groups: groups.into() };
    let answer =
        link.call(Traffic::Control, |mut it| async move { it.list_connected(request).await });
    timeout(TIMEOUT, answer).await.ok()?.ok()
}

pub fn here(cluster: &Cluster, groups: &[GroupHash]) -> ListConnectedResponse {
    cluster.partition().presence.connected(groups).into()
}
