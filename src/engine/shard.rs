//! The keys of some slots.
//!
//! **Layout.** One B-tree of objects, ordered by a hash of the key. It never stops to rehash, and
//! the hash serves as SCAN's cursor, which so needs no state and outlives restarts. A second
//! B-tree orders the keys that expire by their deadlines, and a third those that have timers.
//!
//! **Invariants.** An object that has expired may still be here; callers look at its deadline.
//! Every change that no checkpoint has collected is in the `unsaved` of its epoch. An object holds
//! the changes of one epoch only, since a write first takes out those of the epoch before.
//!
//! **Costs.** O(log n) for a key, which takes about 200 bytes besides its value.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};

use compact_str::CompactString;

use super::changes::{Epoch, Taken};
use super::object::{Handle, Object, Stamp, key_hash};
use super::value::Value;
use crate::storage::BlocksByNumber;
use crate::structures::stream::Marks;

/// Values above this size are freed on another thread.
const QUICK_DROP_BYTES: usize = 64 << 10;

/// A stream that a write changed or removed, which its subscribers may need to know.
#[derive(Debug)]
pub struct Touched {
    pub key: CompactString,
    /// `None` if it was removed.
    pub marks: Option<Marks>,
}

#[derive(Default)]
pub struct Shard {
    objects: BTreeMap<Handle, Box<Object>>,
    deadlines: BTreeSet<(u64, Handle)>,
    timers: BTreeSet<(u64, CompactString)>,
    /// The streams that have had a group, so that metrics need not look at every key.
    grouped: BTreeSet<Handle>,
    /// How many objects are hidden. None of them has a deadline.
    hidden: usize,
    /// The epoch of the writes that come now.
    pub epoch: Epoch,
    unsaved: [Unsaved; 2],
    /// The sum of the objects' `counted_bytes`, and what that was at the last `settle`.
    bytes: usize,
    settled_bytes: usize,
    /// What `settle` has yet to account for.
    touched: Vec<Handle>,
    vanished_streams: Vec<CompactString>,
}

/// The changes of one epoch.
#[derive(Default)]
pub struct Unsaved {
    /// The objects that still hold theirs.
    dirty: BTreeSet<Handle>,
    pub taken: Taken,
    /// Those that other threads are taking. A lock is needed only to share the shard between threads.
    pub promised: Vec<parking_lot::Mutex<Receiver<Taken>>>,
}

impl Unsaved {
    fn promise(&mut self) -> SyncSender<Taken> {
        let (sender, receiver) = mpsc::sync_channel(1);
        self.promised.push(receiver.into());
        sender
    }
}

/// An object on its way to a job.
pub struct Loan {
    pub object: Box<Object>,
    /// Set if a checkpoint waits for the changes that the object holds.
    pub promise: Option<SyncSender<Taken>>,
}

/// Looking.
impl Shard {
    pub fn get(&self, key: &str) -> Option<&Object> {
        let hash = key_hash(key);
        let candidates = self.objects.range((hash, 0)..);
        let mut colliding = candidates.take_while(|(handle, _)| handle.0 == hash);
        colliding.find_map(|(_, object)| (object.key == key).then_some(&**object))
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
        (self.objects.len() - self.hidden - expired, self.deadlines.len() - expired)
    }

    /// As `count_at`, with the keys that have expired, in O(1).
    pub fn counts(&self) -> (usize, usize) {
        (self.objects.len() - self.hidden, self.deadlines.len())
    }

    /// The earliest deadline at or after this time.
    pub fn deadline_from(&self, time_ms: u64) -> Option<u64> {
        Some(self.deadlines.range((time_ms, (0, 0))..).next()?.0)
    }

    pub fn expired(&self, time_ms: u64) -> impl Iterator<Item = &Object> {
        self.deadlines.range(..(time_ms + 1, (0, 0))).map(|(_, handle)| &*self.objects[handle])
    }

