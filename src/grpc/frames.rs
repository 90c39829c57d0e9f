//! The bodies of replies: messages, each after its prefix, and then the status.
//!
//! Each message has a buffer of its own. With one for the whole stream, as tonic has, an idle subscriber
//! would keep as much memory as its largest frame.

use bytes::{BufMut, Bytes};
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use http::{HeaderMap, HeaderValue};
use http_body::Frame;
use http_body_util::StreamBody;
use prost::Message;
use tonic::Status;
use tonic::body::Body;

use crate::api::Result;

/// A flag and a length come before a message.
pub const PREFIX_BYTES: usize = 5;

/// A message of `len` bytes, with its prefix.
pub fn encode(len: usize, write: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = Vec::with_capacity(PREFIX_BYTES + len);
    bytes.put_u8(0);
    bytes.put_u32(len as u32);
    write(&mut bytes);
    bytes.into()
}

pub fn single(encoded: Bytes) -> Body {
    let mut ok = HeaderMap::with_capacity(1);
    ok.insert(Status::GRPC_STATUS, HeaderValue::from_static("0"));
    let frames = [Frame::data(encoded), Frame::trailers(ok)];
    Body::new(StreamBody::new(stream::iter(frames.map(Ok::<_, Status>))))
}

pub fn stream<T: Message>(messages: impl Stream<Item = Result<T>> + Send + 'static) -> Body {
    let encoded = messages.map_ok(|it| encode(it.encoded_len(), |to| it.encode_raw(to)));
    stream_encoded(encoded.map_err(Status::from))
}

pub fn stream_encoded(
    messages: impl Stream<Item = Result<Bytes, Status>> + Send + 'static,
) -> Body {
    let frames = stream::unfold(Some(messages.boxed()), async |messages| {
        let mut messages = messages?;
        let status = match messages.next().await {
            Some(Ok(encoded)) => return Some((Ok(Frame::data(encoded)), Some(messages))),
            Some(Err(status)) => status,
            None => Status::ok(""),
        };
        Some((trailers(&status), None))
    });
    Body::new(StreamBody::new(frames.fuse()))
}

pub fn trailers(status: &Status) -> Result<Frame<Bytes>, Status> {
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
}
