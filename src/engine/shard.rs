//! The keys of some slots.
//!
//! **Layout.** One B-tree of objects, ordered by a hash of the key. It never stops to rehash, and
//! the hash serves as SCAN's cursor, which so needs no state and outlives restarts. A second
//! B-tree orders the keys that expire by their deadlines, and a third those that have timers.
//!
//! **Invariants.** An object that has expired may still be here; callers look at its deadline.
//! Every object changed since the last checkpoint is in `dirty`, and every saved one that has
//! since been removed is in `removed`.
//!
//! **Costs.** O(log n) for a key, which takes about 200 bytes besides its value.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;

use super::value::Value;
use crate::structures::stream::Marks;

const OBJECT_BYTES: usize = size_of::<Object>() + 56;

/// Values above this size are freed on another thread.
const QUICK_DROP_BYTES: usize = 1 << 20;

/// The key's hash, and the object's ID to tell colliding keys apart.
type Handle = (u64, u64);

/// Has 48 bits, so that a cursor survives clients that keep numbers as doubles.
pub fn key_hash(key: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key.as_bytes()) >> 16
}

#[derive(Debug)]
pub struct Object {
    pub value: Value,
    key: CompactString,
    deadline_ms: Option<u64>,
    /// Where the object stands in `timers`.
    timer_ms: Option<u64>,
    id: u64,
    /// What the object last added to the engine's memory estimate.
    counted_bytes: usize,
    is_touched: bool,
    is_dirty: bool,
    is_saved: bool,
    /// Whether the object stands in `grouped`.
    has_groups: bool,
}

impl Object {
    pub fn new(id: u64, value: Value) -> Box<Self> {
        Box::new(Self {
            value,
            key: CompactString::default(),
            deadline_ms: None,
            timer_ms: None,
            id,
            counted_bytes: 0,
            is_touched: false,
            is_dirty: false,
            is_saved: false,
            has_groups: false,
        })
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.deadline_ms
    }

    pub fn is_alive_at(&self, time_ms: u64) -> bool {
        self.deadline_ms.is_none_or(|deadline| deadline > time_ms)
    }

    fn index_groups(&mut self, handle: Handle, grouped: &mut BTreeSet<Handle>) {
        if !self.has_groups && matches!(&self.value, Value::Stream(it) if it.groups().count() > 0) {
            self.has_groups = grouped.insert(handle);
        }
    }

    fn index_timer(&mut self, due_ms: Option<u64>, timers: &mut BTreeSet<(u64, CompactString)>) {
        if self.timer_ms != due_ms {
            std::mem::replace(&mut self.timer_ms, due_ms)
                .map(|ms| timers.remove(&(ms, self.key.clone())));
            timers.extend(due_ms.map(|ms| (ms, self.key.clone())));
        }
    }
}

/// A stream that a write changed or removed, which its subscribers may need to know.
#[derive(Debug)]
pub struct Touched {
    pub key: CompactString,
    /// `None` if it was removed.
    pub marks: Option<Marks>,
}

#[derive(Debug, Default)]
pub struct Shard {
    objects: BTreeMap<Handle, Box<Object>>,
    deadlines: BTreeSet<(u64, Handle)>,
    timers: BTreeSet<(u64, CompactString)>,
    /// The streams that have had a group, so that metrics need not look at every key.
    grouped: BTreeSet<Handle>,
    dirty: BTreeSet<Handle>,
    removed: Vec<u64>,
    /// What `settle` has yet to account for.
    touched: Vec<Handle>,
    vanished_streams: Vec<CompactString>,
    freed_bytes: usize,
}

impl Shard {
    pub fn get(&self, key: &str) -> Option<&Object> {
        let hash = key_hash(key);
        let candidates = self.objects.range((hash, 0)..);
        let mut colliding = candidates.take_while(|(handle, _)| handle.0 == hash);
        colliding.find_map(|(_, object)| (object.key == key).then_some(&**object))
    }

