//! Between the structures' pieces and their rows. A `None` is a row that cannot be right.

use std::sync::Arc;

use crate::api::{GroupPolicy, PendingStage};
use crate::format::*;
use crate::structures::id_map;
use crate::structures::slab::{CHUNK_SLOTS, Chunk};
use crate::structures::stream::{
    self, Consumer, EntryId, Lane, Marks, Notes, Pending, PolicyState, Progress, Receipt,
    Settlement, Span, Stage, Subscription, Summary, Timeline, Window,
};

fn id(id: EntryId) -> Option<Id> {
    Some(Id { ms: id.ms, seq: id.seq })
}

fn entry_id(id: Option<Id>) -> Option<EntryId> {
    id.map(|id| EntryId::new(id.ms, id.seq))
}

/// A chunk's items, each with its place in the chunk.
pub(super) fn occupied<T>(chunk: &Chunk<T>) -> impl Iterator<Item = (u32, &T)> {
    (0..).zip(chunk.iter()).filter_map(|(slot, item)| Some((slot, item.as_ref()?)))
}

/// The reverse of `occupied`.
pub(super) fn slots<T>(items: impl Iterator<Item = Option<(u32, T)>>) -> Option<Vec<Option<T>>> {
    let mut slots = Vec::new();
    for item in items {
        let (slot, item) =
            item.filter(|it| (slots.len()..CHUNK_SLOTS).contains(&(it.0 as usize)))?;
        slots.resize_with(slot as usize, || None);
        slots.push(Some(item));
    }
    Some(slots)
}

impl IdsRow {
    pub(super) fn of(chunk: &id_map::Chunk) -> Self {
        let ids = Vec::from_iter(chunk.iter());
        Self { text: ids.concat(), lengths: ids.iter().map(|id| id.len() as u32).collect() }
    }

    pub(super) fn ids(&self) -> Option<Vec<&[u8]>> {
        let mut rest = &self.text[..];
        let ids = self.lengths.iter().map(|&len| rest.split_off(..len as usize));
        ids.collect::<Option<_>>().filter(|_| rest.is_empty())
    }
}

impl StreamHeader {
    pub fn of(header: &stream::Header) -> Self {
        let marks = header.marks;
        let span = |&Span { through, time_ms, is_by_id }: &Span| AppendSpan {
            through: id(through),
            time_ms,
            is_by_id,
        };
        Self {
            retention: header.retention.map(Into::into),
            receipt_terms: header.receipt_terms.map(|terms| {
                let stream::ReceiptTerms { keep_ms, keep_count, given, repeats } = terms;
                ReceiptTerms { keep_ms, keep_count, given, repeats }
            }),
            last_id: id(marks.last_id),
            max_deleted_id: id(marks.max_deleted_id),
            trimmed_through: id(marks.trimmed_through),
            entries_added: marks.entries_added,
            timeline: header.timeline.0.iter().map(span).collect(),
            next_delayed: header.next_delayed,
        }
    }

    pub(super) fn timeline(&self) -> Option<Timeline> {
        let span = |&AppendSpan { through, time_ms, is_by_id }: &AppendSpan| {
            Some(Span { through: entry_id(through)?, time_ms, is_by_id })
        };
        self.timeline.iter().map(span).collect::<Option<_>>().map(Timeline)
    }

    pub(super) fn marks(&self) -> Option<Marks> {
        Some(Marks {
            last_id: entry_id(self.last_id)?,
            max_deleted_id: entry_id(self.max_deleted_id)?,
            trimmed_through: entry_id(self.trimmed_through)?,
            entries_added: self.entries_added,
        })
    }
}

impl From<ReceiptTerms> for stream::ReceiptTerms {
    fn from(ReceiptTerms { keep_ms, keep_count, given, repeats }: ReceiptTerms) -> Self {
        Self { keep_ms, keep_count, given, repeats }
    }
}

impl receipts_row::Item {
    pub fn of((slot, receipt): (u32, &Receipt)) -> Self {
        Self {
            slot,
            producer: receipt.producer.to_string(),
            token: receipt.token.to_be_bytes().into(),
            entry: id(receipt.entry),
            time_ms: receipt.time_ms,
            sequence: receipt.sequence,
        }
    }
}

impl ReceiptsRow {
    pub(super) fn of(chunk: &Chunk<Receipt>) -> Self {
        Self { items: occupied(chunk).map(receipts_row::Item::of).collect() }
    }

    pub(super) fn into_slots(self) -> Option<Vec<Option<Receipt>>> {
        slots(self.items.into_iter().map(|item| {
            let receipts_row::Item { slot, producer, token, entry, time_ms, sequence } = item;
            let token = u128::from_be_bytes(token.try_into().ok()?);
            let entry = entry_id(entry)?;
            Some((slot, Receipt { producer: producer.into(), token, entry, time_ms, sequence }))
        }))
    }
}

impl SegmentRow {
    pub(super) fn of(summary: &Summary, block: u64) -> Self {
        Self {
            block,
            first: id(summary.first),
            last: id(summary.last),
            len: summary.len,
            bytes: summary.bytes,
            removed: summary.removed.as_deref().map(Vec::from).unwrap_or_default(),
            removed_bytes: summary.removed_bytes,
        }
    }

    pub(super) fn into_summary(self, number: u64) -> Option<Summary> {
        let removed = (!self.removed.is_empty()).then(|| self.removed.try_into());
        Some(Summary {
            number,
            first: entry_id(self.first)?,
            last: entry_id(self.last)?,
            len: self.len,
            bytes: self.bytes,
            removed: removed.transpose().ok()?,
            removed_bytes: self.removed_bytes,
        })
    }
}

