//! A pipeline's results, encoded into frames that wait to be sent.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use bytes::Bytes;
use tokio::sync::mpsc::Permit;

use crate::api::TaggedReply;
use crate::grpc::backlog::Backlog;
use crate::grpc::frames::PREFIX_BYTES;
use crate::node::{Charge, SMALL_BYTES};

/// A frame ends with the result that crosses this, and so stays far below 4 MiB.
const FRAME_BYTES: usize = 256 << 10;

/// The number of `PipelineResponse.results`.
const RESULTS_FIELD: u32 = 1;

pub struct Results<'a> {
    /// Each begins with room for its prefix.
    frames: VecDeque<Vec<u8>>,
    bytes: u64,
    charge: Charge,
    progress: &'a Progress,
}

/// What tells whether the client has stalled, and holds anything that others could use.
#[derive(Default)]
pub struct Progress {
    sent_bytes: AtomicU64,
    holds_replies: AtomicBool,
    /// Such a frame can take long, and is watched piece by piece, as any large message is.
    is_sending_large_frame: AtomicBool,
}

impl Progress {
    pub fn note_sending(&self, frame: &[u8]) {
        self.sent_bytes.fetch_add(frame.len() as u64, Relaxed);
        self.is_sending_large_frame.store(frame.len() as u64 > SMALL_BYTES, Relaxed);
    }

    pub fn sent_bytes(&self) -> Option<u64> {
        let is_watched =
            self.holds_replies.load(Relaxed) && !self.is_sending_large_frame.load(Relaxed);
        is_watched.then(|| self.sent_bytes.load(Relaxed))
    }
}

impl<'a> Results<'a> {
    pub fn new(backlog: &Arc<Backlog>, progress: &'a Progress) -> Self {
        Self { frames: VecDeque::new(), bytes: 0, charge: backlog.node.replies.charge(0), progress }
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// While the budget is spent, a pipeline gets only what its slot pays for.
    pub fn has_room(&self) -> bool {
        self.bytes <= SMALL_BYTES
            || self.bytes < FRAME_BYTES as u64 && !self.charge.budget().is_spent()
    }

    pub fn push(&mut self, result: &TaggedReply) {
        if self.frames.back().is_none_or(|frame| frame.len() >= FRAME_BYTES) {
            let mut frame = Vec::with_capacity(2048);
            frame.resize(PREFIX_BYTES, 0);
            self.frames.push_back(frame);
        }
        let frame = self.frames.back_mut().expect("there is one");
        let len_before = frame.len();
        prost::encoding::message::encode(RESULTS_FIELD, result, frame);
        self.bytes += (frame.len() - len_before) as u64;
        self.account();
    }

    /// Hands over the oldest frame, if there is one. It counts until the call takes it.
    pub fn send(&mut self, permit: Permit<(Bytes, Charge)>) {
        let Some(mut frame) = self.frames.pop_front() else { return };
        let len = frame.len() - PREFIX_BYTES;
        frame[1..PREFIX_BYTES].copy_from_slice(&(len as u32).to_be_bytes());
        let charge = self.charge.budget().charge(frame.len() as u64);
        permit.send((frame.into(), charge));
        self.bytes -= len as u64;
        self.account();
    }

    fn account(&mut self) {
        let is_large = self.bytes > SMALL_BYTES;
        self.charge.set(if is_large { self.bytes } else { 0 });
        self.progress.holds_replies.store(is_large, Relaxed);
    }
}
