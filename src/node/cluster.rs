//! Calls about the cluster.

use super::caller::Caller;
use super::partitions::map::Place;
use crate::access::Right;
use crate::api::*;
use crate::format::manage_request::Request;
use crate::format::{ManageResponse, Member};

impl Caller {
    pub async fn cluster(&self) -> Result<GetClusterResponse> {
        self.rights()?;
        let answer = self.replica().replication.manage(Request::Get(GetClusterRequest {})).await?;
        Ok(answer.cluster.unwrap_or_default())
    }

    pub fn partitions(&self) -> Result<ListPartitionsResponse> {
        let sees_keys = self.rights()?.is_none_or(|rights| {
            [Right::Read, Right::Monitor].iter().any(|&right| rights.allow_everywhere(right))
        });
        let describe = |place: &Place| {
            let partition = place.describe();
            Partition { keys: partition.keys.filter(|_| sees_keys), ..partition }
        };
        let map = self.node.map();
        let root = self.node.root_peer();
        let members = root.as_ref().map(|it| it.membership().nodes).unwrap_or_default();
        let place = |(node_id, member): (u64, Member)| {
            let report = map.nodes.get(&node_id).map(|it| it.report.clone()).unwrap_or_default();
            let client_address = match member.address.rsplit_once(':') {
                Some((host, _)) if report.client_address.starts_with(':') => {
                    host.to_owned() + &report.client_address
                }
                _ => report.client_address,
            };
            NodePlace { node_id, client_address, zone: report.zone }
        };
        Ok(ListPartitionsResponse {
            partitions: map.places.values().map(describe).collect(),
            nodes: members.into_iter().map(place).collect(),
            node_id: self.node.settings.node_id(),
            cluster_id: root.map_or(0, |it| it.identity().cluster),
            steps: map
                .nodes
                .values()
                .filter(|it| it.is_fresh)
                .filter_map(|it| it.report.step)
                .collect(),
        })
    }

    pub async fn add_node(&self, request: AddNodeRequest) -> Result<AddNodeResponse> {
        self.change_cluster(Request::Add(request)).await?;
        Ok(AddNodeResponse {})
    }

    pub async fn remove_node(&self, request: RemoveNodeRequest) -> Result<RemoveNodeResponse> {
        self.permit_admin()?;
        if self.node.is_split() && request.node_id != 0 {
            self.drain_node(request.node_id).await?;
        }
        let answer = self.change_cluster(Request::Remove(request)).await?;
        Ok(RemoveNodeResponse { removed: Some(answer.removed) })
    }

    pub async fn transfer_leadership(
        &self,
        request: TransferLeadershipRequest,
    ) -> Result<TransferLeadershipResponse> {
        let answer = self.change_cluster(Request::Transfer(request)).await?;
        Ok(TransferLeadershipResponse { node_id: answer.leader_id })
    }

    async fn change_cluster(&self, request: Request) -> Result<ManageResponse> {
        self.permit_admin()?;
        self.replica().replication.manage(request).await
    }
}
