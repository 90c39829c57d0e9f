//! What a key can hold.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;

use super::effort::Effort;
use crate::api::{Error, KeyType, Quoted, Reason, Result};
use crate::structures::bitmap::Bitmap;
use crate::structures::geo::GeoSet;
use crate::structures::hyperloglog::{self, InvalidSketch, Sketch};
use crate::structures::id_map::IdMap;
use crate::structures::stream::{Moment, Stream};
use crate::structures::undo::Undo;

pub const MEMBER_BYTES: u64 = 64;
pub const PENDING_BYTES: u64 = 192;

/// To users, `Bitmap` and `Sketch` are one type, the string. It keeps the form of its last write.
///
/// A clone takes O(1) and shares the contents, until either side is written to.
#[derive(Clone, Debug)]
pub enum Value {
    Bitmap(Bitmap),
    Sketch(Sketch),
    Geo(Arc<GeoSet>),
    Stream(Arc<Stream>),
    IdMap(IdMap),
}

impl Value {
    pub fn key_type(&self) -> KeyType {
        match self {
            Self::Bitmap(_) | Self::Sketch(_) => KeyType::String,
            Self::Geo(_) => KeyType::Geo,
            Self::Stream(_) => KeyType::Stream,
            Self::IdMap(_) => KeyType::IdMap,
        }
    }

    fn as_bitmap(&self, key: &str) -> Result<Cow<'_, Bitmap>> {
        match self {
            Self::Bitmap(bitmap) => Ok(Cow::Borrowed(bitmap)),
            Self::Sketch(sketch) => Ok(Cow::Owned(Bitmap::from_bytes(sketch.as_bytes()))),
            _ => Err(self.is_not(KeyType::String, key)),
        }
    }

    fn as_sketch(&self, key: &str) -> Result<Cow<'_, Sketch>> {
        let parsed = match self {
            Self::Sketch(sketch) => return Ok(Cow::Borrowed(sketch)),
            // One byte too many is enough to have a long string refused.
            Self::Bitmap(bitmap) => {
                Sketch::from_bytes(&bitmap.read_bytes(0..hyperloglog::MAX_BYTES as u64 + 1))
            }
            _ => return Err(self.is_not(KeyType::String, key)),
        };
        let key = Quoted(key);
        parsed.map(Cow::Owned).map_err(|fault| match fault {
            InvalidSketch::NotASketch => Reason::WrongType
                .error(format!("key {key} holds a string that is not a HyperLogLog")),
            InvalidSketch::Corrupt => {
                Reason::InvalidObject.error(format!("key {key} holds a corrupt HyperLogLog"))
            }
        })
    }

    pub fn is_not(&self, wanted: KeyType, key: &str) -> Error {
        let describe = |key_type| match key_type {
            KeyType::String => "a string",
            KeyType::Geo => "a geo set",
            KeyType::Stream => "a stream",
            KeyType::IdMap => "an ID map",
            KeyType::Unspecified => "nothing",
        };
        let key = Quoted(key);
        let found = describe(self.key_type());
        let wanted = describe(wanted);
        Reason::WrongType.error(format!("key {key} holds {found}, not {wanted}"))
    }

    /// A copy that the next checkpoint saves in full.
    pub fn duplicate(&self) -> Self {
        let mut copy = self.clone();
        copy.keep();
        match &mut copy {
            Self::Bitmap(bitmap) => bitmap.mark_all_dirty(),
            Self::Sketch(_) => {}
            Self::Geo(set) => Arc::make_mut(set).mark_all_dirty(),
            Self::Stream(stream) => Arc::make_mut(stream).mark_all_dirty(),
            Self::IdMap(map) => map.mark_all_dirty(),
        }
        copy
    }

    /// Differs after any change that counts for the key's revision, by as much on every replica. It does
    /// not outlast a restart.
    pub fn edition(&self) -> u64 {
        match self {
            Self::Bitmap(bitmap) => bitmap.edition(),
            Self::Sketch(sketch) => sketch.edition(),
            Self::Geo(set) => set.edition(),
            Self::Stream(stream) => stream.edition(),
            Self::IdMap(map) => map.len(),
        }
    }

    pub fn empty_like(&self) -> Self {
        match self {
            Self::Bitmap(_) | Self::Sketch(_) => Self::Bitmap(Bitmap::default()),
            Self::Geo(_) => Self::Geo(Arc::default()),
            Self::Stream(_) => Self::Stream(Arc::default()),
            Self::IdMap(_) => Self::IdMap(IdMap::default()),
        }
    }

    /// What a write must first copy, since a read has the value pinned. A string or an ID map is
    /// copied by the piece.
    pub fn pinned_bytes(&self) -> usize {
        match self {
            Self::Geo(set) if Arc::strong_count(set) > 1 => set.heap_bytes(),
            Self::Stream(stream) if Arc::strong_count(stream) > 1 => stream.heap_bytes(),
            _ => 0,
        }
    }

    /// Makes the copy that a write would.
    pub fn unpin(&mut self) {
        match self {
            Self::Bitmap(_) | Self::Sketch(_) | Self::IdMap(_) => {}
            Self::Geo(set) => _ = Arc::make_mut(set),
            Self::Stream(stream) => _ = Arc::make_mut(stream),
        }
    }

    /// What any write of up to so many items may take because of the value's own size.
    pub fn effort_to_change(&self, items: usize) -> Effort {
        let own = match self {
            Self::Geo(set) => set.rehashed_within(items),
            Self::IdMap(map) => map.bytes_to_unshare(items) / 1024,
            _ => 0,
        };
        Effort::of(own + self.pinned_bytes() / 64)
    }

    /// When time alone will next change the value.
    pub fn next_due_ms(&self) -> Option<u64> {
        match self {
            Self::Stream(stream) => stream.next_due_ms(),
            Self::Geo(set) => set.next_due_ms(),
            Self::Bitmap(_) | Self::Sketch(_) | Self::IdMap(_) => None,
        }
    }

    /// When a member expires. Unlike other timers, that must never be seen to be late.
    pub fn member_expiry_ms(&self) -> Option<u64> {
        if let Self::Geo(set) = self { Some(set.first_to_expire()?.0) } else { None }
    }

    pub fn fence_streams(&self) -> impl Iterator<Item = &CompactString> {
        let set = if let Self::Geo(set) = self { Some(set) } else { None };
        set.into_iter().flat_map(|set| set.fences().stream_keys())
    }

    pub fn dead_letter_keys(&self) -> impl Iterator<Item = &CompactString> {
        let stream = if let Self::Stream(stream) = self { Some(stream) } else { None };
        stream.into_iter().flat_map(|stream| stream.groups().dead_letter_keys())
    }

    /// About what a copy takes, from the contents alone, so that every replica finds the same.
    pub fn nominal_bytes(&self, now: Moment) -> u64 {
        match self {
            Self::Bitmap(bitmap) => bitmap.nominal_bytes(),
            Self::Sketch(sketch) => sketch.as_bytes().len() as u64,
            Self::IdMap(map) => map.nominal_bytes(),
            Self::Geo(set) => {
                let rest = if now.is_current() { set.bytes_beside_members() } else { 0 };
                MEMBER_BYTES * set.len() as u64 + rest as u64
            }
            Self::Stream(stream) if now.is_current() => {
                stream.entries().len() / 2 + stream.bytes_beside_entries() as u64
            }
            Self::Stream(stream) => {
                let pending: u64 =
                    stream.groups().iter_from("").map(|it| it.1.pending().len()).sum();
                stream.entries().len() / 2 + PENDING_BYTES * (pending + stream.delayed().len())
            }
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Bitmap(bitmap) => bitmap.heap_bytes(),
            Self::Sketch(sketch) => sketch.heap_bytes(),
            Self::IdMap(map) => map.heap_bytes(),
            Self::Geo(set) => size_of::<GeoSet>() + set.heap_bytes(),
            Self::Stream(stream) => stream.heap_bytes(),
        }
    }
}

