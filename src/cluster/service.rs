//! The public `ClusterService`. Each call is passed on to the leader.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use tonic::{Request, Response};

use super::{Cluster, Leader, RETRY_PAUSE};
use crate::api::cluster_service_server::ClusterService;
use crate::api::internal::{ManageRequest, ManageResponse, manage_request};
use crate::api::*;
use crate::grpc::Answered;
use crate::node::{Caller, Node, outcome_unknown};

/// How long a status waits for the leader's view.
const VIEW_TIME: Duration = Duration::from_millis(500);
/// How long a change looks for a leader.
const LEADER_TIME: Duration = Duration::from_secs(5);

pub struct ClusterFront {
    pub node: Arc<Node>,
    /// `None` on a single node.
    pub cluster: Option<Arc<Cluster>>,
}

impl Cluster {
    async fn manage(self: &Arc<Self>, request: manage_request::Request) -> Result<ManageResponse> {
        let Leader::There(link) = self.leader()? else { return self.manage_here(request).await };
        let request = ManageRequest { route: link.route(), request: Some(request) };
        Ok(link.call_patiently(|mut it| async move { it.manage(request).await }).await?)
    }
}

impl ClusterFront {
    async fn change<T>(
        &self,
        request: Request<T>,
        kind: fn(T) -> manage_request::Request,
    ) -> Result<ManageResponse> {
        let mut caller = Caller::new(self.node.clone(), 0);
        caller.credential = request.extensions().get().copied().unwrap_or_default();
        caller.permit_admin()?;
        let alone = || {
            Reason::NoCluster.error(
                "this is a single node; --node-id and --peer-listen make it part of a cluster",
            )
        };
        let (cluster, request, started) =
            (self.cluster.as_ref().ok_or_else(alone)?, kind(request.into_inner()), Instant::now());
        loop {
            self.node.replica().contact.check()?;
            match cluster.manage(request.clone()).await {
                Err(error) if matches!(error.reason, Reason::NoQuorum | Reason::OutcomeUnknown) => {
                    if started.elapsed() > LEADER_TIME {
                        return Err(outcome_unknown());
                    }
                    sleep(RETRY_PAUSE).await;
                }
                answer => return answer,
            }
        }
    }
}

#[tonic::async_trait]
impl ClusterService for ClusterFront {
    async fn get_cluster(
        &self,
        request: Request<GetClusterRequest>,
    ) -> Answered<GetClusterResponse> {
        let Some(cluster) = &self.cluster else {
            return Ok(Response::new(GetClusterResponse {
                role: NodeRole::Single.into(),
                has_quorum: Some(true),
                ..Default::default()
            }));
        };
        let leaders =
            timeout(VIEW_TIME, cluster.manage(manage_request::Request::Get(request.into_inner())))
                .await;
        let own = cluster.view();
        Ok(Response::new(match leaders {
            Ok(Ok(ManageResponse { cluster: Some(leaders), .. })) => {
                GetClusterResponse { nodes: leaders.nodes, ..own }
            }
            _ => own,
        }))
    }

    async fn add_node(&self, request: Request<AddNodeRequest>) -> Answered<AddNodeResponse> {
        self.change(request, manage_request::Request::Add).await?;
        Ok(Response::new(AddNodeResponse {}))
    }

    async fn remove_node(
        &self,
        request: Request<RemoveNodeRequest>,
    ) -> Answered<RemoveNodeResponse> {
        let removed = Some(self.change(request, manage_request::Request::Remove).await?.removed);
        Ok(Response::new(RemoveNodeResponse { removed }))
    }

    async fn transfer_leadership(
        &self,
        request: Request<TransferLeadershipRequest>,
    ) -> Answered<TransferLeadershipResponse> {
        let node_id = self.change(request, manage_request::Request::Transfer).await?.leader_id;
        Ok(Response::new(TransferLeadershipResponse { node_id }))
    }
}

impl NodeRole {
    /// Such as "leader".
    pub fn word(self) -> String {
        self.as_str_name().trim_start_matches("NODE_ROLE_").to_lowercase()
    }
}