    /// The keys whose timers are due at this time, earliest first.
    pub fn due_timers(&self, time_ms: u64) -> impl Iterator<Item = &(u64, CompactString)> {
        self.timers.iter().take_while(move |timer| timer.0 <= time_ms)
    }

    /// The earliest deadline or timer.
    pub fn next_due_ms(&self) -> Option<u64> {
        self.deadline_from(0).into_iter().chain(self.timers.first().map(|it| it.0)).min()
    }
}

/// Writing.
impl Shard {
    /// Marks the object as changed.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Object> {
        let hash = key_hash(key);
        let candidates = self.objects.range_mut((hash, 0)..);
        let mut colliding = candidates.take_while(|(handle, _)| handle.0 == hash);
        let (&handle, object) = colliding.find(|(_, object)| object.key == key)?;
        if !mem::replace(&mut object.is_touched, true) {
            self.touched.push(handle);
        }
        let earlier = self.epoch.other();
        if object.dirty_in == Some(earlier) {
            let unsaved = &mut self.unsaved[earlier.index()];
            unsaved.dirty.remove(&handle);
            unsaved.taken.changed.push(object.take_changes());
        }
        Some(object)
    }

    /// Puts an object under its key, which must be free.
    pub fn insert(&mut self, mut object: Box<Object>) {
        object.is_touched = true;
        self.touched.push(object.handle());
        self.link(object);
    }

    /// Takes an object out, to insert or discard it. Until then its rows stay its own.
    pub fn take(&mut self, key: &str) -> Option<Box<Object>> {
        Some(self.detach(self.get(key)?.handle()))
    }

    pub fn discard(&mut self, object: Box<Object>) {
        if object.is_saved {
            self.unsaved[self.epoch.index()].taken.removed.push(object.id);
        }
        if object.value.heap_bytes() > QUICK_DROP_BYTES {
            rayon::spawn(move || drop(object));
        }
    }

    /// How many streams have been taken out since the last `settle`.
    pub fn vanished(&self) -> usize {
        self.vanished_streams.len()
    }

    /// For streams that are back, as they were when `vanished` gave this count.
    pub fn forget_vanished(&mut self, count: usize) {
        self.vanished_streams.truncate(count);
    }

    /// Removes every object in O(1). Another thread frees them, and tells the checkpoints.
    pub fn clear(&mut self) {
        let objects = mem::take(&mut self.objects);
        let dirty = self.unsaved.each_mut().map(|unsaved| mem::take(&mut unsaved.dirty));
        let by_time = (mem::take(&mut self.deadlines), mem::take(&mut self.timers));
        let indexes = (dirty, by_time, mem::take(&mut self.grouped));
        self.bytes = 0;
        self.hidden = 0;
        if objects.is_empty() {
            return;
        }
        let earlier = self.epoch.other();
        let is_awaited = !indexes.0[earlier.index()].is_empty();
        let earlier_promise = is_awaited.then(|| self.unsaved[earlier.index()].promise());
        self.unsaved[self.epoch.index()].taken.is_flushed = true;
        rayon::spawn(move || {
            let mut before = Taken::default();
            for mut object in objects.into_values() {
                if object.dirty_in == Some(earlier) {
                    before.changed.push(object.take_changes());
                }
            }
            _ = earlier_promise.map(|promise| promise.send(before));

            drop(indexes);
        });
    }

    pub fn set_deadline(&mut self, key: &str, deadline_ms: Option<u64>, stamp: Stamp) {
        let Some(object) = self.get_mut(key).filter(|it| it.deadline_ms != deadline_ms) else {
            return;
        };
        object.revise(stamp);
        let handle = object.handle();
        if let Some(old) = mem::replace(&mut object.deadline_ms, deadline_ms) {
            self.deadlines.remove(&(old, handle));
        }
        self.deadlines.extend(deadline_ms.map(|ms| (ms, handle)));
    }

    /// Has the key's timers left alone until this time, or until its next write.
    pub fn put_off_timers(&mut self, key: &str, time_ms: u64) {
        if let Some(mut object) = self.unlink_key(key) {
            object.timer_ms = object.timer_ms.map(|ms| ms.max(time_ms));
            self.link(object);
        }
    }

    /// Frees up to `limit` of the objects that have expired, apart from those that are held.
    pub fn sweep(&mut self, time_ms: u64, limit: usize, is_held: impl Fn(&str) -> bool) {
        let free = self.expired(time_ms).filter(|object| !is_held(&object.key)).map(Object::handle);
        for handle in Vec::from_iter(free.take(limit)) {
            let object = self.detach(handle);
            self.discard(object);
        }
    }

    /// Ends a spell of changes. Lists the streams among them, and returns the growth in bytes.
    pub fn settle(&mut self, stamp: Stamp, streams: &mut Vec<Touched>) -> i64 {
        let vanished = self.vanished_streams.drain(..);
        streams.extend(vanished.map(|key| Touched { key, marks: None }));
        for handle in self.touched.drain(..) {
            let Some(object) = self.objects.get_mut(&handle) else {
                continue;
            };
            object.is_touched = false;
            object.revision = object.revision_at(stamp);
            let timer_ms = object.value.next_due_ms();
            if object.timer_ms != timer_ms {
                let old_ms = mem::replace(&mut object.timer_ms, timer_ms);
                old_ms.map(|ms| self.timers.remove(&(ms, object.key.clone())));
                self.timers.extend(timer_ms.map(|ms| (ms, object.key.clone())));
            }
            if object.dirty_in.replace(self.epoch).is_none() {
                self.unsaved[self.epoch.index()].dirty.insert(handle);
            }
            let bytes = object.bytes();
            self.bytes = self.bytes + bytes - mem::replace(&mut object.counted_bytes, bytes);
            if let Value::Stream(stream) = &object.value {
                if !object.has_had_groups && stream.groups().count() > 0 {
                    object.has_had_groups = self.grouped.insert(handle);
                }
                streams.push(Touched { key: object.key.clone(), marks: Some(stream.marks()) });
            }
        }
        self.bytes as i64 - mem::replace(&mut self.settled_bytes, self.bytes) as i64
    }

    fn detach(&mut self, handle: Handle) -> Box<Object> {
        let mut object = self.unlink(handle);
        let earlier = self.epoch.other();
        if object.dirty_in == Some(earlier) {
            self.unsaved[earlier.index()].taken.changed.push(object.take_changes());
        }
        if matches!(object.value, Value::Stream(_)) {
            self.vanished_streams.push(object.key.clone());
        }
        object
    }
}

