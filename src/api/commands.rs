//! The table of commands, and what follows from it alone.

use super::command::Request;
use super::reply::Response;
use super::*;

/// Passes a macro every command's kind, variant, request and response.
///
/// A `write` can need more memory, and is refused when there is none. `upkeep` is a write that is
/// always admitted: it frees space, or lets consumers drain a stream.
macro_rules! with_commands {
    ($callback:ident) => {
        $callback! {
            upkeep KeyDelete(KeyServiceDeleteRequest) -> KeyServiceDeleteResponse;
            read KeyExists(ExistsRequest) -> ExistsResponse;
            read KeyType(TypeRequest) -> TypeResponse;
            upkeep KeyRename(RenameRequest) -> RenameResponse;
            write KeyCopy(CopyRequest) -> CopyResponse;
            upkeep KeyExpire(ExpireRequest) -> ExpireResponse;
            read KeyTtl(TtlRequest) -> TtlResponse;
            upkeep KeyPersist(PersistRequest) -> PersistResponse;
            read KeyScan(KeyServiceScanRequest) -> KeyServiceScanResponse;
            read KeyCount(KeyServiceCountRequest) -> KeyServiceCountResponse;
            upkeep KeyFlush(FlushRequest) -> FlushResponse;

            write BitmapSetBit(SetBitRequest) -> SetBitResponse;
            write BitmapSetBits(SetBitsRequest) -> SetBitsResponse;
            read BitmapGetBit(GetBitRequest) -> GetBitResponse;
            read BitmapGetBits(GetBitsRequest) -> GetBitsResponse;
            read BitmapCount(BitmapServiceCountRequest) -> BitmapServiceCountResponse;
            read BitmapFind(FindRequest) -> FindResponse;
            write BitmapCombine(CombineRequest) -> CombineResponse;
            write BitmapFields(FieldsRequest) -> FieldsResponse;
            read BitmapLength(BitmapServiceLengthRequest) -> BitmapServiceLengthResponse;
            read BitmapGetBytes(GetBytesRequest) -> GetBytesResponse;
            write BitmapSetBytes(SetBytesRequest) -> SetBytesResponse;
            write BitmapWriteBytes(WriteBytesRequest) -> WriteBytesResponse;
            write BitmapSetBitRange(SetBitRangeRequest) -> SetBitRangeResponse;
            read BitmapListBits(ListBitsRequest) -> ListBitsResponse;
            read BitmapRuns(RunsRequest) -> RunsResponse;

            write HyperloglogAdd(HyperLogLogServiceAddRequest) -> HyperLogLogServiceAddResponse;
            read HyperloglogCount(HyperLogLogServiceCountRequest) -> HyperLogLogServiceCountResponse;
            write HyperloglogMerge(MergeRequest) -> MergeResponse;
            read HyperloglogCountEach(CountEachRequest) -> CountEachResponse;
            read HyperloglogOverlap(OverlapRequest) -> OverlapResponse;

            write GeoAdd(GeoServiceAddRequest) -> GeoServiceAddResponse;
            write GeoSetScores(SetScoresRequest) -> SetScoresResponse;
            upkeep GeoRemove(RemoveRequest) -> RemoveResponse;
            read GeoGet(GetRequest) -> GetResponse;
            read GeoDistance(DistanceRequest) -> DistanceResponse;
            read GeoSearch(SearchRequest) -> SearchResponse;
            write GeoSearchStore(SearchStoreRequest) -> SearchStoreResponse;
            read GeoCount(GeoServiceCountRequest) -> GeoServiceCountResponse;
            read GeoList(ListRequest) -> ListResponse;
            read GeoScan(GeoServiceScanRequest) -> GeoServiceScanResponse;
            write GeoSetFences(SetFencesRequest) -> SetFencesResponse;
            upkeep GeoDeleteFences(DeleteFencesRequest) -> DeleteFencesResponse;
            read GeoListFences(ListFencesRequest) -> ListFencesResponse;

            write StreamAdd(StreamServiceAddRequest) -> StreamServiceAddResponse;
            read StreamLength(StreamServiceLengthRequest) -> StreamServiceLengthResponse;
            read StreamRange(RangeRequest) -> RangeResponse;
            upkeep StreamDelete(StreamServiceDeleteRequest) -> StreamServiceDeleteResponse;
            upkeep StreamTrim(TrimRequest) -> TrimResponse;
            upkeep StreamSetLastId(SetLastIdRequest) -> SetLastIdResponse;
            read StreamFetch(FetchRequest) -> FetchResponse;
            upkeep StreamFetchGroup(FetchGroupRequest) -> FetchGroupResponse;
            write StreamCreateGroup(CreateGroupRequest) -> CreateGroupResponse;
            upkeep StreamSeekGroup(SeekGroupRequest) -> SeekGroupResponse;
            upkeep StreamDeleteGroup(DeleteGroupRequest) -> DeleteGroupResponse;
            write StreamCreateConsumer(CreateConsumerRequest) -> CreateConsumerResponse;
            upkeep StreamDeleteConsumer(DeleteConsumerRequest) -> DeleteConsumerResponse;
            upkeep StreamAck(AckRequest) -> AckResponse;
            upkeep StreamAckDelete(AckDeleteRequest) -> AckDeleteResponse;
            upkeep StreamNack(NackRequest) -> NackResponse;
            upkeep StreamClaim(ClaimRequest) -> ClaimResponse;
            upkeep StreamAutoClaim(AutoClaimRequest) -> AutoClaimResponse;
            read StreamPendingSummary(PendingSummaryRequest) -> PendingSummaryResponse;
            read StreamListPending(ListPendingRequest) -> ListPendingResponse;
            read StreamInfo(InfoRequest) -> InfoResponse;
            read StreamListGroups(ListGroupsRequest) -> ListGroupsResponse;
            read StreamListConsumers(ListConsumersRequest) -> ListConsumersResponse;
            upkeep StreamConfigure(ConfigureRequest) -> ConfigureResponse;
            write StreamImportGroup(ImportGroupRequest) -> ImportGroupResponse;
            upkeep StreamSetGroupPolicy(SetGroupPolicyRequest) -> SetGroupPolicyResponse;
            upkeep StreamExtend(ExtendRequest) -> ExtendResponse;
            write StreamRedrive(RedriveRequest) -> RedriveResponse;
        }
    };
}
pub(crate) use with_commands;

