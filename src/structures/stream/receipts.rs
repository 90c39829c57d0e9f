//! What producers added lately, so that a repeat gets the first entry's ID and adds nothing.
//!
//! **Layout.** Receipts live in a slab, which is what a checkpoint saves. Two indexes are rebuilt on
//! loading: all receipts by age, and each producer's by token and by age.
//!
//! **Invariants.** Sequence numbers rise with time, so the oldest receipt is always the next to expire. A
//! receipt outlives its entry: a repeat of one that was trimmed is still a repeat.
//!
//! **Costs.** O(log n) for an append, and about 200 bytes for a receipt.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;

use super::EntryId;
use crate::structures::slab::{Chunk, Indexed, Slab};
use crate::structures::undo::Undo;

const RECEIPT_BYTES: usize = 200;
const PRODUCER_BYTES: usize = 500;

#[derive(Clone, Debug, PartialEq)]
pub struct Receipt {
    pub producer: CompactString,
    /// A hash of the producer's own ID for the entry, or of its fields.
    pub token: u128,
    pub entry: EntryId,
    pub time_ms: u64,
    /// How many receipts the stream had given before this one.
    pub sequence: u64,
}

/// The part that is saved with the stream's header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReceiptTerms {
    pub keep_ms: u64,
    /// The most receipts for a producer that asks for a limit.
    pub keep_count: u64,
    pub given: u64,
    pub repeats: u64,
}

impl Default for ReceiptTerms {
    fn default() -> Self {
        Self { keep_ms: 100_000, keep_count: 100, given: 0, repeats: 0 }
    }
}

#[derive(Clone, Debug, Default)]
struct Producer {
    by_token: BTreeMap<u128, u32>,
    sequences: BTreeSet<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Receipts {
    terms: ReceiptTerms,
    items: Slab<Receipt>,
    by_sequence: BTreeMap<u64, u32>,
    producers: BTreeMap<CompactString, Producer>,
    name_bytes: usize,
}

impl Receipts {
    pub fn restored(terms: ReceiptTerms, items: Slab<Receipt>) -> Self {
        Self { terms, ..Self::from_slab(items) }
    }

    pub fn terms(&self) -> ReceiptTerms {
        self.terms
    }

    /// How many producers have receipts, and how many they have together.
    pub fn counts(&self) -> (u64, u64) {
        (self.producers.len() as u64, self.items.len() as u64)
    }

    /// As in Redis, other limits start with nothing remembered.
    pub fn set_limits(&mut self, keep_ms: u64, keep_count: u64) {
        let terms = ReceiptTerms { keep_ms, keep_count, ..self.terms };
        if std::mem::replace(&mut self.terms, terms) != terms {
            self.expire(u64::MAX);
        }
    }

    pub fn find(&self, producer: &str, token: u128, now_ms: u64) -> Option<EntryId> {
        let receipt = &self.items[*self.producers.get(producer)?.by_token.get(&token)?];
        (receipt.time_ms + self.terms.keep_ms > now_ms).then_some(receipt.entry)
    }

    /// Oldest first.
    pub fn iter_from(&self, sequence: u64) -> impl Iterator<Item = &Receipt> {
        self.by_sequence.range(sequence..).map(|(_, &slot)| &self.items[slot])
    }

    pub fn count_repeat(&mut self) {
        self.terms.repeats += 1;
    }

    /// The token must be one that `find` does not know after `expire`.
    pub fn give(
        &mut self,
        producer: &str,
        token: u128,
        entry: EntryId,
        time_ms: u64,
        is_limited: bool,
    ) {
        let sequence = self.terms.given;
        self.terms.given += 1;
        let slot = self.items.insert(Receipt {
            producer: producer.into(),
            token,
            entry,
            time_ms,
            sequence,
        });
        self.index(slot);
        let own = &self.producers[producer].sequences;
        if is_limited
            && own.len() as u64 > self.terms.keep_count
            && let Some(oldest) = own.first()
        {
            self.release(self.by_sequence[oldest]);
        }
    }

    pub fn next_expiry_ms(&self) -> Option<u64> {
        Some(self.items[*self.by_sequence.first_key_value()?.1].time_ms + self.terms.keep_ms)
    }

    pub fn expire(&mut self, now_ms: u64) {
        while self.next_expiry_ms().is_some_and(|expiry_ms| expiry_ms <= now_ms)
            && let Some((_, &slot)) = self.by_sequence.first_key_value()
        {
            self.release(slot);
        }
    }

    /// Takes no receipt to have been given after this time.
    pub(super) fn rewind(&mut self, to_ms: u64) {
        for &slot in self.by_sequence.values() {
            if self.items[slot].time_ms > to_ms {
                self.items.get_mut(slot).time_ms = to_ms;
            }
        }
    }

    pub(super) fn take_dirty(&mut self) -> Vec<(u32, Option<Chunk<Receipt>>)> {
        self.items.take_dirty()
    }

    pub(super) fn mark_all_dirty(&mut self) {
        self.items.mark_all_dirty();
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.items.len() * RECEIPT_BYTES + self.producers.len() * PRODUCER_BYTES + self.name_bytes
    }
}

impl Indexed for Receipts {
    type Item = Receipt;

    fn slab(&mut self) -> &mut Slab<Receipt> {
        &mut self.items
    }

    fn index(&mut self, slot: u32) {
        let receipt = &self.items[slot];
        let producer = self.producers.entry(receipt.producer.clone()).or_default();
        producer.by_token.insert(receipt.token, slot);
        producer.sequences.insert(receipt.sequence);
        self.by_sequence.insert(receipt.sequence, slot);
        self.name_bytes += receipt.producer.len();
    }

    fn release(&mut self, slot: u32) -> Receipt {
        let receipt = self.items.remove(slot);
        self.by_sequence.remove(&receipt.sequence);
        self.name_bytes -= receipt.producer.len();
        let producer = self.producers.get_mut(&receipt.producer).expect("a receipt is indexed");
        producer.by_token.remove(&receipt.token);
        producer.sequences.remove(&receipt.sequence);
        if producer.sequences.is_empty() {
            self.producers.remove(&receipt.producer);
        }
        receipt
    }
}

impl Undo for Receipts {
    type Mark = ReceiptTerms;

    fn begin(&mut self) -> ReceiptTerms {
        self.items.open_journal();
        self.terms
    }

    fn keep(&mut self) {
        self.items.close_journal();
    }

    fn undo(&mut self, terms: ReceiptTerms) {
        self.undo_slots();
        self.terms = terms;
    }
}