/// Moving objects as they are, which is no change to them.
impl Shard {
    /// Puts back a saved object.
    pub fn restore(&mut self, mut object: Box<Object>) {
        object.counted_bytes = object.bytes();
        object.timer_ms = object.value.next_due_ms();
        object.has_had_groups =
            matches!(&object.value, Value::Stream(it) if it.groups().count() > 0);
        object.is_hidden = matches!(&object.value, Value::Geo(set) if set.is_bare());
        object.is_saved = true;
        self.link(object);
    }

    /// Parts with the keys that go, in O(n). Each shard notes the other's saved objects as removed.
    pub fn split_off(&mut self, goes: impl Fn(&str) -> bool) -> Self {
        let (gone, kept): (Vec<_>, Vec<_>) =
            mem::take(&mut self.objects).into_iter().partition(|(_, object)| goes(&object.key));
        let saved_ids = |objects: &[(Handle, Box<Object>)]| {
            Vec::from_iter(objects.iter().filter(|(_, it)| it.is_saved).map(|(_, it)| it.id))
        };
        let mut other = Self::default();
        other.unsaved(other.epoch).taken.removed = saved_ids(&kept);
        self.unsaved(self.epoch).taken.removed.extend(saved_ids(&gone));
        other.bytes = gone.iter().map(|(_, object)| object.counted_bytes).sum();
        other.hidden = gone.iter().filter(|(_, object)| object.is_hidden).count();
        self.bytes -= other.bytes;
        self.hidden -= other.hidden;
        // Sorted items make a B-tree with no search.
        other.objects = BTreeMap::from_iter(gone);
        self.objects = BTreeMap::from_iter(kept);

        let is_gone = |handle: &Handle| other.objects.contains_key(handle);
        other.deadlines = self.deadlines.extract_if(.., |(_, handle)| is_gone(handle)).collect();
        other.grouped = self.grouped.extract_if(.., is_gone).collect();
        other.timers = self.timers.extract_if(.., |(_, key)| goes(key)).collect();
        // Only a replica that applies the split again, and drops these, can have unsaved ones.
        self.unsaved.iter_mut().for_each(|it| it.dirty.retain(|handle| !is_gone(handle)));
        other
    }