/// A unary request that can travel as a [`Command`].
pub trait Call: Into<Command> {
    type Response;

    /// `None` if this is the response to some other call.
    fn response(reply: Response) -> Option<Self::Response>;
}

macro_rules! request_id {
    (read $request:ident) => {{
        _ = $request;
        None
    }};
    ($write:ident $request:ident) => {
        Some(&mut $request.request_id)
    };
}

macro_rules! conversions {
    ($($kind:ident $variant:ident($request:ident) -> $response:ident;)*) => {
        $(
            impl From<$request> for Command {
                fn from(request: $request) -> Self {
                    Self { request: Some(Request::$variant(request)) }
                }
            }

            impl Call for $request {
                type Response = $response;

                fn response(reply: Response) -> Option<$response> {
                    match reply {
                        Response::$variant(response) => Some(response),
                        _ => None,
                    }
                }
            }
        )*

        impl Command {
            pub fn rpc(&self) -> Option<Rpc> {
                self.request.as_ref().map(|request| match request {
                    $(Request::$variant(_) => Rpc { variant: stringify!($variant) },)*
                })
            }

            /// Takes the request ID out, leaving what two tries of one request have in common.
            pub fn take_request_id(&mut self) -> String {
                let id: Option<&mut String> = match &mut self.request {
                    $(Some(Request::$variant(request)) => request_id!($kind request),)*
                    None => None,
                };
                id.map(std::mem::take).unwrap_or_default()
            }
        }
    };
}
with_commands!(conversions);

/// The call that a command stands for. It shows as "BitmapService/SetBit".
#[derive(Clone, Copy, Debug)]
pub struct Rpc {
    /// The family, and then the method.
    variant: &'static str,
}

impl std::fmt::Display for Rpc {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let family_len = 1 + self.variant[1..].find(char::is_uppercase).unwrap_or(0);
        match self.variant.split_at(family_len) {
            ("Hyperloglog", method) => write!(formatter, "HyperLogLogService/{method}"),
            (family, method) => write!(formatter, "{family}Service/{method}"),
        }
    }
}

impl Command {
    /// Whether it may wait for entries.
    pub fn blocks(&self) -> bool {
        match &self.request {
            Some(Request::StreamFetch(fetch)) => fetch.block.is_some(),
            Some(Request::StreamFetchGroup(fetch)) => fetch.block.is_some(),
            _ => false,
        }
    }
}

impl ExecuteResponse {
    /// What each command would have given as a call of its own.
    pub fn into_outcomes(self) -> Vec<Result<Response>> {
        let outcome = |reply: Reply| match reply.response {
            Some(Response::Error(error)) => Err(error.into()),
            Some(response) => Ok(response),
            None => Err(Reason::OutcomeUnknown.error("the reply is of a kind that is not known")),
        };
        self.results.into_iter().map(outcome).collect()
    }
}
