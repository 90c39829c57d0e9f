//! Putting a stream together from its rows. A `None` is a row that cannot be right.

use prost::Message;

use crate::api::Retention;
use crate::format::*;
use crate::storage::{BlocksByNumber, RowKey};
use crate::structures::slab::Slab;
use crate::structures::stream::{Consumer, Group, Pending, Receipt, Receipts, Stream};

pub struct StreamBuilder {
    header: StreamHeader,
    stream: Box<Stream>,
    groups: Vec<GroupBuilder>,
    receipts: Slab<Receipt>,
}

#[derive(Default)]
struct GroupBuilder {
    number: u32,
    row: GroupRow,
    consumers: Slab<Consumer>,
    pending: Slab<Pending>,
}

impl StreamBuilder {
    pub fn new(header: StreamHeader) -> Option<Box<Self>> {
        let mut stream = Box::<Stream>::default();
        stream.set_marks(header.marks()?);
        stream.restore_timeline(header.timeline()?);
        stream.set_retention(header.retention.and_then(Retention::built));
        Some(Box::new(Self { header, stream, groups: Vec::new(), receipts: Slab::default() }))
    }

    pub fn add(&mut self, key: RowKey, bytes: &[u8], blocks: &BlocksByNumber) -> Option<()> {
        match key {
            RowKey::Part { number, .. } => {
                let row = SegmentRow::decode(bytes).ok()?;
                let block = blocks.get(&row.block)?.clone();
                self.stream.restore_segment(row.into_summary(number)?, block);
            }
            RowKey::Group { group: number, .. } => {
                let row = GroupRow::decode(bytes).ok()?;
                self.groups.push(GroupBuilder { number, row, ..GroupBuilder::default() });
            }
            RowKey::Consumers { group, chunk, .. } => {
                let slots = ConsumersRow::decode(bytes).ok()?.into_slots()?;
                self.group(group)?.consumers.restore_chunk(chunk, slots);
            }
            RowKey::Pending { group, chunk, .. } => {
                let slots = PendingRow::decode(bytes).ok()?.into_slots()?;
                self.group(group)?.pending.restore_chunk(chunk, slots);
            }
            RowKey::Receipts { chunk, .. } => {
                self.receipts.restore_chunk(chunk, ReceiptsRow::decode(bytes).ok()?.into_slots()?);
            }
            RowKey::Delayed { number, .. } => {
                let DelayedRow { due_ms, payload, sequence } = DelayedRow::decode(bytes).ok()?;
                self.stream.delayed_mut().restore(number, due_ms, sequence, payload.into());
            }
            _ => return None,
        }
        Some(())
    }

    pub fn finish(self) -> Option<Box<Stream>> {
        let Self { header, mut stream, groups, receipts } = self;
        for GroupBuilder { number, row, consumers, pending } in groups {
            stream.restore_group(
                number,
                &row.name,
                Group::restored(row.progress()?, row.policy_state(), consumers, pending),
            );
        }
        if header.next_delayed > 0 {
            stream.delayed_mut().next_sequence = header.next_delayed;
        }
        if let Some(terms) = header.receipt_terms {
            *stream.receipts_mut() = Receipts::restored(terms.into(), receipts);
        }
        Some(stream)
    }

    fn group(&mut self, number: u32) -> Option<&mut GroupBuilder> {
        self.groups.last_mut().filter(|group| group.number == number)
    }
}
