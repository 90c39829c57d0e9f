//! Each RPC hands its request to the node. The protos document them.

use tonic::{Request, Response, Status};

use super::frames::{Frames, respond};
use crate::api::*;
use crate::node::Caller;

type Answered<T> = Result<Response<T>, Status>;

/// Marks a call that has opted out of linearizable reads.
#[derive(Clone)]
pub struct LocalReads;

pub struct Services {
    pub caller: Caller,
}

impl Services {
    /// The message, and who sent it.
    fn open<T>(&self, request: Request<T>) -> (Caller, T) {
        let mut caller = self.caller.clone();
        caller.credential = request.extensions().get().copied().unwrap_or_default();
        caller.reads_locally = request.extensions().get::<LocalReads>().is_some();
        (caller, request.into_inner())
    }
}

/// A request that is answered with a stream.
pub trait Subscription {
    type Frame;

    async fn start(self, caller: Caller) -> Answered<Frames<Self::Frame>>;
}

impl Subscription for ExportRequest {
    type Frame = ExportResponse;

    async fn start(self, caller: Caller) -> Answered<Frames<Self::Frame>> {
        Ok(respond(caller.export(self).await?))
    }
}

impl Subscription for ReadRequest {
    type Frame = ReadResponse;

    async fn start(self, caller: Caller) -> Answered<Frames<Self::Frame>> {
        Ok(respond(caller.subscribe(self).await?))
    }
}

impl Subscription for ReadGroupRequest {
    type Frame = ReadGroupResponse;

    async fn start(self, caller: Caller) -> Answered<Frames<Self::Frame>> {
        Ok(respond(caller.subscribe_group(self).await?))
    }
}

/// Implements the services whose unary calls are commands.
macro_rules! implement {
    ($($module:ident::$service:ident $server:ident
        [$($unary:ident($command:ident),)*]
        [$($streaming:ident($subscription:ident) -> $stream:ident,)*]
    )*) => {$(
        #[tonic::async_trait]
        impl $module::$service for Services {
            $(async fn $unary(&self, request: Request<$command>) -> Answered<<$command as Call>::Response> {
                let (caller, request) = self.open(request);
                Ok(Response::new(caller.call(request).await?))
            })*

            $(type $stream = Frames<<$subscription as Subscription>::Frame>;

            async fn $streaming(&self, request: Request<$subscription>) -> Answered<Self::$stream> {
                let (caller, request) = self.open(request);
                request.start(caller).await
            })*
        }
    )*};
}
with_services!(implement);

#[tonic::async_trait]
impl batch_service_server::BatchService for Services {
    async fn execute(&self, request: Request<ExecuteRequest>) -> Answered<ExecuteResponse> {
        let (caller, request) = self.open(request);
        Ok(Response::new(caller.execute_batch(request).await?))
    }

    async fn transact(&self, request: Request<TransactRequest>) -> Answered<TransactResponse> {
        let (caller, request) = self.open(request);
        Ok(Response::new(caller.transact(request).await?))
    }
}

#[tonic::async_trait]
impl admin_service_server::AdminService for Services {
    async fn status(&self, request: Request<StatusRequest>) -> Answered<StatusResponse> {
        let (caller, _) = self.open(request);
        Ok(Response::new(caller.status()?))
    }

    async fn checkpoint(
        &self,
        request: Request<CheckpointRequest>,
    ) -> Answered<CheckpointResponse> {
        let (caller, _) = self.open(request);
        Ok(Response::new(CheckpointResponse { index: Some(caller.checkpoint().await?) }))
    }

    async fn overview(&self, request: Request<OverviewRequest>) -> Answered<OverviewResponse> {
        let (caller, request) = self.open(request);
        Ok(Response::new(caller.overview(request).await?))
    }

    type BackupStream = Frames<BackupResponse>;

    async fn backup(&self, request: Request<BackupRequest>) -> Answered<Self::BackupStream> {
        let (caller, _) = self.open(request);
        Ok(respond(caller.backup().await?))
    }
}

#[tonic::async_trait]
impl cluster_service_server::ClusterService for Services {
    async fn get_cluster(
        &self,
        request: Request<GetClusterRequest>,
    ) -> Answered<GetClusterResponse> {
        let (caller, _) = self.open(request);
        Ok(Response::new(caller.cluster().await?))
    }

    async fn add_node(&self, request: Request<AddNodeRequest>) -> Answered<AddNodeResponse> {
        let (caller, request) = self.open(request);
        Ok(Response::new(caller.add_node(request).await?))
    }

    async fn remove_node(
        &self,
        request: Request<RemoveNodeRequest>,
    ) -> Answered<RemoveNodeResponse> {
        let (caller, request) = self.open(request);
        Ok(Response::new(caller.remove_node(request).await?))
    }

    async fn transfer_leadership(
        &self,
        request: Request<TransferLeadershipRequest>,
    ) -> Answered<TransferLeadershipResponse> {
        let (caller, request) = self.open(request);
        Ok(Response::new(caller.transfer_leadership(request).await?))
    }
}
