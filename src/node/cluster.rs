//! Calls about the cluster, which the leader answers.

use super::caller::Caller;
use crate::api::*;
use crate::format::ManageResponse;
use crate::format::manage_request::Request;

impl Caller {
    pub async fn cluster(&self) -> Result<GetClusterResponse> {
        self.rights()?;
        let answer = self.node.replication().manage(Request::Get(GetClusterRequest {})).await?;
        Ok(answer.cluster.unwrap_or_default())
    }

    pub async fn add_node(&self, request: AddNodeRequest) -> Result<AddNodeResponse> {
        self.change_cluster(Request::Add(request)).await?;
        Ok(AddNodeResponse {})
    }

    pub async fn remove_node(&self, request: RemoveNodeRequest) -> Result<RemoveNodeResponse> {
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
        self.node.replication().manage(request).await
    }
}
