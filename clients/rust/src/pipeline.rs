//! Many calls over one `BatchService/Pipeline` stream.
//!
//! **Layout.** Callers encode their commands into the next frame, and wait by tag. The transport takes
//! that frame whenever it can send, so no timer is needed. A task hands out the results.
//!
//! **Invariants.** Every command gets its result, or the error that ended the stream. It keeps its place
//! among the `IN_FLIGHT_MAX` until then, even if its caller has gone.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::stream::{self, Stream};
use prost::bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio_util::task::AbortOnDropHandle;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;
use tonic_types::{ErrorDetails, StatusExt};

use crate::proto::reply::Response;
use crate::proto::{CommandError, PipelineResponse, TaggedReply};

/// As many as the server runs at once.
const IN_FLIGHT_MAX: usize = 1024;
/// A larger command gains little here, and would hold up the others.
const COMMAND_BYTES_MAX: usize = 16 << 10;
/// A frame ends with the command that crosses this.
const FRAME_BYTES: usize = 256 << 10;

/// A request that can travel as a `Command`. The build implements it for each.
pub(crate) trait AsCommand: Message + Clone {
    /// Its number in `Command`.
    const FIELD: u32;
    type Response;

    fn response(reply: Response) -> Option<Self::Response>;

    /// Only a call of its own can be cancelled.
    fn blocks(&self) -> bool;

    fn suits_a_pipeline(&self) -> bool {
        !self.blocks() && self.encoded_len() <= COMMAND_BYTES_MAX
    }
}

pub(crate) struct Pipeline {
    shared: Arc<Shared>,
    _receiving: AbortOnDropHandle<()>,
}

struct Shared {
    state: Mutex<State>,
    has_frames: Notify,
    places: Arc<Semaphore>,
}

#[derive(Default)]
struct State {
    unsent: Vec<Frame>,
    waiting: HashMap<u64, Caller>,
    last_tag: u64,
    /// What ended the stream.
    end: Option<Status>,
}

struct Caller {
    result: oneshot::Sender<Result<Response, Status>>,
    _place: OwnedSemaphorePermit,
}

impl Pipeline {
    /// `headers` has those of every call.
    pub(crate) fn open(channel: Channel, headers: Request<()>) -> Self {
        let places = Semaphore::new(IN_FLIGHT_MAX).into();
        let shared =
            Arc::new(Shared { state: Mutex::default(), has_frames: Notify::new(), places });
        let own = Ending(shared.clone());
        let receiving = tokio::spawn(async move {
            let Err(status) = own.0.exchange(channel, headers).await;
            own.0.end(status);
        });
        Self { shared, _receiving: AbortOnDropHandle::new(receiving) }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.shared.lock().end.is_some()
    }

    pub(crate) async fn call<C: AsCommand>(
        &self,
        request: &C,
        timeout: Option<Duration>,
    ) -> Result<C::Response, Status> {
        let place = self.shared.places.clone().acquire_owned().await.expect("it is never closed");
        let (sender, result) = oneshot::channel();
        self.shared.lock().push(request, timeout, Caller { result: sender, _place: place })?;
        self.shared.has_frames.notify_one();
        let response = result.await.unwrap_or_else(|_| Err(ended()))?;
        C::response(response).ok_or_else(|| Status::data_loss("the reply is to another command"))
    }
}

/// Ends the stream when its task is dropped: with the pipeline, or with its runtime.
struct Ending(Arc<Shared>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.end(ended());
    }
}

fn ended() -> Status {
    Status::unavailable("the pipeline has ended")
}

