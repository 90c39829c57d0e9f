//! What a checkpoint has yet to save.
//!
//! A cut only starts a new epoch, so it takes no time. The changes of the epoch that it ended are
//! then taken from each object by whoever comes to it first: the checkpoint, or a later write.

use std::sync::Arc;

use compact_str::CompactString;

use super::value::Value;
use crate::structures::bitmap::Page;
use crate::structures::geo::GeoChanges;
use crate::structures::hyperloglog::Sketch;
use crate::structures::id_map::Chunk;
use crate::structures::stream::StreamChanges;

/// The records between two cuts. One checkpoint is made at a time, so two names are enough.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Epoch(bool);

impl Epoch {
    pub fn other(self) -> Self {
        Self(!self.0)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// Changes that have been taken from their objects. Later writes do not alter them.
#[derive(Default)]
pub struct Taken {
    pub changed: Vec<Changed>,
    /// The IDs of saved objects that are gone.
    pub removed: Vec<u64>,
    /// Every key was removed at some point, and `removed` does not list those.
    pub is_flushed: bool,
}

impl Taken {
    pub fn append(&mut self, mut other: Self) {
        self.changed.append(&mut other.changed);
        self.removed.append(&mut other.removed);
        self.is_flushed |= other.is_flushed;
    }
}

pub struct Changed {
    pub id: u64,
    pub key: CompactString,
    pub deadline_ms: Option<u64>,
    pub revision: u64,
    pub changes: Changes,
}

pub enum Changes {
    Bitmap { len: u64, pages: Vec<(u16, Option<Page>)> },
    Sketch(Sketch),
    IdMap { len: u64, chunks: Vec<(u32, Chunk)> },
    Geo(GeoChanges),
    Stream(Box<StreamChanges>),
}

impl Changes {
    pub fn take_from(value: &mut Value) -> Self {
        match value {
            Value::Bitmap(bitmap) => Self::Bitmap { len: bitmap.len(), pages: bitmap.take_dirty() },
            Value::Sketch(sketch) => Self::Sketch(sketch.clone()),
            Value::IdMap(map) => Self::IdMap { len: map.len(), chunks: map.take_dirty() },
            Value::Geo(set) => Self::Geo(Arc::make_mut(set).take_dirty()),
            Value::Stream(stream) => Self::Stream(Box::new(Arc::make_mut(stream).take_dirty())),
        }
    }
}
