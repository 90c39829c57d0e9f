//! A command's view of the engine: the shards that it has locked, the time, and its reply's size.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::atomic::Ordering;

use bytesize::ByteSize;
use smallvec::SmallVec;

use super::Engine;
use super::shard::{Object, Shard};
use super::value::Value;
use crate::api::{KeyType, Reason, Result};
use crate::structures::bitmap::Bitmap;
use crate::structures::geo::GeoSet;
use crate::structures::hyperloglog::Sketch;
use crate::structures::stream::Stream;

pub(super) enum Access<'a> {
    Shared(&'a Shard),
    Exclusive(&'a mut Shard),
}

/// A key that the command did not declare, or a change during a read, is a bug and panics.
pub struct Context<'a> {
    engine: &'a Engine,
    /// By rising shard number.
    shards: SmallVec<[(usize, Access<'a>); 2]>,
    now_ms: u64,
    reply_bytes_left: Cell<u64>,
    pub(super) growth_bytes_left: Cell<Option<u64>>,
    /// See `bitmap::work_ahead`.
    pub(super) worked_ahead: Cell<Option<Bitmap>>,
}

impl<'a> Context<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        shards: impl Iterator<Item = (usize, Access<'a>)>,
        now_ms: u64,
        reply_bytes: u64,
    ) -> Self {
        Self {
            engine,
            shards: shards.collect(),
            now_ms,
            reply_bytes_left: Cell::new(reply_bytes),
            growth_bytes_left: Cell::new(None),
            worked_ahead: Cell::new(None),
        }
    }

    pub fn now_ms(&self) -> u64 {
        self.now_ms
    }

    pub(super) fn reply_bytes_left(&self) -> u64 {
        self.reply_bytes_left.get()
    }

    /// Takes room in the reply for one more item, unless it is full. The last item may overflow.
    pub(super) fn reserve(&self, bytes: usize) -> bool {
        let left = self.reply_bytes_left.get();
        self.reply_bytes_left.set(left.saturating_sub(bytes as u64));
        left > 0
    }

    /// Asks for memory. The estimate decides a result, so it must not depend on a value's history.
    pub(super) fn grow(&self, estimate: impl FnOnce() -> u64) -> Result<()> {
        let Some(left) = self.growth_bytes_left.get() else { return Ok(()) };
        let bytes = estimate();
        if bytes > left {
            let (bytes, left) = (ByteSize(bytes), ByteSize(left));
            let message = format!("the result can take {bytes}, and --max-memory leaves {left}");
            return Err(Reason::OutOfMemory.error(message));
        }
        self.growth_bytes_left.set(Some(left - bytes));
        Ok(())
    }

    /// Takes up to `limit` items while the reply has room, and also returns the first one left out.
    pub(super) fn page<T>(
        &self,
        items: impl Iterator<Item = T>,
        limit: u64,
        bytes_of: impl Fn(&T) -> usize,
    ) -> (Vec<T>, Option<T>) {
        let mut page = Vec::new();
        for item in items {
            if page.len() as u64 == limit || !self.reserve(bytes_of(&item)) {
                return (page, Some(item));
            }
            page.push(item);
        }
        (page, None)
    }

    pub(super) fn object(&self, key: &str) -> Option<&Object> {
        let object = self.shard(self.position(key)).get(key);
        object.filter(|object| object.is_alive_at(self.now_ms))
    }

    pub(super) fn value(&self, key: &str) -> Option<&Value> {
        Some(&self.object(key)?.value)
    }

    pub(super) fn bitmap(&self, key: &str) -> Result<Option<Cow<'_, Bitmap>>> {
        self.value(key).map(|value| value.as_bitmap(key)).transpose()
    }

    pub(super) fn sketch(&self, key: &str) -> Result<Option<Cow<'_, Sketch>>> {
        self.value(key).map(|value| value.as_sketch(key)).transpose()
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

    pub(super) fn geo_mut(&mut self, key: &str) -> Result<Option<&mut GeoSet>> {
        match self.value_mut(key) {
            None => Ok(None),
            Some(Value::Geo(set)) => Ok(Some(set)),
            Some(other) => Err(other.is_not(KeyType::Geo, key)),
        }
    }

    pub(super) fn stream_mut(&mut self, key: &str) -> Result<Option<&mut Stream>> {
        match self.value_mut(key) {
            None => Ok(None),
            Some(Value::Stream(stream)) => Ok(Some(stream)),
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

    pub(super) fn geo_or_new(&mut self, key: &str) -> Result<&mut GeoSet> {
        if self.object(key).is_none() {
            self.put(key, Value::Geo(Box::default()));
        }
        Ok(self.geo_mut(key)?.expect("the key exists"))
    }

    pub(super) fn stream_or_new(&mut self, key: &str) -> Result<&mut Stream> {
        if self.object(key).is_none() {
            self.put(key, Value::Stream(Box::default()));
        }
        Ok(self.stream_mut(key)?.expect("the key exists"))
    }

    /// Replaces whatever the key held, and its deadline.
    pub(super) fn put(&mut self, key: &str, value: Value) {
        let id = self.engine.next_object.fetch_add(1, Ordering::Relaxed);
        self.shard_mut(key).insert(key, Object::new(id, value));
    }

    pub(super) fn rename(&mut self, key: &str, destination: &str) {
        if let Some(object) = self.shard_mut(key).take(key) {
            self.shard_mut(destination).insert(destination, object);
        }
    }

    /// Returns whether the key was there.
    pub(super) fn remove(&mut self, key: &str) -> bool {
        let existed = self.object(key).is_some();
        self.shard_mut(key).remove(key);
        existed
    }

    /// Does nothing for a missing key.
    pub(super) fn set_deadline(&mut self, key: &str, deadline_ms: Option<u64>) {
        if deadline_ms.is_some_and(|deadline| deadline <= self.now_ms) {
            self.remove(key);
        } else if self.object(key).is_some() {
            self.shard_mut(key).set_deadline(key, deadline_ms);
        }
    }

    /// Says that writes to some key now reach others that their requests do not name.
    pub(super) fn note_links(&self) {
        self.engine.has_links.store(true, Ordering::Relaxed);
    }

    pub(super) fn shards(&self) -> impl Iterator<Item = &Shard> {
        (0..self.shards.len()).map(|position| self.shard(position))
    }

    pub(super) fn clear(&mut self) {
        (0..self.shards.len()).for_each(|position| self.exclusive(position).clear());
    }

    /// Gives a key a value of another form, and keeps its deadline.
    fn reshape(&mut self, key: &str, value: Value) {
        let deadline_ms = self.object(key).and_then(Object::deadline_ms);
        self.put(key, value);
        self.set_deadline(key, deadline_ms);
    }

    fn value_mut(&mut self, key: &str) -> Option<&mut Value> {
        let now_ms = self.now_ms;
        let object = self.shard_mut(key).get_mut(key)?;
        object.is_alive_at(now_ms).then_some(&mut object.value)
    }

    fn position(&self, key: &str) -> usize {
        if self.shards.len() == 1 {
            debug_assert_eq!(self.shards[0].0, self.engine.shard_of(key));
            return 0;
        }
        let number = self.engine.shard_of(key);
        let found = self.shards.binary_search_by_key(&number, |shard| shard.0);
        found.expect("the command declared the key")
    }

    fn shard(&self, position: usize) -> &Shard {
        match &self.shards[position].1 {
            Access::Shared(shard) => shard,
            Access::Exclusive(shard) => shard,
        }
    }

    fn shard_mut(&mut self, key: &str) -> &mut Shard {
        self.exclusive(self.position(key))
    }

    fn exclusive(&mut self, position: usize) -> &mut Shard {
        match &mut self.shards[position].1 {
            Access::Exclusive(shard) => shard,
            Access::Shared(_) => unreachable!("a read changes nothing"),
        }
    }
}