impl Shared {
    async fn exchange(
        self: &Arc<Self>,
        channel: Channel,
        headers: Request<()>,
    ) -> Result<Infallible, Status> {
        let mut grpc = Grpc::new(channel);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let path = PathAndQuery::from_static("/fourfold.v1.BatchService/Pipeline");
        let request = headers.map(|()| self.clone().frames());
        let mut replies = grpc.streaming(request, path, ProstCodec::default()).await?.into_inner();
        loop {
            let PipelineResponse { results } = replies.message().await?.ok_or_else(ended)?;
            let mut state = self.lock();
            for TaggedReply { tag, reply } in results {
                let result = match reply.and_then(|reply| reply.response) {
                    Some(Response::Error(error)) => Err(status(error)),
                    Some(response) => Ok(response),
                    None => Err(Status::data_loss("the reply is of a kind that is not known")),
                };
                if let Some(caller) = state.waiting.remove(&tag) {
                    _ = caller.result.send(result);
                }
            }
        }
    }

    fn frames(self: Arc<Self>) -> impl Stream<Item = Frame> + Send {
        let lots = stream::unfold(self, async |shared| {
            shared.has_frames.notified().await;
            // Callers that were answered together get to send together.
            tokio::task::yield_now().await;
            let mut state = shared.lock();
            let frames = state.end.is_none().then(|| std::mem::take(&mut state.unsent));
            drop(state);
            Some((stream::iter(frames?), shared))
        });
        futures_util::StreamExt::flatten(lots)
    }

    fn end(&self, status: Status) {
        let mut state = self.lock();
        state.waiting.drain().for_each(|(_, caller)| _ = caller.result.send(Err(status.clone())));
        state.unsent.clear();
        state.end.get_or_insert(status);
        self.has_frames.notify_one();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }
}

impl State {
    fn push<C: AsCommand>(
        &mut self,
        request: &C,
        timeout: Option<Duration>,
        caller: Caller,
    ) -> Result<(), Status> {
        if let Some(status) = &self.end {
            return Err(status.clone());
        }
        if self.unsent.last().is_none_or(|frame| frame.0.len() >= FRAME_BYTES) {
            self.unsent.push(Frame(Vec::with_capacity(4096)));
        }
        self.last_tag += 1;
        self.unsent.last_mut().expect("there is one").push(self.last_tag, request, timeout);
        self.waiting.insert(self.last_tag, caller);
        Ok(())
    }
}

/// What the command would have failed with as a call of its own.
fn status(CommandError { code, reason, message }: CommandError) -> Status {
    if reason.is_empty() {
        return Status::new(Code::from(code), message);
    }
    let details = ErrorDetails::with_error_info(reason, "fourfold", HashMap::new());
    Status::with_error_details(Code::from(code), message, details)
}

/// An encoded `PipelineRequest`. Building the message would take a copy of each request.
struct Frame(Vec<u8>);

impl Frame {
    /// The numbers are those of `commands`, and of the fields of `TaggedCommand`.
    fn push<C: AsCommand>(&mut self, tag: u64, request: &C, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|it| prost_types::Duration::try_from(it).ok());
        let command_len = encoding::message::encoded_len(C::FIELD, request);
        let len = encoding::uint64::encoded_len(1, &tag)
            + encoding::key_len(2)
            + prost::length_delimiter_len(command_len)
            + command_len
            + timeout.map_or(0, |it| encoding::message::encoded_len(3, &it));
        self.put_header(1, len);
        encoding::uint64::encode(1, &tag, &mut self.0);
        self.put_header(2, command_len);
        encoding::message::encode(C::FIELD, request, &mut self.0);
        timeout.iter().for_each(|it| encoding::message::encode(3, it, &mut self.0));
    }

    fn put_header(&mut self, field: u32, len: usize) {
        encoding::encode_key(field, WireType::LengthDelimited, &mut self.0);
        encoding::encode_varint(len as u64, &mut self.0);
    }
}

impl Message for Frame {
    fn encode_raw(&self, to: &mut impl BufMut) {
        to.put_slice(&self.0);
    }

    fn merge_field(
        &mut self,
        _: u32,
        _: WireType,
        _: &mut impl Buf,
        _: DecodeContext,
    ) -> Result<(), DecodeError> {
        unreachable!("a frame is only sent")
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

include!(concat!(env!("OUT_DIR"), "/as_command.rs"));
