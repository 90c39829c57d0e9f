//! The messages of a request's body. Each is counted as it arrives, and can be refused before it is whole.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Buf, Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tonic::Status;

use super::backlog::Backlog;
use super::frames::PREFIX_BYTES;
use crate::api::{Error, Reason};
use crate::node::{Charge, SMALL_BYTES, STALL_TIME};

pub struct Messages {
    body: Incoming,
    backlog: Arc<Backlog>,
    /// What has come of the next messages.
    buffer: Bytes,
}

impl Messages {
    pub fn new(body: Incoming, backlog: Arc<Backlog>) -> Self {
        Self { body, backlog, buffer: Bytes::new() }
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
                    message.advance(PREFIX_BYTES);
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
        let Some(&[is_compressed, length @ ..]) = self.buffer.first_chunk::<PREFIX_BYTES>() else {
            return Ok(None);
        };
        let len = u32::from_be_bytes(length) as usize;
        let bytes_max = self.backlog.node.settings().largest_request_bytes;
        if len > bytes_max {
            return Err(Error::too_large("the request", format!("{len} bytes"), bytes_max).into());
        }
        if is_compressed != 0 {
            return Err(Status::unimplemented("this server takes no compressed messages"));
        }
        Ok(Some(PREFIX_BYTES + len))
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
