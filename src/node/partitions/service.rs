//! Answering another node about anything but replication.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::stream::{self, BoxStream, StreamExt};
use prost::Message;
use tokio::task::{AbortHandle, JoinSet};
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use super::fragments::{self, Joiner};
use crate::access::Credential;
use crate::api::{Error, Reason, Result, decode};
use crate::blocking::blocking;
use crate::engine::PartReply;
use crate::format::node_service_server::{NodeService, NodeServiceServer};
use crate::format::*;
use crate::node::caller::Caller;
use crate::node::node::Node;
use crate::replication::{MESSAGE_BYTES_MAX, Replica};

type Answered<T> = Result<Response<T>, Status>;

#[derive(Clone)]
struct Service(Arc<Node>);

/// All that other nodes call.
pub fn routes(node: Arc<Node>) -> Routes {
    let service =
        NodeServiceServer::new(Service(node.clone())).max_decoding_message_size(MESSAGE_BYTES_MAX);
    node.replicas.peer_routes().add_service(service).prepare()
}

impl Service {
    async fn check(&self, route: Option<Route>) -> Result<()> {
        self.0.root_peer().ok_or_else(Error::no_cluster)?.check_caller(route).await
    }

    fn caller(&self, head: Option<CallHead>) -> Result<(Caller, Arc<Replica>)> {
        let CallHead { partition, credential, reads_locally, reply_bytes } =
            head.unwrap_or_default();
        let mut caller = Caller::new(self.0.clone(), reply_bytes);
        caller.credential = Credential::from_digest(&credential);
        caller.reads_locally = reads_locally;
        let missing = || Reason::NoQuorum.error("this node has no replica of that partition");
        Ok((caller, self.0.replica(partition).ok_or_else(missing)?))
    }

    async fn answer(&self, call: Bytes) -> Result<PartitionReply> {
        let bytes = call.len() as u64;
        self.0.requests.check(bytes)?;
        let _charge = self.0.requests.charge(bytes);
        let PartitionCall { head, request } = decode(&call)?;
        drop(call);
        let (caller, replica) = self.caller(head)?;
        let unknown = || Reason::UpgradePending.error("that node's release lacks this call");
        let reply = caller.serve_at(replica, &request.ok_or_else(unknown)?).await?;
        if reply.copies.is_empty() {
            reply.into_wire()
        } else {
            blocking(|| PartReply::into_wire(reply)).await
        }
    }

    /// The calls end with their stream.
    async fn answer_all(self, mut frames: Streaming<ForwardRequest>, replies: fragments::Sender) {
        let mut joiner = Joiner::default();
        let mut calls = JoinSet::new();
        let mut running = HashMap::<u64, AbortHandle>::default();
        while let Ok(Some(frame)) = frames.message().await {
            while let Some(ended) = calls.try_join_next() {
                _ = ended.map(|tag| running.remove(&tag));
            }
            for fragment in frame.fragments {
                let tag = fragment.tag;
                if fragment.cancels {
                    running.remove(&tag).inspect(|call| call.abort());
                    continue;
                }
                let Some(call) = joiner.add(fragment) else { continue };
                let service = self.clone();
                let replies = replies.clone();
                let call = calls.spawn(async move {
                    let failed = |error: Error| PartitionReply {
                        error: Some(error.into()),
                        ..Default::default()
                    };
                    let reply = service.answer(call).await.unwrap_or_else(failed).encode_to_vec();
                    let _charge = service.0.replies.charge(reply.len() as u64);
                    replies.send(tag, reply.into()).await;
                    tag
                });
                running.insert(tag, call);
            }
        }
    }
}

#[tonic::async_trait]
impl NodeService for Service {
    async fn report(&self, request: Request<ReportRequest>) -> Answered<ReportResponse> {
        self.check(request.into_inner().route).await?;
        Ok(Response::new(self.0.directory.report()))
    }

    async fn control(&self, request: Request<ControlRequest>) -> Answered<ControlResponse> {
        let ControlRequest { route, request } = request.into_inner();
        self.check(route).await?;
        Ok(Response::new(
            self.0
                .control(request.ok_or_else(|| Error::invalid("request", "is required"))?)
                .await?,
        ))
    }

    type ForwardStream = BoxStream<'static, Result<ForwardResponse, Status>>;

    async fn forward(
        &self,
        request: Request<Streaming<ForwardRequest>>,
    ) -> Answered<Self::ForwardStream> {
        let mut frames = request.into_inner();
        self.check(frames.message().await?.unwrap_or_default().route).await?;
        let (sender, replies) = fragments::channel();
        tokio::spawn(self.clone().answer_all(frames, sender));
        Ok(Response::new(replies.map(|fragments| Ok(ForwardResponse { fragments })).boxed()))
    }

    type SessionStream = BoxStream<'static, Result<SessionResponse, Status>>;

    async fn session(
        &self,
        request: Request<Streaming<SessionRequest>>,
    ) -> Answered<Self::SessionStream> {
        let mut requests = request.into_inner();
        let SessionRequest { route, head, open, .. } =
            requests.message().await?.unwrap_or_default();
        self.check(route).await?;
        let (caller, replica) = self.caller(head)?;
        let session = caller
            .at(replica)
            .open_here(open.ok_or_else(|| Error::invalid("open", "is required"))?)
            .await?;
        let frames =
            stream::try_unfold((session, requests), async |(mut session, mut requests)| {
                let Some(request) = requests.message().await? else { return Ok(None) };
                // No request comes before the frame has gone, so this ends only when the caller has.
                let frame = tokio::select! {
                    biased;
                    frame = session.next(request.page) => frame?,
                    _ = requests.message() => None,
                };
                Ok(frame.map(|frame| (frame, (session, requests))))
            });
        Ok(Response::new(frames.boxed()))
    }
}
