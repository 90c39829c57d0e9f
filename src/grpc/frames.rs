//! The body of a streaming reply.
//!
//! Tonic encodes all of a stream into one buffer, so an idle subscriber would keep as much memory as
//! its largest frame. Here each frame has its own, and the body passes tonic by in an extension.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures_util::stream::{self, Empty, Stream, StreamExt};
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use prost::Message;
use tonic::body::Body;
use tonic::{Response, Status};

use crate::api::Result;

/// A flag and a length come before a message.
pub const PREFIX_BYTES: usize = 5;

/// What tonic is given in place of the frames.
pub type Frames<T> = Empty<Result<T, Status>>;

/// An extension has to be shareable.
#[derive(Clone)]
struct Passing(Arc<Mutex<Body>>);

pub fn respond<T: Message + 'static>(
    frames: impl Stream<Item = Result<T>> + Send + 'static,
) -> Response<Frames<T>> {
    let body = stream::unfold(Some(frames.boxed()), async |frames| {
        let mut frames = frames?;
        let status = match frames.next().await {
            Some(Ok(frame)) => return Some((Ok(Frame::data(encode(frame))), Some(frames))),
            Some(Err(error)) => error.into(),
            None => Status::ok(""),
        };
        Some((trailers(&status), None))
    });
    let mut response = Response::new(stream::empty());
    let body = Body::new(StreamBody::new(body.fuse()));
    response.extensions_mut().insert(Passing(Arc::new(Mutex::new(body))));
    response
}

/// Puts the frames in their place, and says whether the response had any.
pub fn restore(response: &mut http::Response<Body>) -> bool {
    let Some(Passing(body)) = response.extensions_mut().remove() else { return false };
    std::mem::swap(response.body_mut(), &mut body.lock());
    true
}

pub fn trailers(status: &Status) -> Result<Frame<Bytes>, Status> {
    let mut trailers = http::HeaderMap::new();
    status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
}

fn encode(message: impl Message) -> Bytes {
    let len = message.encoded_len();
    let mut bytes = Vec::with_capacity(PREFIX_BYTES + len);
    bytes.put_u8(0);
    bytes.put_u32(len as u32);
    message.encode_raw(&mut bytes);
    bytes.into()
}
