//! A reply's body, which ends at the call's deadline. Nothing follows a large message, or any of a
//! stream's, until it has been sent. So a client that stalls holds one, and its call can be reset.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame};
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::body::Body;
use tonic::{Code, Status};

use super::backlog::Backlog;
use super::frames::trailers;
use super::outgoing::{Outgoing, counted};
use crate::node::{Node, SMALL_BYTES};

type Polled = Poll<Option<Result<Frame<Bytes>, Status>>>;

pub fn past_deadline() -> Status {
    Status::deadline_exceeded(
        "the call's deadline has passed; a write may or may not have been made",
    )
}

/// Counts a call by the status in its headers or trailers, where none means OK.
pub fn count_call(node: &Node, rpc: &'static str, headers: &HeaderMap) -> Code {
    let code = headers.get("grpc-status").map_or(Code::Ok, |it| Code::from_bytes(it.as_bytes()));
    let message = || Status::from_header_map(headers).map(|it| it.message().into());
    node.meters.count_call(rpc, code, || message().unwrap_or_default());
    code
}

pub struct Reply {
    body: Body,
    deadline: Option<Instant>,
    /// Set only once the body has had to wait, which a unary reply never does.
    timer: Option<Pin<Box<Sleep>>>,
    backlog: Arc<Backlog>,
    outgoing: Option<Outgoing>,
    /// The RPC of a stream, until it has been counted.
    stream: Option<&'static str>,
}

impl Reply {
    pub fn new(
        body: Body,
        stream: Option<&'static str>,
        deadline: Option<Instant>,
        backlog: Arc<Backlog>,
    ) -> Self {
        Self { body, deadline, timer: None, backlog, outgoing: None, stream }
    }

    fn poll_body(&mut self, context: &mut Context<'_>) -> Polled {
        if self.deadline.is_none_or(|deadline| Instant::now() < deadline) {
            if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
                return Poll::Ready(frame);
            }
            let Some(deadline) = self.deadline else { return Poll::Pending };
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
            ready!(timer.as_mut().poll(context));
        }
        self.body = Body::empty();
        self.deadline = None;
        Poll::Ready(Some(trailers(&past_deadline())))
    }
}

impl http_body::Body for Reply {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        loop {
            if let Some(outgoing) = &mut self.outgoing {
                if let Some(piece) = ready!(outgoing.poll_piece(context)) {
                    return Poll::Ready(Some(Ok(Frame::data(piece))));
                }
                self.outgoing = None;
            }
            let Some(frame) = ready!(self.poll_body(context)?) else { return Poll::Ready(None) };
            match frame.into_data() {
                Ok(bytes) if self.stream.is_some() || bytes.len() as u64 > SMALL_BYTES => {
                    self.outgoing = Some(Outgoing::new(bytes, &self.backlog));
                }
                Ok(bytes) => {
                    return Poll::Ready(Some(Ok(Frame::data(counted(bytes, &self.backlog)))));
                }
                Err(frame) => {
                    if let Some((rpc, trailers)) = self.stream.take().zip(frame.trailers_ref()) {
                        count_call(&self.backlog.node, rpc, trailers);
                    }
                    return Poll::Ready(Some(Ok(frame)));
                }
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.outgoing.is_none() && self.body.is_end_stream()
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if let Some(rpc) = self.stream {
            self.backlog.node.meters.count_call(rpc, Code::Cancelled, String::new);
        }
    }
}
