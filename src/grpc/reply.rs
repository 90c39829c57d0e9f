//! A reply's body, which ends at the call's deadline and counts against the budget until it is sent.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::Status;
use tonic::body::Body;

use crate::node::{Budget, Charge};

/// Smaller frames are not worth counting.
const COUNTED_BYTES: usize = 4096;

pub fn past_deadline() -> Status {
    Status::deadline_exceeded(
        "the call's deadline has passed; a write may or may not have been made",
    )
}

pub struct Reply {
    body: Body,
    deadline: Option<Instant>,
    /// Set only once the body has had to wait, which a unary reply never does.
    timer: Option<Pin<Box<Sleep>>>,
    budget: Budget,
}

struct Charged {
    bytes: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Reply {
    pub fn new(body: Body, deadline: Option<Instant>, budget: Budget) -> Self {
        Self { body, deadline, timer: None, budget }
    }

    fn charged(&self, bytes: Bytes) -> Bytes {
        if bytes.len() < COUNTED_BYTES {
            return bytes;
        }
        Bytes::from_owner(Charged { _charge: self.budget.charge(bytes.len() as u64), bytes })
    }
}

impl http_body::Body for Reply {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.deadline.is_none_or(|deadline| Instant::now() < deadline) {
            if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
                return Poll::Ready(frame.map(|frame| Ok(frame?.map_data(|it| self.charged(it)))));
            }
            let Some(deadline) = self.deadline else { return Poll::Pending };
            ready!(
                self.timer
                    .get_or_insert_with(|| Box::pin(sleep_until(deadline)))
                    .as_mut()
                    .poll(context)
            );
        }
        self.body = Body::empty();
        self.deadline = None;
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(
            past_deadline().add_header(&mut trailers).map(|()| Frame::trailers(trailers)),
        ))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
