//! Taking hold of what changed since the last checkpoint.

use std::collections::BTreeMap;

use compact_str::CompactString;

use crate::engine::Engine;
use crate::engine::requests::RequestChanges;
use crate::engine::shard::Object;
use crate::engine::value::Value;
use crate::structures::bitmap::Page;
use crate::structures::geo::GeoChanges;
use crate::structures::hyperloglog::Sketch;
use crate::structures::stream::StreamChanges;

/// The changes of all shards up to one record. Later writes do not alter it.
pub struct Cut {
    /// By ID. `None` is an object that was removed.
    pub(super) objects: BTreeMap<u64, Option<Changed>>,
    pub(super) requests: RequestChanges,
}

pub(super) struct Changed {
    pub key: CompactString,
    pub deadline_ms: Option<u64>,
    pub changes: Changes,
}

pub(super) enum Changes {
    Bitmap { len: u64, pages: Vec<(u16, Option<Page>)> },
    Sketch(Sketch),
    Geo(GeoChanges),
    Stream(Box<StreamChanges>),
}

impl Changed {
    fn take_from(object: &mut Object) -> Self {
        let changes = match &mut object.value {
            Value::Bitmap(bitmap) => {
                Changes::Bitmap { len: bitmap.len(), pages: bitmap.take_dirty() }
            }
            Value::Sketch(sketch) => Changes::Sketch(sketch.clone()),
            Value::Geo(set) => Changes::Geo(set.take_dirty()),
            Value::Stream(stream) => Changes::Stream(Box::new(stream.take_dirty())),
        };
        Self { key: object.key().into(), deadline_ms: object.deadline_ms(), changes }
    }
}

impl Engine {
    /// No record may be applied meanwhile.
    pub fn cut(&self) -> Cut {
        let mut objects = BTreeMap::new();
        for shard in &self.shards {
            let save = |it: &mut Object| _ = objects.insert(it.id(), Some(Changed::take_from(it)));
            let removed = shard.write().take_dirty(save);
            objects.extend(removed.into_iter().map(|id| (id, None)));
        }
        let requests = self.requests.lock().take_dirty();
        Cut { objects, requests }
    }
}
