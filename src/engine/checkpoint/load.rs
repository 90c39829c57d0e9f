//! Reading the newest checkpoint into an empty engine.

use std::io;
use std::sync::atomic::Ordering;

use prost::Message;

use super::load_stream::StreamBuilder;
use crate::api::Fence;
use crate::engine::Engine;
use crate::engine::shard::Object;
use crate::engine::value::Value;
use crate::format::*;
use crate::storage::{BlocksByNumber, CheckpointFiles, RowKey, Table};
use crate::structures::bitmap::{Bitmap, Page};
use crate::structures::geo::{Fences, GeoSet, Member, Timetable};
use crate::structures::hyperloglog::Sketch;
use crate::structures::slab::{CHUNK_SLOTS, Slab};

impl Engine {
    /// The engine must be empty.
    pub fn load(&self, files: &mut dyn CheckpointFiles) -> io::Result<()> {
        let blocks = files.load_blocks()?;
        self.load_objects(files, &blocks)?;
        for row in files.scan(Table::Requests) {
            let (key, bytes) = row?;
            match (key, RequestRow::decode(&*bytes)) {
                (RowKey::Request(number), Ok(row))
                    if self.requests.lock().restore(number, &row) => {}
                _ => return Err(files.unsound(key)),
            }
        }
        let summary = files.summary();
        self.time_ms.store(summary.time_ms, Ordering::SeqCst);
        self.version.store(summary.version().number(), Ordering::Relaxed);
        self.outage_ms.store(summary.outage_ms, Ordering::Relaxed);
        Ok(())
    }

    fn load_objects(&self, files: &dyn CheckpointFiles, blocks: &BlocksByNumber) -> io::Result<()> {
        let mut rows = files.scan(Table::Objects).peekable();
        while let Some((key, bytes)) = rows.next().transpose()? {
            let unsound = || files.unsound(key);
            let RowKey::Object(id) = key else { return Err(unsound()) };
            let row = ObjectRow::decode(&*bytes).map_err(|_| unsound())?;
            let mut builder = row.value.and_then(Builder::new).ok_or_else(unsound)?;
            while let Some(Ok((key, bytes))) =
                rows.next_if(|next| matches!(next, Ok((key, _)) if key.owner() == Some(id)))
            {
                builder.add(key, &bytes, blocks).ok_or_else(|| files.unsound(key))?;
            }
            let object = Object::new(id, builder.finish().ok_or_else(unsound)?);
            self.restore(&row.key, row.deadline_ms, object);
        }
        Ok(())
    }

    fn restore(&self, key: &str, deadline_ms: Option<u64>, object: Box<Object>) {
        self.next_object.store(object.id() + 1, Ordering::Relaxed);
        self.has_fences.fetch_or(object.value.fence_streams().next().is_some(), Ordering::Relaxed);
        let mut shard = self.shards[self.shard_of(key)].write();
        let bytes = shard.restore(key, deadline_ms, object);
        self.data_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        self.next_deadline_ms.fetch_min(shard.next_due_ms().unwrap_or(u64::MAX), Ordering::Relaxed);
    }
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
                let number: u32 = number.try_into().ok()?;
                let row = MembersRow::decode(bytes).ok()?;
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