pub enum Mark {
    Bitmap(<Bitmap as Undo>::Mark),
    /// A sketch is small enough to be copied.
    Sketch(Sketch),
    Geo(<GeoSet as Undo>::Mark),
    Stream(<Stream as Undo>::Mark),
    /// A map only grows, so its length is enough.
    IdMap(u64),
}

impl Undo for Value {
    type Mark = Mark;

    fn begin(&mut self) -> Mark {
        match self {
            Self::Bitmap(bitmap) => Mark::Bitmap(bitmap.begin()),
            Self::Sketch(sketch) => Mark::Sketch(sketch.clone()),
            Self::Geo(set) => Mark::Geo(Arc::make_mut(set).begin()),
            Self::Stream(stream) => Mark::Stream(Arc::make_mut(stream).begin()),
            Self::IdMap(map) => Mark::IdMap(map.len()),
        }
    }

    fn keep(&mut self) {
        match self {
            Self::Bitmap(bitmap) => bitmap.keep(),
            Self::Sketch(_) | Self::IdMap(_) => {}
            Self::Geo(set) => Arc::make_mut(set).keep(),
            Self::Stream(stream) => Arc::make_mut(stream).keep(),
        }
    }

    fn undo(&mut self, mark: Mark) {
        match (self, mark) {
            (Self::Bitmap(bitmap), Mark::Bitmap(mark)) => bitmap.undo(mark),
            (Self::Sketch(sketch), Mark::Sketch(before)) => *sketch = before,
            (Self::Geo(set), Mark::Geo(mark)) => Arc::make_mut(set).undo(mark),
            (Self::Stream(stream), Mark::Stream(mark)) => Arc::make_mut(stream).undo(mark),
            (Self::IdMap(map), Mark::IdMap(len)) => map.truncate(len),
            _ => unreachable!("a value of another form is another object"),
        }
    }
}

/// Strings in their other form, so that a request which names one many times converts it once.
#[derive(Default)]
pub struct Conversions(RefCell<BTreeMap<CompactString, Value>>);

impl Conversions {
    pub fn bitmap<'a>(&self, key: &str, value: &'a Value) -> Result<Cow<'a, Bitmap>> {
        if let Some(Value::Bitmap(known)) = self.0.borrow().get(key) {
            return Ok(Cow::Owned(known.clone()));
        }
        let bitmap = value.as_bitmap(key)?;
        if let Cow::Owned(new) = &bitmap {
            self.0.borrow_mut().insert(key.into(), Value::Bitmap(new.clone()));
        }
        Ok(bitmap)
    }

    pub fn sketch<'a>(&self, key: &str, value: &'a Value) -> Result<Cow<'a, Sketch>> {
        if let Some(Value::Sketch(known)) = self.0.borrow().get(key) {
            return Ok(Cow::Owned(known.clone()));
        }
        let sketch = value.as_sketch(key)?;
        if let Cow::Owned(new) = &sketch {
            self.0.borrow_mut().insert(key.into(), Value::Sketch(new.clone()));
        }
        Ok(sketch)
    }

    /// Comes before any change to the key.
    pub fn forget(&mut self, key: &str) {
        self.0.get_mut().remove(key);
    }
}
