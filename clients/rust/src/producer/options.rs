//! What a sender can ask for one entry, and which entries can then share a call.

use std::sync::Arc;
use std::time::Duration;

use tonic::Status;

use crate::Result;
use crate::proto::stream_service_add_request::Due;
use crate::proto::{Deduplication, StreamServiceAddRequest};

/// The options of [`Producer::send_with`](super::Producer::send_with). An entry may have a delay or
/// a deduplication ID, but not both.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SendOptions {
    delay: Duration,
    deduplication_id: Option<String>,
}

impl SendOptions {
    /// The entry joins the stream after this long, and gets its ID then. The send gives its handle,
    /// which `cancel_delayed` takes. Zero is no delay.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// If the producer sent this ID within the stream's `deduplication_time`, the send adds nothing
    /// and gives the first entry's ID.
    pub fn deduplication_id(self, id: impl Into<String>) -> Self {
        Self { deduplication_id: Some(id.into()), ..self }
    }

    pub(super) fn into_mode(self, producer: &Arc<str>) -> Result<Mode> {
        match (self.delay.is_zero(), self.deduplication_id) {
            (true, None) => Ok(Mode::Plain),
            (true, Some(id)) => Ok(Mode::Deduplicated { producer: producer.clone(), id }),
            (false, None) => {
                let too_long = |_| Status::invalid_argument("the delay is too long");
                Ok(Mode::Delayed(self.delay.try_into().map_err(too_long)?))
            }
            (false, Some(_)) => {
                let message = "an entry cannot have both a delay and a deduplication ID";
                Err(Status::invalid_argument(message).into())
            }
        }
    }
}

/// How an entry is added.
pub(super) enum Mode {
    Plain,
    Delayed(prost_types::Duration),
    Deduplicated { producer: Arc<str>, id: String },
}

impl Mode {
    /// What it adds to a request for each entry.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Deduplicated { id, .. } => id.len(),
            _ => 0,
        }
    }

    pub fn can_share_a_call(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Plain, Self::Plain) => true,
            (Self::Delayed(ours), Self::Delayed(theirs)) => ours == theirs,
            (Self::Deduplicated { producer, .. }, Self::Deduplicated { producer: theirs, .. }) => {
                producer == theirs
            }
            _ => false,
        }
    }

    /// Called for each of the request's entries, in order.
    pub fn apply(self, request: &mut StreamServiceAddRequest) {
        match self {
            Self::Plain => {}
            Self::Delayed(delay) => request.due = Some(Due::Delay(delay)),
            Self::Deduplicated { producer, id } => {
                let new = || Deduplication { producer: producer.to_string(), ..Default::default() };
                request.deduplication.get_or_insert_with(new).ids.push(id);
            }
        }
    }
}
