//! Reading the newest checkpoint into an empty engine.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use prost::Message;

use super::Store;
use super::load_stream::StreamBuilder;
use crate::api::Fence;
use crate::api::internal::*;
use crate::engine::Engine;
use crate::engine::shard::Object;
use crate::engine::value::Value;
use crate::storage::log::Position;
use crate::storage::{RowKey, Rows, Table};
use crate::structures::bitmap::{Bitmap, Page};
use crate::structures::geo::{Fences, GeoSet, Member, Timetable};
use crate::structures::hyperloglog::Sketch;
use crate::structures::slab::{CHUNK_SLOTS, Slab};
use crate::structures::stream::Block;

pub(super) type BlocksByNumber = HashMap<u64, Arc<Block>>;

impl Store {
    /// Returns the last record that the checkpoint holds.
    pub fn load(&mut self, engine: &Engine) -> io::Result<Position> {
        let (rows, mut blocks) = (&self.rows, BlocksByNumber::new());
        for row in rows.scan(Table::Blocks) {
            let (key, bytes) = row?;
            let (RowKey::Block(number), Ok(row)) = (key, BlockRow::decode(&*bytes)) else {
                return Err(unsound(rows, key));
            };
            blocks.insert(number, self.blocks.restore(number, row)?);
        }
        load_objects(rows, &blocks, engine)?;
        for row in rows.scan(Table::Requests) {
            match row.map(|(key, bytes)| (key, RequestRow::decode(&*bytes)))? {
                (RowKey::Request(number), Ok(row))
                    if engine.requests.lock().restore(number, &row) => {}
                (key, _) => return Err(unsound(rows, key)),
            }
        }

        engine.time_ms.store(self.summary.time_ms, Ordering::SeqCst);
        *engine.roster.lock() = self.summary.roster.clone().unwrap_or_default();
        Ok(self.position())
    }

    /// Deletes the files that the checkpoint does not need. Call it once the log has
    /// agreed with the checkpoint, so that a damaged directory stays as it was found.
    pub fn sweep(&mut self) -> io::Result<()> {
        self.blocks.delete_empty_files();
        self.replaced.retain(|it| it.strong_count() > 0);
        if self.replaced.is_empty() { self.data_dir.remove_old_checkpoints() } else { Ok(()) }
    }
}

fn unsound(rows: &Rows, key: RowKey) -> io::Error {
    rows.damaged(format!("the row of {key:?} cannot be right"))
}

fn load_objects(rows: &Rows, blocks: &BlocksByNumber, engine: &Engine) -> io::Result<()> {
    let mut scan = rows.scan(Table::Objects).peekable();
    while let Some((key, bytes)) = scan.next().transpose()? {
        let (RowKey::Object(id), Ok(row)) = (key, ObjectRow::decode(&*bytes)) else {
            return Err(unsound(rows, key));
        };
        let mut builder = row.value.and_then(Builder::new).ok_or_else(|| unsound(rows, key))?;
        while let Some(Ok((key, bytes))) =
            scan.next_if(|next| matches!(next, Ok((key, _)) if key.owner() == Some(id)))
        {
            builder.add(key, &bytes, blocks).ok_or_else(|| unsound(rows, key))?;
        }
        let object = Object::new(id, builder.finish().ok_or_else(|| unsound(rows, key))?);
        engine.has_links.fetch_or(object.value.links().next().is_some(), Ordering::Relaxed);
        let shard = &engine.shards[engine.shard_of(&row.key)];
        let bytes = shard.write().restore(&row.key, row.deadline_ms, object);
        engine.data_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        engine
            .next_deadline_ms
            .fetch_min(shard.read().next_due_ms().unwrap_or(u64::MAX), Ordering::Relaxed);
        engine.next_object.store(id + 1, Ordering::Relaxed);
    }
    Ok(())
}

/// A value whose rows are still coming. A `None` is a row that cannot be right.
enum Builder {
    Bitmap(Bitmap),
    Sketch(Sketch),
    Geo(Slab<Member>, Option<Box<Timetable>>, Option<Box<Fences>>),
    Stream(Box<StreamBuilder>),
}

impl Builder {
    fn new(header: object_row::Value) -> Option<Self> {
        Some(match header {
            object_row::Value::Bitmap(len) => {
                let mut bitmap = Bitmap::default();
                bitmap.grow(len);
                Self::Bitmap(bitmap)
            }
            object_row::Value::Sketch(bytes) => Self::Sketch(Sketch::from_bytes(&bytes).ok()?),
            object_row::Value::Geo(GeoHeader {}) => Self::Geo(Slab::default(), None, None),
            object_row::Value::Stream(header) => Self::Stream(StreamBuilder::new(header)?),
        })
    }

    fn add(&mut self, key: RowKey, bytes: &[u8], blocks: &BlocksByNumber) -> Option<()> {
        match (self, key) {
            (Self::Bitmap(bitmap), RowKey::Part { number, .. }) => {
                bitmap.restore_page(number.try_into().ok()?, Page::decode(bytes)?);
            }
            (Self::Geo(members, times, _), RowKey::Part { number, .. }) => {
                let (number, row): (u32, _) =
                    (number.try_into().ok()?, MembersRow::decode(bytes).ok()?);
                for (offset, own) in row.times() {
                    times
                        .get_or_insert_default()
                        .set(number.checked_mul(CHUNK_SLOTS as u32)? | offset, own);
                }
                members.restore_chunk(number, row.into_slots()?);
            }
            (Self::Geo(_, _, fences), RowKey::Fence { number, .. }) => {
                fences
                    .get_or_insert_default()
                    .restore(number, Fence::decode(bytes).ok()?.built().ok()?);
            }
            (Self::Stream(stream), _) => stream.add(key, bytes, blocks)?,
            _ => return None,
        }
        Some(())
    }

    fn finish(self) -> Option<Value> {
        Some(match self {
            Self::Bitmap(bitmap) => Value::Bitmap(bitmap),
            Self::Sketch(sketch) => Value::Sketch(sketch),
            Self::Geo(members, times, fences) => {
                Value::Geo(Box::new(GeoSet::from_slab(members).with(times, fences)))
            }
            Self::Stream(stream) => Value::Stream(stream.finish()?),
        })
    }
}
