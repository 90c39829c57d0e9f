//! Reading the newest checkpoint into an empty engine.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use prost::Message;

use super::geo_rows;
use super::load_stream::StreamBuilder;
use crate::engine::engine::Engine;
use crate::engine::keyspace::{Keyspace, ShardSet};
use crate::engine::object::Object;
use crate::engine::value::Value;
use crate::format::*;
use crate::storage::{BlocksByNumber, CheckpointFiles, RowKey, Table};
use crate::structures::bitmap::{Bitmap, Page};
use crate::structures::geo::GeoParts;
use crate::structures::hyperloglog::Sketch;
use crate::structures::id_map::IdMap;

impl Engine {
    /// Drops the whole state for that of `files`. There must be no job.
    pub fn load(&self, files: &mut dyn CheckpointFiles) -> io::Result<()> {
        self.keyspace.replace(|shards| Keyspace::load(shards, files))?;
        self.requests.load(files)?;
        let summary = files.summary();
        self.grants.restore(summary.granted_bytes);
        self.damage.restore(&summary.diverged_keys);
        Ok(())
    }
}

impl Keyspace {
    fn load(shards: NonZeroUsize, files: &mut dyn CheckpointFiles) -> io::Result<Self> {
        let summary = files.summary();
        let keyspace = Self {
            time_ms: summary.time_ms.into(),
            version: summary.version().number().into(),
            step: summary.steps.into(),
            outage_ms: summary.outage_ms.into(),
            ..Self::new(shards)
        };
        let blocks = files.load_blocks()?;
        keyspace.load_objects(files, &blocks).map(|()| keyspace)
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
            let mut object = Object::new(id, &row.key, builder.finish().ok_or_else(unsound)?);
            object.revision.number = row.revision;
            object.deadline_ms = row.deadline_ms;
            self.restore(object);
        }
        Ok(())
    }

    fn restore(&self, object: Box<Object>) {
        self.common.last_object.store(object.id, Ordering::Relaxed);
        let has_fences = object.value.fence_streams().next().is_some();
        self.common.has_fences.fetch_or(has_fences, Ordering::Relaxed);
        let numbers = ShardSet::from_slice(&[self.shard_of(&object.key)]);
        self.with_locked(numbers, &mut Vec::new(), |mut shards| shards[0].1.restore(object));
    }
}

/// A value whose rows are still coming. A `None` is a row that cannot be right.
enum Builder {
    Bitmap(Bitmap),
    Sketch(Sketch),
    /// With the number of IDs that its header gives.
    IdMap(IdMap, u64),
    Geo(Box<GeoParts>),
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
            object_row::Value::IdMap(len) => Self::IdMap(IdMap::default(), len),
            object_row::Value::Geo(GeoHeader {}) => Self::Geo(Box::default()),
            object_row::Value::Stream(header) => Self::Stream(StreamBuilder::new(header)?),
        })
    }

    fn add(&mut self, key: RowKey, bytes: &[u8], blocks: &BlocksByNumber) -> Option<()> {
        match (self, key) {
            (Self::Bitmap(bitmap), RowKey::Part { number, .. }) => {
                bitmap.restore_page(number.try_into().ok()?, Page::decode(bytes)?);
            }
            (Self::IdMap(map, _), RowKey::Part { number, .. }) => {
                map.restore_chunk(number.try_into().ok()?, &IdsRow::decode(bytes).ok()?.ids()?)?;
            }
            (Self::Geo(parts), _) => geo_rows::restore(parts, key, bytes)?,
            (Self::Stream(stream), _) => stream.add(key, bytes, blocks)?,
            _ => return None,
        }
        Some(())
    }

    fn finish(self) -> Option<Value> {
        Some(match self {
            Self::Bitmap(bitmap) => Value::Bitmap(bitmap),
            Self::Sketch(sketch) => Value::Sketch(sketch),
            Self::IdMap(map, len) => (map.len() == len).then_some(Value::IdMap(map))?,
            Self::Geo(parts) => Value::Geo(Arc::new(parts.finish()?)),
            Self::Stream(stream) => Value::Stream(stream.finish()?.into()),
        })
    }
}