impl GroupRow {
    pub fn of(name: &str, progress: Progress, policy_state: &PolicyState) -> Self {
        Self {
            name: name.to_string(),
            last_delivered: id(progress.last_delivered),
            entries_read: progress.entries_read,
            policy: policy_state.policy.as_deref().map(Into::into),
            dead_letters: policy_state.dead_letters,
            redeliveries: policy_state.redeliveries,
            consumer_review_ms: policy_state.consumer_review_ms,
            lost: policy_state.lost,
            untold_loss: policy_state.untold_loss.and_then(id),
        }
    }

    pub(super) fn policy_state(&self) -> PolicyState {
        PolicyState {
            policy: self.policy.as_ref().and_then(GroupPolicy::built).map(Arc::new),
            dead_letters: self.dead_letters,
            redeliveries: self.redeliveries,
            consumer_review_ms: self.consumer_review_ms,
            lost: self.lost,
            untold_loss: entry_id(self.untold_loss),
        }
    }

    pub(super) fn progress(&self) -> Option<Progress> {
        let last_delivered = entry_id(self.last_delivered)?;
        Some(Progress { last_delivered, entries_read: self.entries_read })
    }
}

impl consumers_row::Item {
    pub fn of((slot, consumer): (u32, &Consumer)) -> Self {
        Self {
            slot,
            name: consumer.name.to_string(),
            seen_ms: consumer.seen_ms,
            active_ms: consumer.active_ms,
            holds_lone_entry: consumer.holds_lone_entry,
            stuck_on: consumer.stuck_on.and_then(id),
            last_settled: consumer.last_settled.map(|it| consumers_row::Settlement {
                id: id(it.id),
                delivered_ms: it.delivered_ms,
                time_ms: it.time_ms,
            }),
            settled_this_second: consumer.settled_counts[0],
            settled_last_second: consumer.settled_counts[1],
            subscription: consumer.subscription.map(|it| consumers_row::Subscription {
                node: it.node,
                min_in_flight: it.window.entries_min,
                max_in_flight: it.window.entries_max,
                max_in_flight_bytes: it.window.bytes_max,
                sequence: it.sequence,
            }),
        }
    }

    fn into_consumer(self) -> Consumer {
        Consumer {
            name: self.name.into(),
            seen_ms: self.seen_ms,
            active_ms: self.active_ms,
            holds_lone_entry: self.holds_lone_entry,
            stuck_on: entry_id(self.stuck_on),
            last_settled: self.last_settled.and_then(|it| {
                Some(Settlement {
                    id: entry_id(it.id)?,
                    delivered_ms: it.delivered_ms,
                    time_ms: it.time_ms,
                })
            }),
            settled_counts: [self.settled_this_second, self.settled_last_second],
            subscription: self.subscription.map(|it| Subscription {
                node: it.node,
                window: Window {
                    entries_min: it.min_in_flight,
                    entries_max: it.max_in_flight,
                    bytes_max: it.max_in_flight_bytes,
                },
                sequence: it.sequence,
            }),
        }
    }
}

impl ConsumersRow {
    pub(super) fn of(chunk: &Chunk<Consumer>) -> Self {
        Self { items: occupied(chunk).map(consumers_row::Item::of).collect() }
    }

    pub(super) fn into_slots(self) -> Option<Vec<Option<Consumer>>> {
        slots(self.items.into_iter().map(|item| Some((item.slot, item.into_consumer()))))
    }
}

impl pending_row::Item {
    pub fn of((slot, pending): (u32, &Pending)) -> Self {
        Self {
            slot,
            id: id(pending.id),
            owner: pending.owner(),
            stage: PendingStage::from(pending.stage).into(),
            due_ms: pending.due_ms,
            lane: pending.lane.map_or(0, Lane::get),
            reason: pending.reason().into(),
            payload: pending.notes.as_ref().and_then(|it| it.payload.as_deref()).map(Vec::from),
            delivered_ms: pending.delivered_ms,
            deliveries: pending.deliveries,
            failures: pending.failures,
            extended_ms: pending.extended_ms,
            returns: pending.returns.into(),
            is_superseded: pending.is_superseded,
            sequence: pending.sequence,
            weight: pending.weight,
            is_deleted: pending.is_deleted,
        }
    }
}

impl PendingRow {
    pub(super) fn of(chunk: &Chunk<Pending>) -> Self {
        Self { items: occupied(chunk).map(pending_row::Item::of).collect() }
    }

    pub(super) fn into_slots(self) -> Option<Vec<Option<Pending>>> {
        slots(self.items.into_iter().map(|item| {
            let stage = match item.stage() {
                PendingStage::Unspecified => return None,
                PendingStage::Delivered => Stage::Delivered(item.owner?),
                PendingStage::Nacked => Stage::Nacked,
                PendingStage::Resting => Stage::Resting,
                PendingStage::Ready => Stage::Ready,
                PendingStage::HeldBack => Stage::HeldBack,
                PendingStage::Doomed => Stage::Doomed,
            };
            let notes = Notes { reason: item.reason, payload: item.payload.map(Into::into) };
            let pending = Pending {
                id: entry_id(item.id)?,
                stage,
                due_ms: item.due_ms,
                lane: Lane::new(item.lane),
                notes: (notes != Notes::default()).then(|| Arc::new(notes)),
                delivered_ms: item.delivered_ms,
                deliveries: item.deliveries,
                failures: item.failures,
                extended_ms: item.extended_ms,
                returns: item.returns.try_into().ok()?,
                is_superseded: item.is_superseded,
                sequence: item.sequence,
                weight: item.weight,
                is_deleted: item.is_deleted,
            };
            Some((item.slot, pending))
        }))
    }
}
