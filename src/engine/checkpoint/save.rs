//! Writing a cut. Rows go out in the order of their keys.

use std::io;

use itertools::Itertools;
use prost::Message;

use super::cut::Cut;
use crate::engine::changes::{Changed, Changes};
use crate::format::object_row::Value;
use crate::format::*;
use crate::storage::{CheckpointWriter, RowKey};
use crate::structures::stream::StreamChanges;

impl Cut {
    /// Each piece is let go once it is written, so that writes need not copy it.
    pub fn write_to(&mut self, writer: &mut dyn CheckpointWriter) -> io::Result<()> {
        let changed = std::mem::take(&mut self.changed).into_iter().map(|(id, it)| (id, Some(it)));
        let removed = self.removed.drain(..).map(|id| (id, None));
        for (id, object) in changed.merge_by(removed, |a, b| a.0 < b.0) {
            match object {
                Some(object) => save_object(writer, id, object)?,
                None => writer.delete_tree(RowKey::Object(id))?,
            }
        }
        writer.finish_blocks()?;
        for sequence in self.requests.forgotten.clone() {
            writer.set(RowKey::Request(sequence), None)?;
        }
        for (sequence, row) in self.requests.added.drain(..) {
            writer.set(RowKey::Request(sequence), Some(row.encode_to_vec()))?;
        }
        Ok(())
    }
}

fn save_object(writer: &mut dyn CheckpointWriter, object: u64, changed: Changed) -> io::Result<()> {
    let value = match &changed.changes {
        Changes::Bitmap { len, .. } => Value::Bitmap(*len),
        Changes::Sketch(sketch) => Value::Sketch(sketch.as_bytes().into()),
        Changes::Geo(_) => Value::Geo(GeoHeader {}),
        Changes::Stream(stream) => Value::Stream(StreamHeader::of(&stream.header)),
    };
    let row =
        ObjectRow { key: changed.key.into(), deadline_ms: changed.deadline_ms, value: Some(value) };
    writer.set(RowKey::Object(object), Some(row.encode_to_vec()))?;

    let part = |number: u64| RowKey::Part { object, number };
    match changed.changes {
        Changes::Bitmap { pages, .. } => pages.into_iter().try_for_each(|(index, page)| {
            writer.set(part(index.into()), page.map(|it| it.encode()))
        }),
        Changes::Sketch(_) => Ok(()),
        Changes::Geo(set) => {
            save_chunks(writer, set.chunks, |it| part(it.into()), MembersRow::of)?;
            set.fences.into_iter().try_for_each(|(number, it)| {
                writer.set(RowKey::Fence { object, number }, it.map(Vec::from))
            })
        }
        Changes::Stream(stream) => save_stream(writer, object, *stream),
    }
}

fn save_stream(
    writer: &mut dyn CheckpointWriter,
    object: u64,
    stream: StreamChanges,
) -> io::Result<()> {
    for (number, segment) in stream.segments {
        let row = match segment {
            Some((summary, block)) => Some(SegmentRow::of(&summary, writer.save_block(&block)?)),
            None => None,
        };
        writer.set(RowKey::Part { object, number }, row.map(|row| row.encode_to_vec()))?;
    }
    for (group, changes) in stream.groups {
        let key = RowKey::Group { object, group };
        let Some(changes) = changes else {
            writer.delete_tree(key)?;
            continue;
        };
        writer.set(
            key,
            Some(
                GroupRow::of(&changes.name, changes.progress, &changes.policy_state)
                    .encode_to_vec(),
            ),
        )?;
        let consumers = |chunk| RowKey::Consumers { object, group, chunk };
        save_chunks(writer, changes.consumers, consumers, ConsumersRow::of)?;
        let pending = |chunk| RowKey::Pending { object, group, chunk };
        save_chunks(writer, changes.pending, pending, PendingRow::of)?;
    }
    save_chunks(
        writer,
        stream.receipts,
        |chunk| RowKey::Receipts { object, chunk },
        ReceiptsRow::of,
    )?;
    stream.delayed.into_iter().try_for_each(|(number, entry)| {
        let row = entry.map(|(handle, payload)| DelayedRow {
            due_ms: handle.due_ms,
            sequence: Some(handle.sequence),
            payload: payload.into(),
        });
        writer.set(RowKey::Delayed { object, number }, row.map(|row| row.encode_to_vec()))
    })
}

fn save_chunks<C, R: Message>(
    writer: &mut dyn CheckpointWriter,
    chunks: Vec<(u32, Option<C>)>,
    key: impl Fn(u32) -> RowKey,
    row: impl Fn(&C) -> R,
) -> io::Result<()> {
    chunks.into_iter().try_for_each(|(number, chunk)| {
        writer.set(key(number), chunk.map(|chunk| row(&chunk).encode_to_vec()))
    })
}
