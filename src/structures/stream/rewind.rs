//! Bringing a stream's times back with the log's. IDs stay as they are, so new ones go on from the last.

use super::consumer::Settlement;
use super::{EntryId, Group, Pending, Stream};
use crate::structures::rewind::Rewind;

impl Stream {
    pub fn rewind(&mut self, rewind: Rewind) {
        self.timeline.rewind(self.marks.last_id, rewind.to_ms);
        self.receipts.iter_mut().for_each(|receipts| receipts.rewind(rewind.to_ms));
        self.groups.change_where(|_| true, |group| group.rewind(rewind));
    }
}

impl Group {
    fn rewind(&mut self, rewind: Rewind) {
        let is_ahead =
            |item: &&Pending| item.due_ms.max(Some(item.delivered_ms)) > Some(rewind.to_ms);
        let mut items = Vec::from_iter(
            self.pending.range(EntryId::MIN..=EntryId::MAX).filter(is_ahead).cloned(),
        );
        // Those that end up with one time keep their order of idleness.
        items.sort_unstable_by_key(|item| (item.delivered_ms, item.sequence));
        for item in items {
            let delivered_ms = rewind.past(item.delivered_ms);
            let extended_ms = delivered_ms - rewind.past(item.assigned_ms());
            let due_ms = item.due_ms.map(|ms| rewind.due(ms));
            self.pending.put(Pending { delivered_ms, extended_ms, due_ms, ..item });
        }

        for slot in Vec::from_iter(self.consumers_from("").map(|(slot, _)| slot)) {
            let consumer = self.consumer_mut(slot);
            consumer.seen_ms = rewind.past(consumer.seen_ms);
            consumer.active_ms = consumer.active_ms.map(|ms| rewind.past(ms));
            consumer.last_settled = consumer.last_settled.map(|it| Settlement {
                id: it.id,
                delivered_ms: rewind.past(it.delivered_ms),
                time_ms: rewind.past(it.time_ms),
            });
        }
        let review_ms = &mut self.policy_state.consumer_review_ms;
        *review_ms = review_ms.map(|ms| rewind.past(ms));
    }
}
