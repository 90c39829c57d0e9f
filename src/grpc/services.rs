//! Each RPC hands its request to the node. The protos document them.

use futures_util::stream::{BoxStream, Stream, StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};

use super::edge::LocalReads;
use crate::api::*;
use crate::node::Caller;

pub type Answered<T> = Result<Response<T>, Status>;
type Frames<T> = BoxStream<'static, Result<T, Status>>;

pub struct Front {
    pub caller: Caller,
}

impl Front {
    /// The message, and who sent it.
    fn open<T>(&self, request: Request<T>) -> (Caller, T) {
        let mut caller = self.caller.clone();
        caller.credential = request.extensions().get().copied().unwrap_or_default();
        caller.reads_locally = request.extensions().get::<LocalReads>().is_some();
        (caller, request.into_inner())
    }
}

fn frames<T: 'static>(
    frames: impl Stream<Item = Result<T>> + Send + 'static,
) -> Answered<Frames<T>> {
    Ok(Response::new(frames.err_into().boxed()))
}

/// Implements a service whose unary calls are commands. Its streaming calls follow in full.
macro_rules! service {
    ($service:path { $($method:ident($request:ty),)* } $($streaming:tt)*) => {
        #[tonic::async_trait]
        impl $service for Front {
            $(async fn $method(&self, request: Request<$request>) -> Answered<<$request as Call>::Response> {
                let (caller, request) = self.open(request);
                Ok(Response::new(caller.call(request).await?))
            })*
            $($streaming)*
        }
    };
}

service! {
    bitmap_service_server::BitmapService {
        set_bit(SetBitRequest),
        set_bits(SetBitsRequest),
        get_bit(GetBitRequest),
        get_bits(GetBitsRequest),
        count(BitmapServiceCountRequest),
        find(FindRequest),
        combine(CombineRequest),
        fields(FieldsRequest),
        length(BitmapServiceLengthRequest),
        get_bytes(GetBytesRequest),
        set_bytes(SetBytesRequest),
        write_bytes(WriteBytesRequest),
        set_bit_range(SetBitRangeRequest),
        list_bits(ListBitsRequest),
        runs(RunsRequest),
    }

    type ExportStream = Frames<ExportResponse>;

    async fn export(&self, request: Request<ExportRequest>) -> Answered<Self::ExportStream> {
        let (caller, request) = self.open(request);
        frames(caller.export(request).await?)
    }
}

service! {
    hyper_log_log_service_server::HyperLogLogService {
        add(HyperLogLogServiceAddRequest),
        count(HyperLogLogServiceCountRequest),
        merge(MergeRequest),
        count_each(CountEachRequest),
        overlap(OverlapRequest),
    }
}

service! {
    geo_service_server::GeoService {
        add(GeoServiceAddRequest),
        set_scores(SetScoresRequest),
        remove(RemoveRequest),
        get(GetRequest),
        distance(DistanceRequest),
        search(SearchRequest),
        search_store(SearchStoreRequest),
        count(GeoServiceCountRequest),
        list(ListRequest),
        scan(GeoServiceScanRequest),
        set_fences(SetFencesRequest),
        delete_fences(DeleteFencesRequest),
        list_fences(ListFencesRequest),
    }
}

service! {
    stream_service_server::StreamService {
        add(StreamServiceAddRequest),
        length(StreamServiceLengthRequest),
        range(RangeRequest),
        delete(StreamServiceDeleteRequest),
        trim(TrimRequest),
        set_last_id(SetLastIdRequest),
        fetch(FetchRequest),
        fetch_group(FetchGroupRequest),
        create_group(CreateGroupRequest),
        seek_group(SeekGroupRequest),
        delete_group(DeleteGroupRequest),
        create_consumer(CreateConsumerRequest),
        delete_consumer(DeleteConsumerRequest),
        ack(AckRequest),
        ack_delete(AckDeleteRequest),
        nack(NackRequest),
        claim(ClaimRequest),
        auto_claim(AutoClaimRequest),
        pending_summary(PendingSummaryRequest),
        list_pending(ListPendingRequest),
        info(InfoRequest),
        list_groups(ListGroupsRequest),
        list_consumers(ListConsumersRequest),
        configure(ConfigureRequest),
        import_group(ImportGroupRequest),
        set_group_policy(SetGroupPolicyRequest),
        extend(ExtendRequest),
        redrive(RedriveRequest),
    }

    type ReadStream = Frames<ReadResponse>;
    type ReadGroupStream = Frames<ReadGroupResponse>;

    async fn read(&self, request: Request<ReadRequest>) -> Answered<Self::ReadStream> {
        let (caller, request) = self.open(request);
        frames(caller.subscribe(request).await?)
    }

    async fn read_group(&self, request: Request<ReadGroupRequest>) -> Answered<Self::ReadGroupStream> {
        let (caller, request) = self.open(request);
        frames(caller.subscribe_group(request).await?)
    }
}

service! {
    key_service_server::KeyService {
        delete(KeyServiceDeleteRequest),
        exists(ExistsRequest),
        r#type(TypeRequest),
        rename(RenameRequest),
        copy(CopyRequest),
        expire(ExpireRequest),
        ttl(TtlRequest),
        persist(PersistRequest),
        scan(KeyServiceScanRequest),
        count(KeyServiceCountRequest),
        flush(FlushRequest),
    }
}

#[tonic::async_trait]
impl batch_service_server::BatchService for Front {
    async fn execute(&self, request: Request<ExecuteRequest>) -> Answered<ExecuteResponse> {
        let (caller, request) = self.open(request);
        Ok(Response::new(caller.execute_batch(request).await?))
    }
}

#[tonic::async_trait]
impl admin_service_server::AdminService for Front {
    async fn status(&self, request: Request<StatusRequest>) -> Answered<StatusResponse> {
        Ok(Response::new(self.open(request).0.status()?))
    }

    async fn checkpoint(
        &self,
        request: Request<CheckpointRequest>,
    ) -> Answered<CheckpointResponse> {
        Ok(Response::new(CheckpointResponse {
            index: Some(self.open(request).0.checkpoint().await?),
        }))
    }

    async fn overview(&self, request: Request<OverviewRequest>) -> Answered<OverviewResponse> {
        let (caller, request) = self.open(request);
        Ok(Response::new(caller.overview(request).await?))
    }

    type BackupStream = Frames<BackupResponse>;

    async fn backup(&self, request: Request<BackupRequest>) -> Answered<Self::BackupStream> {
        frames(self.open(request).0.backup().await?)
    }
}
