//! Reading the newest checkpoint into an empty engine.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use itertools::Itertools;
use prost::Message;

use super::geo_rows;
use super::load_stream::StreamBuilder;
use crate::engine::engine::Engine;
use crate::engine::keyspace::{Handover, Keyspace, ShardSet};
use crate::engine::object::Object;
use crate::engine::value::Value;
use crate::format::*;
use crate::storage::{BlocksByNumber, CheckpointFiles, RowKey, Table};
use crate::structures::bitmap::{Bitmap, Page};
use crate::structures::geo::GeoParts;
use crate::structures::hyperloglog::Sketch;
use crate::structures::id_map::IdMap;

impl Engine {
    /// Drops the whole state for that of `files`. There must be no job. With a handover, the objects are
    /// not read.
    pub fn load(
        &self,
        files: &mut dyn CheckpointFiles,
        handover: Option<Handover>,
    ) -> io::Result<()> {
        self.keyspace.replace(|shards| Keyspace::load(shards, files, handover))?;
        self.ended_steps.store(self.steps(), Ordering::SeqCst);
        self.requests.load(files)?;
        self.load_rounds(files)?;
        let summary = files.summary();
        self.grants.restore(summary.granted_bytes);
        self.damage.restore(&summary.diverged_keys);
        self.keyspace.common.inboxes.restore(&summary.inboxes);
        Ok(())
    }

    fn load_rounds(&self, files: &dyn CheckpointFiles) -> io::Result<()> {
        let summary = files.summary();
        let decode = |row: io::Result<(RowKey, _)>| {
            let (key, bytes): (_, lsm_tree::Slice) = row?;
            match (key, RoundRow::decode(&*bytes)) {
                (RowKey::Round(step), Ok(row)) => Ok((step, row)),
                _ => Err(files.unsound(key)),
            }
        };
        let rows: Vec<_> = files.scan(Table::Rounds).map(decode).collect::<io::Result<_>>()?;
        self.rounds.reset(summary.settled_rounds.clone(), rows.iter().map(|it| it.0).collect());
        // A parent's one round is the split's own.
        for (step, row) in rows.into_iter().filter(|_| !summary.has_parents_rows) {
            self.rounds.add(step, row.into()).ok_or_else(|| files.unsound(RowKey::Round(step)))?;
        }
        self.keyspace.held.clear();
        for round in self.rounds.all().iter().sorted_by_key(|it| it.token()) {
            round.hold().inspect(|hold| self.keyspace.held.insert(hold, round.token()));
        }
        Ok(())
    }
}

impl Keyspace {
    fn load(
        shards: NonZeroUsize,
        files: &mut dyn CheckpointFiles,
        handover: Option<Handover>,
    ) -> io::Result<Self> {
        let summary = files.summary();
        let keyspace = Self {
            time_ms: summary.time_ms.into(),
            version: summary.version().number().into(),
            step: summary.steps.into(),
            outage_ms: summary.outage_ms.into(),
            ..Self::new(shards)
        };
        let blocks = files.load_blocks()?;
        keyspace.common.slots.set(summary.slots().unwrap_or(Slots::ALL));
        match handover {
            Some(handover) => keyspace.take_over(handover, &blocks)?,
            None => keyspace.load_objects(files, &blocks)?,
        }
        Ok(keyspace)
    }

    fn take_over(&self, handover: Handover, blocks: &BlocksByNumber) -> io::Result<()> {
        self.common.last_object.store(handover.last_object, Ordering::Relaxed);
        self.common.has_fences.store(handover.has_fences, Ordering::Relaxed);
        let lacks_block =
            || io::Error::other("a split has left a stream without one of its blocks");
        for (number, mut shard) in handover.shards.into_iter().enumerate() {
            shard.rebind_blocks(blocks).ok_or_else(lacks_block)?;
            self.with_locked(ShardSet::from_slice(&[number]), &mut Vec::new(), |mut shards| {
                *shards[0].1 = shard;
            });
        }
        Ok(())
    }

    fn load_objects(&self, files: &dyn CheckpointFiles, blocks: &BlocksByNumber) -> io::Result<()> {
        let has_parents_rows = files.summary().has_parents_rows;
        let mut rows = files.scan(Table::Objects).peekable();
        while let Some((key, bytes)) = rows.next().transpose()? {
            let unsound = || files.unsound(key);
            let RowKey::Object(id) = key else { return Err(unsound()) };
            let mut row = ObjectRow::decode(&*bytes).map_err(|_| unsound())?;
            let mut builder = row.value.take().and_then(Builder::new).ok_or_else(unsound)?;
            while let Some(Ok((key, bytes))) =
                rows.next_if(|next| matches!(next, Ok((key, _)) if key.owner() == Some(id)))
            {
                builder.add(key, &bytes, blocks).ok_or_else(|| files.unsound(key))?;
            }
            self.restore(builder.finish_object(id, &row).ok_or_else(unsound)?, has_parents_rows);
        }
        Ok(())
    }

    fn restore(&self, mut object: Box<Object>, has_parents_rows: bool) {
        self.common.last_object.store(object.id, Ordering::Relaxed);
        if !self.common.slots.get().owns(&object.key) {
            if has_parents_rows {
                object.is_saved = true;
                return self.shards[0].write().discard(object);
            }
            self.note_outbox(&object.key, Some(&object.value));
        }
        let has_fences = object.value.fence_streams().next().is_some();
        self.common.has_fences.fetch_or(has_fences, Ordering::Relaxed);
        let numbers = ShardSet::from_slice(&[self.shard_of(&object.key)]);
        self.with_locked(numbers, &mut Vec::new(), |mut shards| shards[0].1.restore(object));
    }
}

/// A value whose rows are still coming. A `None` is a row that cannot be right.
pub(super) enum Builder {
    Bitmap(Bitmap),
    Sketch(Sketch),
    /// With the number of IDs that its header gives.
    IdMap(IdMap, u64),
    Geo(Box<GeoParts>),
    Stream(Box<StreamBuilder>),
}

impl Builder {
    pub fn new(header: object_row::Value) -> Option<Self> {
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

    pub fn add(&mut self, key: RowKey, bytes: &[u8], blocks: &BlocksByNumber) -> Option<()> {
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

    pub fn finish_object(self, id: u64, row: &ObjectRow) -> Option<Box<Object>> {
        let mut object = Object::new(id, &row.key, self.finish()?);
        object.revision.number = row.revision;
        object.deadline_ms = row.deadline_ms;
        Some(object)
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
