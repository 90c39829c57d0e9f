//! Writing a cut. Rows go out in the order of their keys.

use std::io;

use prost::Message;

use super::Store;
use super::cut::{Changed, Changes, Cut};
use crate::api::internal::object_row::Value;
use crate::api::internal::*;
use crate::storage::blocks::Blocks;
use crate::storage::log::Position;
use crate::storage::{RowBatch, RowKey};
use crate::structures::stream::StreamChanges;

impl Store {
    /// Makes the cut the newest checkpoint, and then gives back the space that only older ones need.
    pub fn save(&mut self, cut: Cut) -> io::Result<()> {
        let (Position { index, term }, blocks) = (cut.position, &mut self.blocks);
        let summary = CheckpointRow { index, term, time_ms: cut.time_ms, roster: Some(cut.roster) };
        self.rows.write(|batch| {
            for (id, object) in cut.objects {
                match object {
                    Some(object) => save_object(batch, blocks, id, object)?,
                    None => batch.delete_tree(RowKey::Object(id))?,
                }
            }
            for (block, row) in blocks.finish(cut.graves)? {
                batch.set(RowKey::Block(block), row.map(|row| row.encode_to_vec()))?;
            }
            for sequence in cut.requests.forgotten {
                batch.set(RowKey::Request(sequence), None)?;
            }
            for (sequence, row) in cut.requests.added {
                batch.put(RowKey::Request(sequence), row.encode_to_vec())?;
            }
            batch.put(RowKey::Checkpoint, summary.encode_to_vec())
        })?;
        self.summary = summary.into();
        self.sweep()?;
        self.rows.compact()
    }
}

fn save_object(
    batch: &mut RowBatch,
    blocks: &mut Blocks,
    object: u64,
    changed: Changed,
) -> io::Result<()> {
    let value = match &changed.changes {
        Changes::Bitmap { len, .. } => Value::Bitmap(*len),
        Changes::Sketch(sketch) => Value::Sketch(sketch.as_bytes().into()),
        Changes::Geo(_) => Value::Geo(GeoHeader {}),
        Changes::Stream(stream) => Value::Stream(StreamHeader::of(stream)),
    };
    let row =
        ObjectRow { key: changed.key.into(), deadline_ms: changed.deadline_ms, value: Some(value) };
    batch.put(RowKey::Object(object), row.encode_to_vec())?;

    let part = |number: u64| RowKey::Part { object, number };
    match changed.changes {
        Changes::Bitmap { pages, .. } => pages.into_iter().try_for_each(|(index, page)| {
            batch.set(part(index.into()), page.map(|it| it.encode()))
        }),
        Changes::Sketch(_) => Ok(()),
        Changes::Geo(set) => {
            save_chunks(batch, set.chunks, |it| part(it.into()), MembersRow::of)?;
            set.fences.into_iter().try_for_each(|(number, it)| {
                batch.set(RowKey::Fence { object, number }, it.map(Vec::from))
            })
        }
        Changes::Stream(stream) => save_stream(batch, blocks, object, *stream),
    }
}

fn save_stream(
    batch: &mut RowBatch,
    blocks: &mut Blocks,
    object: u64,
    stream: StreamChanges,
) -> io::Result<()> {
    for (number, segment) in stream.segments {
        let row = match segment {
            Some((summary, block)) => Some(SegmentRow::of(&summary, blocks.save(&block)?)),
            None => None,
        };
        batch.set(RowKey::Part { object, number }, row.map(|row| row.encode_to_vec()))?;
    }
    for (group, changes) in stream.groups {
        let key = RowKey::Group { object, group };
        let Some(changes) = changes else {
            batch.delete_tree(key)?;
            continue;
        };
        batch.put(key, GroupRow::of(&changes).encode_to_vec())?;
        let consumers = |chunk| RowKey::Consumers { object, group, chunk };
        save_chunks(batch, changes.consumers, consumers, ConsumersRow::of)?;
        let pending = |chunk| RowKey::Pending { object, group, chunk };
        save_chunks(batch, changes.pending, pending, PendingRow::of)?;
    }
    save_chunks(
        batch,
        stream.receipts,
        |chunk| RowKey::Receipts { object, chunk },
        ReceiptsRow::of,
    )?;
    stream.delayed.into_iter().try_for_each(|(number, entry)| {
        let row = entry.map(|(due_ms, payload)| DelayedRow { due_ms, payload: payload.into() });
        batch.set(RowKey::Delayed { object, number }, row.map(|row| row.encode_to_vec()))
    })
}

fn save_chunks<C, R: Message>(
    batch: &mut RowBatch,
    chunks: Vec<(u32, Option<C>)>,
    key: impl Fn(u32) -> RowKey,
    row: impl Fn(&C) -> R,
) -> io::Result<()> {
    chunks.into_iter().try_for_each(|(number, chunk)| {
        batch.set(key(number), chunk.map(|chunk| row(&chunk).encode_to_vec()))
    })
}
