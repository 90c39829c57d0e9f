//! Entries that join their stream at a later time, and get their IDs then.
//!
//! **Layout.** A B-tree by time, and then by a number that keeps the order of arrival and names the
//! entry's row. Payloads are in memory.
//!
//! **Costs.** O(log n) for an entry, which takes about 100 bytes besides its payload.

use std::collections::BTreeMap;

use bytes::Bytes;

const ENTRY_BYTES: usize = 100;

/// An entry's number, with its time and payload. `None` is one that has left.
pub type DelayedChange = (u64, Option<(u64, Bytes)>);

#[derive(Clone, Debug, Default)]
pub struct Delayed {
    by_due: BTreeMap<(u64, u64), Bytes>,
    bytes: u64,
    next_number: u64,
    /// Since the last checkpoint.
    changed: BTreeMap<u64, Option<(u64, Bytes)>>,
}

impl Delayed {
    pub fn len(&self) -> u64 {
        self.by_due.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.by_due.is_empty()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        Some(self.by_due.first_key_value()?.0.0)
    }

    /// Those due at this time or later, in order, each with its time.
    pub fn iter_from(&self, due_ms: u64) -> impl Iterator<Item = (u64, &Bytes)> {
        self.by_due.range((due_ms, 0)..).map(|(&(due_ms, _), payload)| (due_ms, payload))
    }

    pub fn push(&mut self, due_ms: u64, payload: Bytes) {
        self.changed.insert(self.next_number, Some((due_ms, payload.clone())));
        self.restore(self.next_number, due_ms, payload);
    }

    pub fn pop_due(&mut self, now_ms: u64) -> Option<Bytes> {
        let first = self.by_due.first_entry().filter(|first| first.key().0 <= now_ms)?;
        let ((_, number), payload) = first.remove_entry();
        self.bytes -= payload.len() as u64;
        // One that no checkpoint saw has no row to delete.
        if self.changed.remove(&number).is_none() {
            self.changed.insert(number, None);
        }
        Some(payload)
    }

    /// Puts back a saved entry. They must come in order of number.
    pub fn restore(&mut self, number: u64, due_ms: u64, payload: Bytes) {
        self.bytes += payload.len() as u64;
        self.next_number = number + 1;
        self.by_due.insert((due_ms, number), payload);
    }

    pub(super) fn take_dirty(&mut self) -> Vec<DelayedChange> {
        std::mem::take(&mut self.changed).into_iter().collect()
    }

    pub(super) fn mark_all_dirty(&mut self) {
        let entries = self.by_due.iter();
        self.changed =
            entries.map(|(&(due_ms, number), it)| (number, Some((due_ms, it.clone())))).collect();
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.by_due.len() * ENTRY_BYTES + self.bytes as usize
    }
}
