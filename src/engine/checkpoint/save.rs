//! Writing a cut. Rows go out in the order of their keys.

use std::io;

use itertools::Itertools;
use prost::Message;

use super::cut::Cut;
use crate::engine::changes::{Changed, Changes};
use crate::format::object_row::Value;
use crate::format::*;
use crate::storage::{CheckpointWriter, RowKey};
use crate::structures::bitmap::Page;
use crate::structures::stream::StreamChanges;

impl Cut {
    /// The cut stays whole, since a save that finds the disk full is made again.
    pub fn write_to(&self, writer: &mut dyn CheckpointWriter) -> io::Result<()> {
        self.rounds.write_to(writer)?;
        let mut removed = &self.removed[..];
        if self.is_flushed {
            // IDs rise, so every object from before the flush is below those that are left.
            let last = self.changed.keys().next().map_or(u64::MAX, |first| first - 1);
            writer.delete_trees(RowKey::Object(0), RowKey::Object(last))?;
            removed = &removed[removed.partition_point(|&id| id <= last)..];
        }
        let changed = self.changed.iter().map(|(&id, object)| (id, Some(object)));
        let removed = removed.iter().map(|&id| (id, None));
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
        for (sequence, row) in &self.requests.added {
            writer.set(RowKey::Request(*sequence), Some(row.encode_to_vec()))?;
        }
        Ok(())
    }
}

pub(super) fn save_object(
    writer: &mut dyn CheckpointWriter,
    object: u64,
    changed: &Changed,
) -> io::Result<()> {
    let value = match &changed.changes {
        Changes::Bitmap { len, .. } => Value::Bitmap(*len),
        Changes::Sketch(sketch) => Value::Sketch(sketch.as_bytes().into()),
        Changes::IdMap { len, .. } => Value::IdMap(*len),
        Changes::Geo(_) => Value::Geo(GeoHeader {}),
        Changes::Stream(stream) => Value::Stream(StreamHeader::of(&stream.header)),
    };
    let row = ObjectRow {
        key: changed.key.as_str().into(),
        deadline_ms: changed.deadline_ms,
        revision: changed.revision,
        value: Some(value),
    };
    writer.set(RowKey::Object(object), Some(row.encode_to_vec()))?;

    let part = |number: u64| RowKey::Part { object, number };
    match &changed.changes {
        Changes::Bitmap { pages, .. } => {
            save_each(writer, pages, |it| part(it.into()), Page::encode)
        }
        Changes::Sketch(_) => Ok(()),
        Changes::IdMap { chunks, .. } => chunks.iter().try_for_each(|(number, chunk)| {
            writer.set(part((*number).into()), Some(IdsRow::of(chunk).encode_to_vec()))
        }),
        Changes::Geo(set) => {
            save_chunks(writer, &set.chunks, |it| part(it.into()), MembersRow::of)?;
            set.fences.iter().try_for_each(|(&number, it)| {
                writer.set(RowKey::Fence { object, number }, it.as_deref().map(Vec::from))
            })?;
            save_chunks(writer, &set.stays, |chunk| RowKey::Stays { object, chunk }, StaysRow::of)?;
            let tombstones = |chunk| RowKey::Tombstones { object, chunk };
            save_chunks(writer, &set.tombstones, tombstones, TombstonesRow::of)
        }
        Changes::Stream(stream) => save_stream(writer, object, stream),
    }
}

fn save_stream(
    writer: &mut dyn CheckpointWriter,
    object: u64,
    stream: &StreamChanges,
) -> io::Result<()> {
    for &(number, ref segment) in &stream.segments {
        let row = match segment {
            Some((summary, block)) => Some(SegmentRow::of(summary, writer.save_block(block)?)),
            None => None,
        };
        writer.set(RowKey::Part { object, number }, row.map(|row| row.encode_to_vec()))?;
    }
    for &(group, ref changes) in &stream.groups {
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
        save_chunks(writer, &changes.consumers, consumers, ConsumersRow::of)?;
        let pending = |chunk| RowKey::Pending { object, group, chunk };
        save_chunks(writer, &changes.pending, pending, PendingRow::of)?;
    }
    save_chunks(
        writer,
        &stream.receipts,
        |chunk| RowKey::Receipts { object, chunk },
        ReceiptsRow::of,
    )?;
    let delayed = |number| RowKey::Delayed { object, number };
    save_chunks(writer, &stream.delayed, delayed, |(handle, payload)| DelayedRow {
        due_ms: handle.due_ms,
        sequence: Some(handle.sequence),
        payload: payload.to_vec(),
    })
}

fn save_chunks<N: Copy, C, R: Message>(
    writer: &mut dyn CheckpointWriter,
    chunks: &[(N, Option<C>)],
    key: impl Fn(N) -> RowKey,
    row: impl Fn(&C) -> R,
) -> io::Result<()> {
    save_each(writer, chunks, key, |chunk| row(chunk).encode_to_vec())
}

fn save_each<N: Copy, P>(
    writer: &mut dyn CheckpointWriter,
    pieces: &[(N, Option<P>)],
    key: impl Fn(N) -> RowKey,
    encode: impl Fn(&P) -> Vec<u8>,
) -> io::Result<()> {
    pieces
        .iter()
        .try_for_each(|(number, piece)| writer.set(key(*number), piece.as_ref().map(&encode)))
}
