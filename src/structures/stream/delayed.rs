//! Entries that join their stream at a later time, and get their IDs then.
//!
//! **Layout.** A B-tree by handle, which is the time and then the order of arrival. Each entry also
//! has a number that names its row. Payloads are in memory.
//!
//! **Invariants.** Handles are the same on every replica, and numbers need not be. No handle is used
//! twice.
//!
//! **Costs.** O(log n) for an entry, which takes about 120 bytes besides its payload.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::Moment;
use crate::structures::undo::{Journal, Undo};

const ENTRY_BYTES: usize = 120;

#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Handle {
    pub due_ms: u64,
    pub sequence: u64,
}

/// An entry's number, with its handle and payload. `None` is one that has left.
pub type DelayedChange = (u64, Option<(Handle, Bytes)>);

#[derive(Clone, Debug, Default)]
pub struct Delayed {
    by_handle: BTreeMap<Handle, (u64, Bytes)>,
    bytes: u64,
    /// Above every sequence that has been given out, or that can have been cancelled.
    pub next_sequence: u64,
    next_number: u64,
    /// Since the last checkpoint.
    changed: BTreeMap<u64, Option<(Handle, Bytes)>>,
    /// No checkpoint has a row with this number or a higher one.
    first_unsaved: u64,
    journal: Journal<Handle, Option<(u64, Bytes)>>,
}

impl Delayed {
    pub fn len(&self) -> u64 {
        self.by_handle.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.by_handle.is_empty()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        Some(self.by_handle.first_key_value()?.0.due_ms)
    }

    /// In the order in which they will be added.
    pub fn iter_from(&self, start: Handle) -> impl Iterator<Item = (Handle, &Bytes)> {
        self.by_handle.range(start..).map(|(&handle, (_, payload))| (handle, payload))
    }

    pub fn push(&mut self, due_ms: u64, payload: Bytes, now: Moment) -> Handle {
        let handle = self.next_handle(due_ms);
        if now.is_current() {
            self.next_sequence = handle.sequence + 1;
        }
        self.changed.insert(self.next_number, Some((handle, payload.clone())));
        self.insert(self.next_number, handle, payload);
        handle
    }

    pub fn pop_due(&mut self, now_ms: u64) -> Option<Bytes> {
        let first = *self.by_handle.first_key_value()?.0;
        (first.due_ms <= now_ms).then(|| self.remove(first)).flatten()
    }

    /// Returns false if there is no such entry, or it is due.
    pub fn cancel(&mut self, handle: Handle, now_ms: u64) -> bool {
        let is_cancelled = handle.due_ms > now_ms && self.remove(handle).is_some();
        if is_cancelled {
            self.next_sequence = self.next_sequence.max(handle.sequence + 1);
        }
        is_cancelled
    }

    /// Puts back a saved entry. They must come in order of number, and before `next_sequence` is set.
    /// One with no sequence is given its place among those with its time, and is saved again.
    pub fn restore(&mut self, number: u64, due_ms: u64, sequence: Option<u64>, payload: Bytes) {
        let handle = sequence
            .map_or_else(|| self.next_handle(due_ms), |sequence| Handle { due_ms, sequence });
        if sequence.is_none() {
            self.changed.insert(number, Some((handle, payload.clone())));
        }
        self.insert(number, handle, payload);
        self.first_unsaved = self.next_number;
    }

    pub(super) fn take_dirty(&mut self) -> Vec<DelayedChange> {
        self.first_unsaved = self.next_number;
        std::mem::take(&mut self.changed).into_iter().collect()
    }

    pub(super) fn mark_all_dirty(&mut self) {
        let change = |(&handle, (number, payload)): (&Handle, &(u64, Bytes))| {
            (*number, Some((handle, payload.clone())))
        };
        self.changed = self.by_handle.iter().map(change).collect();
        self.first_unsaved = 0;
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.by_handle.len() * ENTRY_BYTES + self.bytes as usize
    }

    fn next_handle(&self, due_ms: u64) -> Handle {
        let same_time = Handle { due_ms, sequence: 0 }..=Handle { due_ms, sequence: u64::MAX };
        let after_those =
            self.by_handle.range(same_time).next_back().map_or(0, |(last, _)| last.sequence + 1);
        Handle { due_ms, sequence: self.next_sequence.max(after_those) }
    }

    fn insert(&mut self, number: u64, handle: Handle, payload: Bytes) {
        self.bytes += payload.len() as u64;
        self.next_number = self.next_number.max(number + 1);
        self.journal.note(handle, || None);
        self.by_handle.insert(handle, (number, payload));
    }

    fn remove(&mut self, handle: Handle) -> Option<Bytes> {
        let (number, payload) = self.by_handle.remove(&handle)?;
        self.journal.note(handle, || Some((number, payload.clone())));
        self.bytes -= payload.len() as u64;
        if number < self.first_unsaved {
            self.changed.insert(number, None);
        } else {
            self.changed.remove(&number);
        }
        Some(payload)
    }
}

impl Undo for Delayed {
    /// The next sequence.
    type Mark = u64;

    fn begin(&mut self) -> u64 {
        self.journal.open();
        self.next_sequence
    }

    fn keep(&mut self) {
        self.journal.close();
    }

    fn undo(&mut self, next_sequence: u64) {
        for (handle, before) in self.journal.close() {
            self.remove(handle);
            if let Some((number, payload)) = before {
                self.changed.insert(number, Some((handle, payload.clone())));
                self.insert(number, handle, payload);
            }
        }
        self.next_sequence = next_sequence;
    }
}
