//! The messages of a request's body. Each is counted as it arrives, and can be refused before it is whole.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream;
use http::{HeaderMap, HeaderName, HeaderValue, Request};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use tonic::Status;
use tonic::body::Body;

use super::backlog::Backlog;
use super::frames::{self, PREFIX_BYTES};
use super::gzip;
use crate::api::{Error, Reason};
use crate::node::{Charge, SMALL_BYTES, STALL_TIME};

const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
const ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");

/// How a call's compressed messages are compressed. Each message says whether it is one.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Identity,
    Gzip,
    Unknown,
}

impl Encoding {
    pub fn of(request: &HeaderMap) -> Self {
        match request.get(ENCODING).map(|name| name.as_bytes().trim_ascii()) {
            None => Self::Identity,
            Some(name) if name.eq_ignore_ascii_case(b"identity") => Self::Identity,
            Some(name) if name.eq_ignore_ascii_case(b"gzip") => Self::Gzip,
            Some(_) => Self::Unknown,
        }
    }

    /// Tells a caller that compresses what it may use.
    pub fn advertise(self, response: &mut HeaderMap) {
        if self != Self::Identity {
            response.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip,identity"));
        }
    }

    fn check_flag(self, flag: u8) -> Result<(), Status> {
        match (flag, self) {
            (0, _) | (1, Self::Gzip) => Ok(()),
            (1, Self::Unknown) => Err(Status::unimplemented("the only grpc-encoding here is gzip")),
            (1, Self::Identity) => {
                Err(Status::internal("a message is compressed, and the call has no grpc-encoding"))
            }
            _ => {
                Err(Status::internal(format!("a message's compressed flag is {flag}, not 0 or 1")))
            }
        }
    }
}

/// For the services that tonic runs. They need no token, so their messages must be small.
pub fn small_and_plain(request: Request<Incoming>, backlog: Arc<Backlog>) -> Request<Body> {
    let (mut head, body) = request.into_parts();
    let messages = Messages::new(body, Encoding::of(&head.headers), backlog);
    let messages = Messages { bytes_max: SMALL_BYTES as usize, ..messages };
    head.headers.remove(ENCODING);
    let frames = stream::try_unfold(messages, async |mut messages| {
        let Some((message, _)) = messages.next().await? else { return Ok::<_, Status>(None) };
        let plain = frames::encode(message.len(), |to| to.extend_from_slice(&message));
        Ok(Some((Frame::data(plain), messages)))
    });
    Request::from_parts(head, Body::new(StreamBody::new(frames)))
}

pub struct Messages {
    body: Incoming,
    encoding: Encoding,
    /// For one message, both as it comes and once it is decompressed.
    bytes_max: usize,
    backlog: Arc<Backlog>,
    /// What has come of the next messages.
    buffer: Bytes,
}

impl Messages {
    pub fn new(body: Incoming, encoding: Encoding, backlog: Arc<Backlog>) -> Self {
        let bytes_max = backlog.node.settings().largest_request_bytes;
        Self { body, encoding, bytes_max, backlog, buffer: Bytes::new() }
    }

    /// For a call that takes one message.
    pub async fn only(mut self) -> Result<(Bytes, Charge), Status> {
        let (message, charge) = self.receive(true).await?;
        Ok((message.ok_or_else(|| Error::invalid("the request", "has no message"))?, charge))
    }

    /// For a call that takes many. It may wait for one to begin for any time.
    pub async fn next(&mut self) -> Result<Option<(Bytes, Charge)>, Status> {
        while self.buffer.is_empty() {
            if !self.read_piece().await? {
                return Ok(None);
            }
        }
        let (message, charge) = self.receive(false).await?;
        Ok(message.map(|message| (message, charge)))
    }

    /// `is_last` has it wait for the end of the body too.
    async fn receive(&mut self, is_last: bool) -> Result<(Option<Bytes>, Charge), Status> {
        let backlog = self.backlog.clone();
        let budget = &backlog.node.requests;
        let mut charge = budget.charge(0);
        let received = AtomicU64::new(0);
        let mut stalled = pin!(budget.watch(STALL_TIME, || Some(received.load(Relaxed))));
        let mut has_ended = false;
        loop {
            let len = self.buffer.len();
            received.store(len as u64, Relaxed);
            charge.set(len as u64);
            let end = self.announced_end()?;
            if end.is_some_and(|end| end.min(len) as u64 > SMALL_BYTES) {
                backlog.check_request(len as u64)?;
            }
            match end {
                Some(end) if is_last && len > end => {
                    return Err(Error::invalid("the request", "has more than one message").into());
                }
                Some(end) if len >= end && (has_ended || !is_last) => {
                    let mut message = self.buffer.split_to(end);
                    let is_compressed = message[0] != 0;
                    message.advance(PREFIX_BYTES);
                    if is_compressed {
                        message = Box::pin(self.decompress(message, &mut charge)).await?;
                    }
                    return Ok((Some(message), charge));
                }
                _ if has_ended && len == 0 => return Ok((None, charge)),
                _ if has_ended => {
                    return Err(Error::invalid("the request", "ends within a message").into());
                }
                _ => {}
            }
            has_ended = tokio::select! {
                biased;
                has_more = self.read_piece() => !has_more?,
                _ = &mut stalled => {
                    return Err(Reason::Overloaded.error("the request stalled while others needed its room").into());
                }
            };
        }
    }

    /// Where the next message ends, once its prefix has come.
    fn announced_end(&self) -> Result<Option<usize>, Status> {
        let Some(&[flag, length @ ..]) = self.buffer.first_chunk::<PREFIX_BYTES>() else {
            return Ok(None);
        };
        let len = u32::from_be_bytes(length) as usize;
        if len > self.bytes_max {
            let size = format!("{len} bytes");
            return Err(Error::too_large("the request", size, self.bytes_max).into());
        }
        self.encoding.check_flag(flag)?;
        Ok(Some(PREFIX_BYTES + len))
    }

    async fn decompress(&mut self, compressed: Bytes, charge: &mut Charge) -> Result<Bytes, Error> {
        let len = gzip::stated_len(&compressed)?;
        if len > self.bytes_max {
            let size = format!("{len} bytes once decompressed");
            return Err(Error::too_large("the request", size, self.bytes_max));
        }
        self.backlog.check_request(len as u64)?;
        charge.set(charge.bytes() + len as u64);
        let message = gzip::decompress(&compressed, len).await?;
        charge.set(charge.bytes() - compressed.len() as u64);
        Ok(message)
    }

    /// Returns false at the end of the body.
    async fn read_piece(&mut self) -> Result<bool, Status> {
        let Some(frame) = self.body.frame().await else { return Ok(false) };
        let frame = frame.map_err(|error| Status::cancelled(error.to_string()))?;
        let piece = frame.into_data().unwrap_or_default();
        if self.buffer.is_empty() {
            self.buffer = piece;
        } else if !piece.is_empty() {
            let mut joined = BytesMut::from(std::mem::take(&mut self.buffer));
            joined.extend_from_slice(&piece);
            self.buffer = joined.freeze();
        }
        Ok(true)
    }
}