    /// Marks the object as changed.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Object> {
        let hash = key_hash(key);
        let candidates = self.objects.range_mut((hash, 0)..);
        let mut colliding = candidates.take_while(|(handle, _)| handle.0 == hash);
        let (&handle, object) = colliding.find(|(_, object)| object.key == key)?;
        if !std::mem::replace(&mut object.is_touched, true) {
            self.touched.push(handle);
        }
        Some(object)
    }

    /// Puts an object under a key, in place of any that is there.
    pub fn insert(&mut self, key: &str, mut object: Box<Object>) {
        self.remove(key);
        let handle = (key_hash(key), object.id);
        self.deadlines.extend(object.deadline_ms.map(|ms| (ms, handle)));
        self.touched.push(handle);
        object.key = key.into();
        object.is_touched = true;
        object.is_dirty = false;
        self.objects.insert(handle, object);
    }

    /// Takes an object out to put it under another key. Its rows stay its own.
    pub fn take(&mut self, key: &str) -> Option<Box<Object>> {
        let handle = (key_hash(key), self.get(key)?.id);
        Some(self.detach(handle))
    }

    pub fn remove(&mut self, key: &str) {
        if let Some(object) = self.take(key) {
            self.discard(object);
        }
    }

    pub fn clear(&mut self) {
        while let Some((&handle, _)) = self.objects.last_key_value() {
            let object = self.detach(handle);
            self.discard(object);
        }
    }

    pub fn set_deadline(&mut self, key: &str, deadline_ms: Option<u64>) {
        let Some(object) = self.get_mut(key) else {
            return;
        };
        let handle = (key_hash(key), object.id);
        if let Some(old) = std::mem::replace(&mut object.deadline_ms, deadline_ms) {
            self.deadlines.remove(&(old, handle));
        }
        self.deadlines.extend(deadline_ms.map(|ms| (ms, handle)));
    }

    /// The objects from this hash on, with their hashes.
    pub fn scan_from(&self, hash: u64) -> impl Iterator<Item = (u64, &Object)> {
        let objects = self.objects.range((hash, 0)..);
        objects.map(|(handle, object)| (handle.0, &**object))
    }

    /// As `scan_from`, for the streams that may have groups.
    pub fn grouped_from(&self, hash: u64) -> impl Iterator<Item = (u64, &Object)> {
        self.grouped.range((hash, 0)..).map(|handle| (handle.0, &*self.objects[handle]))
    }

    /// How many keys are alive at this time, and how many of those have a deadline.
    pub fn count_at(&self, time_ms: u64) -> (usize, usize) {
        let expired = self.deadlines.range(..(time_ms + 1, (0, 0))).count();
        (self.objects.len() - expired, self.deadlines.len() - expired)
    }

    /// The earliest deadline at or after this time.
    pub fn deadline_from(&self, time_ms: u64) -> Option<u64> {
        Some(self.deadlines.range((time_ms, (0, 0))..).next()?.0)
    }

    pub fn first_timer(&self) -> Option<(u64, CompactString)> {
        self.timers.first().cloned()
    }

    /// The earliest deadline or timer.
    pub fn next_due_ms(&self) -> Option<u64> {
        self.deadline_from(0).into_iter().chain(self.timers.first().map(|it| it.0)).min()
    }

    /// Frees up to `limit` of the objects that have expired.
    pub fn sweep(&mut self, time_ms: u64, limit: usize) {
        for _ in 0..limit {
            let Some(&(_, handle)) = self.deadlines.first().filter(|due| due.0 <= time_ms) else {
                return;
            };
            let object = self.detach(handle);
            self.discard(object);
        }
    }

    /// Ends a spell of changes. Lists the streams among them, and returns the growth in bytes.
    pub fn settle(&mut self, streams: &mut Vec<Touched>) -> i64 {
        let mut growth = -(std::mem::take(&mut self.freed_bytes) as i64);
        let vanished = self.vanished_streams.drain(..);
        streams.extend(vanished.map(|key| Touched { key, marks: None }));
        for handle in self.touched.drain(..) {
            let Some(object) = self.objects.get_mut(&handle) else {
                continue;
            };
            object.is_touched = false;
            object.index_groups(handle, &mut self.grouped);
            object.index_timer(object.value.next_due_ms(), &mut self.timers);
            if !std::mem::replace(&mut object.is_dirty, true) {
                self.dirty.insert(handle);
            }
            let bytes = OBJECT_BYTES + object.key.len() + object.value.heap_bytes();
            growth += bytes as i64 - std::mem::replace(&mut object.counted_bytes, bytes) as i64;
            if let Value::Stream(stream) = &object.value {
                let key = object.key.clone();
                let marks = Some(stream.marks());
                streams.push(Touched { key, marks });
            }
        }
        growth
    }

    /// Shows `save` each changed object, and returns the IDs of the removed ones.
    pub fn take_dirty(&mut self, mut save: impl FnMut(&mut Object)) -> Vec<u64> {
        for handle in std::mem::take(&mut self.dirty) {
            let object = self.objects.get_mut(&handle).expect("removal clears `dirty`");
            object.is_dirty = false;
            object.is_saved = true;
            save(object);
        }
        std::mem::take(&mut self.removed)
    }

    /// Puts back a saved object, and returns its size.
    pub fn restore(
        &mut self,
        key: &str,
        deadline_ms: Option<u64>,
        mut object: Box<Object>,
    ) -> usize {
        let handle = (key_hash(key), object.id);
        let bytes = OBJECT_BYTES + key.len() + object.value.heap_bytes();
        object.key = key.into();
        object.deadline_ms = deadline_ms;
        object.counted_bytes = bytes;
        object.is_saved = true;
        object.index_groups(handle, &mut self.grouped);
        object.index_timer(object.value.next_due_ms(), &mut self.timers);
        self.deadlines.extend(deadline_ms.map(|ms| (ms, handle)));
        self.objects.insert(handle, object);
        bytes
    }

    fn detach(&mut self, handle: Handle) -> Box<Object> {
        let mut object = self.objects.remove(&handle).expect("the handle is current");
        if let Some(deadline_ms) = object.deadline_ms {
            self.deadlines.remove(&(deadline_ms, handle));
        }
        self.dirty.remove(&handle);
        if std::mem::take(&mut object.has_groups) {
            self.grouped.remove(&handle);
        }
        object.index_timer(None, &mut self.timers);
        self.freed_bytes += std::mem::take(&mut object.counted_bytes);
        if matches!(object.value, Value::Stream(_)) {
            self.vanished_streams.push(object.key.clone());
        }
        object
    }

    fn discard(&mut self, object: Box<Object>) {
        if object.is_saved {
            self.removed.push(object.id);
        }
        if object.value.heap_bytes() > QUICK_DROP_BYTES {
            rayon::spawn(move || drop(object));
        }
    }
}
