//! The request window of format version 1, which is all in memory and is cut to a size. It serves that
//! version's log, and a cluster until its version rises.
//!
//! **Layout.** A queue in the order of the log, and a table from ID to sequence number. A checkpoint has
//! a row for each reply.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use compact_str::CompactString;

use crate::format::RequestRow;

const ROW_BYTES: u64 = 160;

#[derive(Default)]
pub struct FirstWindow {
    rows: VecDeque<Arc<RequestRow>>,
    sequence_by_id: HashMap<CompactString, u64>,
    first_sequence: u64,
    bytes: u64,
    /// The sequence numbers that the last checkpoint holds.
    saved: Range<u64>,
}

/// What changed in the window since the last checkpoint.
pub struct RowChanges {
    pub forgotten: Range<u64>,
    pub added: Vec<(u64, Arc<RequestRow>)>,
}

impl RowChanges {
    pub fn overlay(&mut self, later: Self) {
        self.forgotten.end = later.forgotten.end;
        self.added.retain(|(sequence, _)| *sequence >= later.forgotten.end);
        self.added.extend(later.added);
    }
}

impl FirstWindow {
    pub fn get(&self, request_id: &str) -> Option<&RequestRow> {
        let sequence = *self.sequence_by_id.get(request_id)?;
        Some(&self.rows[(sequence - self.first_sequence) as usize])
    }

    pub fn push(&mut self, row: RequestRow) {
        let sequence = self.first_sequence + self.rows.len() as u64;
        self.sequence_by_id.insert(row.request_id.as_str().into(), sequence);
        self.bytes += weight(&row);
        self.rows.push_back(Arc::new(row));
    }

    /// Takes the oldest.
    pub fn pop(&mut self) -> Option<Arc<RequestRow>> {
        let oldest = self.rows.pop_front()?;
        self.bytes -= weight(&oldest);
        self.sequence_by_id.remove(oldest.request_id.as_str());
        self.first_sequence += 1;
        Some(oldest)
    }

    /// Drops the oldest, until the rest are within this age and size.
    pub fn cut(&mut self, age_ms: u64, bytes: u64, time_ms: u64) {
        while let Some(oldest) = self.rows.front()
            && (time_ms.saturating_sub(oldest.time_ms) > age_ms || self.bytes > bytes)
        {
            self.pop();
        }
    }

    pub fn take_dirty(&mut self) -> RowChanges {
        let kept = self.first_sequence..self.first_sequence + self.rows.len() as u64;
        let saved = std::mem::replace(&mut self.saved, kept.clone());
        let row = |sequence| (sequence, self.rows[(sequence - kept.start) as usize].clone());
        RowChanges {
            forgotten: saved.start..saved.end.min(kept.start),
            added: (saved.end.max(kept.start)..kept.end).map(row).collect(),
        }
    }

    /// Puts back a saved reply. Returns false unless it follows the one before.
    pub fn restore(&mut self, sequence: u64, row: RequestRow) -> bool {
        if self.rows.is_empty() {
            self.first_sequence = sequence;
            self.saved = sequence..sequence;
        }
        self.push(row);
        std::mem::replace(&mut self.saved.end, sequence + 1) == sequence
    }
}

fn weight(row: &RequestRow) -> u64 {
    ROW_BYTES + (2 * row.request_id.len() + row.reply.len()) as u64
}
