//! The replies to recent writes that carried a request ID, so that a repeat changes nothing.
//!
//! **Layout.** A queue in the order of the log, and a table from ID to sequence number. Replies
//! are compressed, since most of their bytes are entry IDs that differ in a digit or two.
//!
//! **Invariants.** Replies are forgotten only between records, oldest first, as the record says.
//! Their size only guides the node that builds a record. Errors are not remembered: they changed
//! nothing, so a repeat may try again.
//!
//! **Costs.** O(1) for a request, which takes about 160 bytes besides its ID and reply.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use compact_str::CompactString;
use prost::Message;

use super::answer::Answer;
use crate::api::reply::Response;
use crate::api::{ExecuteResponse, Quoted, Reason, Result};
use crate::format::{Proposal, ReplyId, RequestRow, WindowCut};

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

impl RequestChanges {
    pub fn overlay(&mut self, later: Self) {
        self.forgotten.end = later.forgotten.end;
        self.added.retain(|(sequence, _)| *sequence >= later.forgotten.end);
        self.added.extend(later.added);
    }
}

impl RequestWindow {
    /// The first reply, if the proposal's ID is in the window.
    pub fn recall(&self, proposal: &Proposal) -> Option<Result<Answer>> {
        let (_, row) = self.find(&proposal.request_id)?;
        if row.fingerprint != proposal.fingerprint {
            let id = Quoted(&proposal.request_id);
            let message = format!("request_id {id} was already used for a different request");
            return Some(Err(Reason::RequestIdReused.error(message)));
        }
        let encoded = lz4_flex::decompress_size_prepended(&row.reply).expect("we compressed it");
        let reply = ExecuteResponse::decode(&encoded[..]).expect("we encoded it");
        Some(Ok(Answer::Many(reply)))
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
            // A copy drops the capacity that was reserved for the worst case.
            reply: compressed.as_slice().into(),
        });
        Answer::Many(reply)
    }

    /// The last reply that must go for the rest to fit this size.
    pub fn excess(&self, bytes_max: u64) -> Option<ReplyId> {
        let mut bytes = self.bytes;
        let is_excess = |row: &&Arc<RequestRow>| {
            let is_over = bytes > bytes_max;
            bytes -= weight(row);
            is_over
        };
        let last = self.rows.iter().take_while(is_excess).last()?;
        Some(ReplyId { request_id: last.request_id.clone(), time_ms: last.time_ms })
    }

    pub fn forget(&mut self, cut: WindowCut, time_ms: u64) {
        // The reply may be gone already, and its ID in use again.
        let last_to_go = cut.through.and_then(|id| {
            let (sequence, row) = self.find(&id.request_id)?;
            (row.time_ms == id.time_ms).then_some(sequence)
        });
        while let Some(oldest) = self.rows.front()
            && (last_to_go >= Some(self.first_sequence)
                || cut
                    .older_than_ms
                    .is_some_and(|age_ms| time_ms.saturating_sub(oldest.time_ms) > age_ms)
                || cut.over_bytes.is_some_and(|bytes| self.bytes > bytes))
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
            self.first_sequence = sequence;
            self.saved = sequence..sequence;
        }
        self.push(row.clone());
        std::mem::replace(&mut self.saved.end, sequence + 1) == sequence
    }

    /// The reply to a request, and its sequence number.
    fn find(&self, request_id: &str) -> Option<(u64, &RequestRow)> {
        let sequence = *self.sequence_by_id.get(request_id)?;
        Some((sequence, &self.rows[(sequence - self.first_sequence) as usize]))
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
