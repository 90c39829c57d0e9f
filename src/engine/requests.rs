//! The replies to recent writes that carried a request ID, so that a repeat changes nothing.
//!
//! **Layout.** A queue in the order of the log, and a table from ID to sequence number. Replies
//! are compressed, since most of their bytes are entry IDs that differ in a digit or two.
//!
//! **Invariants.** Replies are forgotten only between records, oldest first, by limits that the
//! record carries. Errors are not remembered: they changed nothing, so a repeat may try again.
//!
//! **Costs.** O(1) for a request, which takes about 160 bytes besides its ID and reply.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use compact_str::CompactString;
use prost::Message;

use super::dispatch::Answer;
use super::handler::Outcome;
use crate::api::internal::{Envelope, Proposal, RequestRow};
use crate::api::reply::Response;
use crate::api::{ExecuteResponse, Quoted, Reason, Result};

const ROW_BYTES: u64 = 160;

#[derive(Default)]
pub struct RequestWindow {
    rows: VecDeque<Arc<RequestRow>>,
    sequence_by_id: HashMap<CompactString, u64>,
    first_sequence: u64,
    bytes: u64,
    /// The sequence numbers that the last checkpoint holds.
    saved: Range<u64>,
}

/// What changed in the window since the last checkpoint.
pub struct RequestChanges {
    pub forgotten: Range<u64>,
    pub added: Vec<(u64, Arc<RequestRow>)>,
}

impl RequestWindow {
    /// The first reply, if the proposal's ID is in the window.
    pub fn recall(&self, proposal: &Proposal) -> Option<Result<Outcome<Answer>>> {
        let sequence = self.sequence_by_id.get(proposal.request_id.as_str())?;
        let row = &self.rows[(sequence - self.first_sequence) as usize];
        if row.fingerprint != proposal.fingerprint {
            let id = Quoted(&proposal.request_id);
            let message = format!("request_id {id} was already used for a different request");
            return Some(Err(Reason::RequestIdReused.error(message)));
        }
        let encoded = lz4_flex::decompress_size_prepended(&row.reply).expect("we compressed it");
        let reply = ExecuteResponse::decode(&encoded[..]).expect("we encoded it");
        Some(Ok(Outcome::Ready(Answer::Many(reply))))
    }

    /// Keeps a first reply, and hands it back.
    pub fn remember(&mut self, proposal: &Proposal, answer: Answer, time_ms: u64) -> Answer {
        // A blocked group read tries again under the same ID, until it gets something.
        let is_empty_fetch = matches!(&answer, Answer::One(one)
            if matches!(&**one, Response::StreamFetchGroup(fetched) if fetched.batches.is_empty()));
        if is_empty_fetch || self.sequence_by_id.contains_key(proposal.request_id.as_str()) {
            return answer;
        }
        let reply = answer.into_many();
        let compressed = lz4_flex::compress_prepend_size(&reply.encode_to_vec());
        self.push(RequestRow {
            request_id: proposal.request_id.clone(),
            fingerprint: proposal.fingerprint,
            time_ms,
            // A copy drops the room that was reserved for the worst case.
            reply: compressed.as_slice().into(),
        });
        Answer::Many(reply)
    }

    pub fn forget_old(&mut self, limits: &Envelope, time_ms: u64) {
        while let Some(oldest) = self.rows.front()
            && (time_ms - oldest.time_ms > limits.request_window_ms
                || self.bytes > limits.request_window_bytes)
        {
            self.bytes -= weight(oldest);
            self.sequence_by_id.remove(oldest.request_id.as_str());
            self.rows.pop_front();
            self.first_sequence += 1;
        }
    }

    pub fn take_dirty(&mut self) -> RequestChanges {
        let kept = self.first_sequence..self.first_sequence + self.rows.len() as u64;
        let saved = std::mem::replace(&mut self.saved, kept.clone());
        let row = |sequence| (sequence, self.rows[(sequence - kept.start) as usize].clone());
        RequestChanges {
            forgotten: saved.start..saved.end.min(kept.start),
            added: (saved.end.max(kept.start)..kept.end).map(row).collect(),
        }
    }

    /// Puts back a saved reply. Returns false unless it follows the one before.
    pub fn restore(&mut self, sequence: u64, row: &RequestRow) -> bool {
        if self.rows.is_empty() {
            (self.first_sequence, self.saved) = (sequence, sequence..sequence);
        }
        self.push(row.clone());
        std::mem::replace(&mut self.saved.end, sequence + 1) == sequence
    }

    fn push(&mut self, row: RequestRow) {
        let sequence = self.first_sequence + self.rows.len() as u64;
        self.sequence_by_id.insert(row.request_id.as_str().into(), sequence);
        self.bytes += weight(&row);
        self.rows.push_back(Arc::new(row));
    }
}

fn weight(row: &RequestRow) -> u64 {
    ROW_BYTES + (2 * row.request_id.len() + row.reply.len()) as u64
}
