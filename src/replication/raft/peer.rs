//! A replica as a member of a cluster, for the code that has several.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tonic::transport::Channel;
use tonic::{Response, Status};

use super::cluster::Cluster;
use super::link::{MESSAGE_BYTES_MAX, Traffic};
use super::timing::Timing;
use super::types;
use crate::api::{Error, Result};
use crate::format::node_service_client::NodeServiceClient;
use crate::format::{Identity, Membership, Route};

const POLL: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct Peer(pub(super) Arc<Cluster>);

impl Peer {
    pub fn identity(&self) -> Identity {
        self.0.identity.get()
    }

    pub fn timing(&self) -> Timing {
        self.0.timing
    }

    /// The latest in its log, which may not be committed.
    pub fn membership(&self) -> Membership {
        let stored =
            self.0.raft().map(|it| it.server_metrics().borrow_watched().membership_config.clone());
        stored.map(|it| types::membership(*it.log_id(), it.membership())).unwrap_or_default()
    }

    /// The other members, with their addresses.
    pub fn others(&self) -> BTreeMap<u64, String> {
        let nodes = self.membership().nodes.into_iter().filter(|&(id, _)| id != self.0.id());
        nodes.map(|(id, member)| (id, member.address)).collect()
    }

    pub fn is_voter(&self) -> bool {
        self.0.raft().is_ok_and(|raft| raft.voter_ids().any(|id| id == self.0.id()))
    }

    /// Calls a member about something other than replication. `is_bulk` keeps it off the connection
    /// that heartbeats take.
    pub async fn call<T, F>(
        &self,
        id: u64,
        is_bulk: bool,
        call: impl FnOnce(NodeServiceClient<Channel>, Option<Route>) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let members = self.0.raft()?.server_metrics().borrow_watched().membership_config.clone();
        let link = self.0.dialer.link(id, members.get_node(&id).ok_or_else(Error::no_quorum)?);
        let traffic = if is_bulk { Traffic::Calls } else { Traffic::Control };
        let client = |it| NodeServiceClient::new(it).max_decoding_message_size(MESSAGE_BYTES_MAX);
        link.over_channel(traffic, |channel| call(client(channel), link.route())).await
    }

    /// Refuses a call that is not from a member, or not meant for this disk.
    pub async fn check_caller(&self, route: Option<Route>) -> Result<()> {
        self.0.check_member(route).await
    }

    /// For the snapshots that it sends while the result lives. 0 is no limit.
    pub fn limit_snapshots(&self, bytes_per_second: u64) -> impl Drop + use<> {
        struct Limit(Peer);
        impl Drop for Limit {
            fn drop(&mut self) {
                self.0.0.dialer.limit_snapshots(0);
            }
        }
        self.0.dialer.limit_snapshots(bytes_per_second);
        Limit(self.clone())
    }

    /// Has a new partition elect this replica, so that its keys need not wait for an election timeout.
    pub(in crate::replication) async fn campaign(self) {
        let cluster = &self.0;
        let others_have_started = async {
            loop {
                if let Ok(raft) = cluster.raft()
                    && cluster.members_that(|_| true).len() >= raft.voter_ids().count() / 2
                {
                    return raft;
                }
                tokio::time::sleep(POLL).await;
            }
        };
        if let Ok(raft) = tokio::time::timeout(cluster.timing.election, others_have_started).await
            && cluster.leader().is_err()
        {
            _ = raft.trigger().elect(false).await;
        }
    }
}
