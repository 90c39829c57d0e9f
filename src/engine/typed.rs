//! A key's value as the type that a command needs. A key of another type is an error.

use std::borrow::Cow;
use std::sync::Arc;

use super::context::Context;
use super::mailboxes::id_at_birth;
use super::value::Value;
use crate::api::{KeyType, Result};
use crate::structures::bitmap::Bitmap;
use crate::structures::geo::GeoSet;
use crate::structures::hyperloglog::Sketch;
use crate::structures::id_map::IdMap;
use crate::structures::stream::{Marks, Stream};

impl Context<'_> {
    pub(super) fn bitmap(&self, key: &str) -> Result<Option<Cow<'_, Bitmap>>> {
        self.value(key).map(|value| self.conversions.bitmap(key, value)).transpose()
    }

    pub(super) fn sketch(&self, key: &str) -> Result<Option<Cow<'_, Sketch>>> {
        self.value(key).map(|value| self.conversions.sketch(key, value)).transpose()
    }

    pub(super) fn geo(&self, key: &str) -> Result<Option<&GeoSet>> {
        match self.value(key) {
            None => Ok(None),
            Some(Value::Geo(set)) => Ok(Some(set)),
            Some(other) => Err(other.is_not(KeyType::Geo, key)),
        }
    }

    pub(super) fn stream(&self, key: &str) -> Result<Option<&Stream>> {
        match self.value(key) {
            None => Ok(None),
            Some(Value::Stream(stream)) => Ok(Some(stream)),
            Some(other) => Err(other.is_not(KeyType::Stream, key)),
        }
    }

    pub(super) fn id_map(&self, key: &str) -> Result<Option<&IdMap>> {
        match self.value(key) {
            None => Ok(None),
            Some(Value::IdMap(map)) => Ok(Some(map)),
            Some(other) => Err(other.is_not(KeyType::IdMap, key)),
        }
    }

    pub(super) fn geo_mut(&mut self, key: &str) -> Result<Option<&mut GeoSet>> {
        match self.value_mut(key) {
            None => Ok(None),
            Some(Value::Geo(set)) => Ok(Some(Arc::make_mut(set))),
            Some(other) => Err(other.is_not(KeyType::Geo, key)),
        }
    }

    pub(super) fn stream_mut(&mut self, key: &str) -> Result<Option<&mut Stream>> {
        match self.value_mut(key) {
            None => Ok(None),
            Some(Value::Stream(stream)) => Ok(Some(Arc::make_mut(stream))),
            Some(other) => Err(other.is_not(KeyType::Stream, key)),
        }
    }

    pub(super) fn bitmap_or_new(&mut self, key: &str) -> Result<&mut Bitmap> {
        if let Cow::Owned(bitmap) = self.bitmap(key)?.unwrap_or_default() {
            self.reshape(key, Value::Bitmap(bitmap));
        }
        match self.value_mut(key) {
            Some(Value::Bitmap(bitmap)) => Ok(bitmap),
            _ => unreachable!("the key was just made a bitmap"),
        }
    }

    pub(super) fn sketch_or_new(&mut self, key: &str) -> Result<&mut Sketch> {
        if let Cow::Owned(sketch) = self.sketch(key)?.unwrap_or_default() {
            self.reshape(key, Value::Sketch(sketch));
        }
        match self.value_mut(key) {
            Some(Value::Sketch(sketch)) => Ok(sketch),
            _ => unreachable!("the key was just made a sketch"),
        }
    }

    /// A set that was hidden comes back, with its tombstones. Call `hide_if_bare` afterwards.
    pub(super) fn geo_or_new(&mut self, key: &str) -> Result<&mut GeoSet> {
        if self.is_hidden(key) {
            self.reinsert(key, key, |object| object.is_hidden = false);
        } else if self.object(key).is_none() {
            self.put(key, Value::Geo(Arc::default()));
        }
        Ok(self.geo_mut(key)?.expect("the key exists"))
    }

    /// A geo set goes with its last member or fence. Only its tombstones stay, if it has any.
    pub(super) fn hide_if_bare(&mut self, key: &str) {
        let Some(Value::Geo(set)) = self.value(key) else { return };
        match (set.is_bare(), set.tombstones().is_empty()) {
            (false, _) => {}
            (true, true) => _ = self.remove(key),
            (true, false) => self.reinsert(key, key, |object| {
                object.is_hidden = true;
                object.deadline_ms = None;
            }),
        }
    }

    pub(super) fn stream_or_new(&mut self, key: &str) -> Result<&mut Stream> {
        if self.object(key).is_none() {
            let mut stream = Stream::default();
            if !self.owns(key) {
                stream.set_marks(Marks { last_id: id_at_birth(self.step()), ..stream.marks() });
            }
            self.put(key, Value::Stream(stream.into()));
        }
        Ok(self.stream_mut(key)?.expect("the key exists"))
    }

    pub(super) fn id_map_or_new(&mut self, key: &str) -> Result<&mut IdMap> {
        if self.id_map(key)?.is_none() {
            self.put(key, Value::IdMap(IdMap::default()));
        }
        match self.value_mut(key) {
            Some(Value::IdMap(map)) => Ok(map),
            _ => unreachable!("the key was just made an ID map"),
        }
    }

    /// Gives a key another value, and keeps its deadline.
    pub(super) fn reshape(&mut self, key: &str, value: Value) {
        let deadline_ms = self.object(key).and_then(|it| it.deadline_ms);
        self.put(key, value);
        self.set_deadline(key, deadline_ms);
    }
}