    /// Has the streams use another store's links to their blocks. `None` if it lacks one.
    pub fn rebind_blocks(&mut self, blocks: &BlocksByNumber) -> Option<()> {
        for object in self.objects.values_mut() {
            if let Value::Stream(stream) = &mut object.value {
                Arc::make_mut(stream).rebind_blocks(|number| blocks.get(&number).cloned())?;
            }
        }
        Some(())
    }

    /// Gives up an object to a job of this epoch, and keeps a stand-in.
    pub fn lend(&mut self, key: &str, epoch: Epoch) -> Option<Loan> {
        let object = self.unlink_key(key)?;
        let mut stand_in = object.stand_in();
        stand_in.timer_ms = None;
        self.link(stand_in);
        let earlier = object.dirty_in.filter(|&dirty_in| dirty_in != epoch);
        Some(Loan { object, promise: earlier.map(|it| self.unsaved[it.index()].promise()) })
    }

    /// Enters an object in every index. Its key must be free.
    pub fn link(&mut self, object: Box<Object>) {
        let handle = object.handle();
        self.deadlines.extend(object.deadline_ms.map(|ms| (ms, handle)));
        self.timers.extend(object.timer_ms.map(|ms| (ms, object.key.clone())));
        self.grouped.extend(object.has_had_groups.then_some(handle));
        object.dirty_in.map(|epoch| self.unsaved[epoch.index()].dirty.insert(handle));
        self.bytes += object.counted_bytes;
        self.hidden += usize::from(object.is_hidden);
        self.objects.insert(handle, object);
    }

    pub fn unlink_key(&mut self, key: &str) -> Option<Box<Object>> {
        Some(self.unlink(self.get(key)?.handle()))
    }

    fn unlink(&mut self, handle: Handle) -> Box<Object> {
        let object = self.objects.remove(&handle).expect("the handle is current");
        object.deadline_ms.map(|ms| self.deadlines.remove(&(ms, handle)));
        object.timer_ms.map(|ms| self.timers.remove(&(ms, object.key.clone())));
        object.has_had_groups.then(|| self.grouped.remove(&handle));
        object.dirty_in.map(|epoch| self.unsaved[epoch.index()].dirty.remove(&handle));
        self.bytes -= object.counted_bytes;
        self.hidden -= usize::from(object.is_hidden);
        object
    }
}

/// Collecting an epoch's changes.
impl Shard {
    pub fn unsaved(&mut self, epoch: Epoch) -> &mut Unsaved {
        &mut self.unsaved[epoch.index()]
    }

    /// An object that still holds changes of this epoch.
    pub fn next_dirty(&mut self, epoch: Epoch) -> Option<&mut Object> {
        let handle = self.unsaved[epoch.index()].dirty.first()?;
        Some(self.objects.get_mut(handle).expect("removal clears `dirty`"))
    }

    /// Takes the changes of the object that `next_dirty` gives.
    pub fn take_next_dirty(&mut self, epoch: Epoch) {
        if let Some(changed) = self.next_dirty(epoch).map(Object::take_changes) {
            let unsaved = self.unsaved(epoch);
            unsaved.dirty.pop_first();
            unsaved.taken.changed.push(changed);
        }
    }
}
