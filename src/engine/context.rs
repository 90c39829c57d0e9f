//! A command's view of the engine: the shards that it has locked, the time, and its reply's size.

use std::cell::Cell;
use std::sync::atomic::Ordering;

use compact_str::CompactString;
use itertools::Itertools;
use smallvec::SmallVec;

use super::changes::Epoch;
use super::growth::MemoryLeft;
use super::key_set::{Access, Keys};
use super::keyspace::Keyspace;
use super::mailboxes::Inboxes;
use super::object::{Object, Stamp};
use super::permits::Permits;
use super::shard::Shard;
use super::undo_log::UndoLog;
use super::value::{Conversions, Value};
use crate::api::{Error, Reason, Result};
use crate::format::Version;
use crate::structures::stream::Moment;

pub(super) enum Locked<'a> {
    Shared(&'a Shard),
    Exclusive(&'a mut Shard),
}

impl Locked<'_> {
    fn shared(&self) -> &Shard {
        match self {
            Self::Shared(shard) => shard,
            Self::Exclusive(shard) => shard,
        }
    }

    fn exclusive(&mut self) -> &mut Shard {
        match self {
            Self::Exclusive(shard) => shard,
            Self::Shared(_) => unreachable!("a read changes nothing"),
        }
    }
}

/// Using a key in a way that the command did not declare is a bug. It panics in every build, since
/// that use has passed no check of rights, and may hold no lock.
pub struct Context<'a> {
    keyspace: &'a Keyspace,
    /// By rising shard number.
    shards: SmallVec<[(usize, Locked<'a>); 2]>,
    permits: Permits<'a>,
    everything: Option<Access>,
    fence_streams: &'a [CompactString],
    now_ms: u64,
    reply_bytes_left: Cell<u64>,
    /// How many more keys scans may look at.
    looks_left: Cell<u64>,
    /// Set for a read that must be short, whose searches stop once they have spent it.
    pub(super) visits_left: Option<Cell<u64>>,
    pub(super) conversions: Conversions,
    stamps: u64,
    /// Set within [`Self::atomically`].
    pub(super) undo_log: Option<Box<UndoLog>>,
    /// See [`Self::grow`] and [`Self::take_slack`].
    pub(super) growth: Cell<MemoryLeft>,
    pub(super) slack: Cell<MemoryLeft>,
    /// These go into the write's [`Effects`](super::Effects).
    pub(super) has_cleared: bool,
    pub(super) unsaved_bytes: u64,
    pub(super) unreadable: Option<Error>,
}

impl<'a> Context<'a> {
    /// `fence_streams` are those that `keys` reach indirectly. `shards` has the shards of both.
    pub(super) fn new(
        keyspace: &'a Keyspace,
        shards: impl Iterator<Item = (usize, Locked<'a>)>,
        keys: &'a Keys,
        fence_streams: &'a [CompactString],
        now_ms: u64,
        reply_bytes: u64,
    ) -> Self {
        let shards: SmallVec<[_; 2]> = shards.collect();
        let place_of = |key: &str| match shards.len() {
            1 => 0,
            _ => {
                let number = keyspace.shard_of(key);
                shards.binary_search_by_key(&number, |it| it.0).expect("the key's shard is locked")
            }
        };
        let named = keys.declared().iter().map(|it| (it.key, it.access));
        let indirect = fence_streams.iter().map(|key| (key.as_str(), Access::Write));
        let count = named.len() + indirect.len();
        Self {
            permits: Permits::new(count, named.chain(indirect), place_of),
            everything: keys.access_to_everything(),
            keyspace,
            shards,
            fence_streams,
            now_ms,
            visits_left: None,
            conversions: Conversions::default(),
            stamps: 0,
            undo_log: None,
            reply_bytes_left: Cell::new(reply_bytes),
            looks_left: Cell::new(keyspace.version().scan_looks()),
            growth: Cell::default(),
            slack: Cell::default(),
            has_cleared: false,
            unsaved_bytes: 0,
            unreadable: None,
        }
    }

    pub fn now_ms(&self) -> u64 {
        self.now_ms
    }

    pub fn now(&self) -> Moment {
        self.keyspace.moment(self.now_ms)
    }

    pub(super) fn version(&self) -> Version {
        self.keyspace.version()
    }

    pub(super) fn owns(&self, key: &str) -> bool {
        self.keyspace.common.slots.get().owns(key)
    }

    pub(super) fn step(&self) -> u64 {
        self.keyspace.step()
    }

    pub(super) fn epoch(&self) -> Epoch {
        self.shard(0).epoch
    }

    pub(super) fn inboxes(&self) -> &'a Inboxes {
        &self.keyspace.common.inboxes
    }

    pub(super) fn outbox_count(&self) -> usize {
        self.keyspace.common.outboxes.0.lock().len()
    }

    /// Of the locked shards: their keys, and those with a deadline.
    pub(super) fn key_counts(&self) -> (usize, usize) {
        let counts = self.shards.iter().map(|(_, shard)| shard.shared().counts());
        counts.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
    }

    /// If so, the result must not depend on anything that only this replica has.
    pub(super) fn is_logged(&self) -> bool {
        matches!(self.shards.first(), Some((_, Locked::Exclusive(_))))
    }

    pub(super) fn fence_streams(&self) -> &[CompactString] {
        self.fence_streams
    }

    /// These keys as they are now, in a keyspace that needs no lock.
    pub(super) fn pin(&self, keys: &Keys) -> Keyspace {
        let mut pinned = self.keyspace.private();
        *pinned.time_ms.get_mut() = self.now_ms;
        let objects = keys.iter().unique().filter_map(|key| self.object(key));
        objects.for_each(|object| pinned.own_shard().link(object.pin()));
        pinned
    }

    pub(super) fn reply_bytes_left(&self) -> u64 {
        self.reply_bytes_left.get()
    }

    /// With no room, `work` finds the reply full, and takes nothing from it.
    pub(super) fn with_reply_room<T>(
        &mut self,
        has_room: bool,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let set_aside = (!has_room).then(|| self.reply_bytes_left.take());
        let result = work(self);
        set_aside.inspect(|&bytes| self.reply_bytes_left.set(bytes));
        result
    }

    /// Takes room in the reply for one more item, unless it is full. The last item may overflow.
    pub(super) fn reserve(&self, bytes: usize) -> bool {
        let left = self.reply_bytes_left.get();
        self.reply_bytes_left.set(left.saturating_sub(bytes as u64));
        left > 0
    }

    /// As `reserve`, for looking at a key with every shard locked.
    pub(super) fn look(&self, looks: u64) -> bool {
        let left = self.looks_left.get();
        self.looks_left.set(left.saturating_sub(looks));
        left > 0
    }

    /// Asks for the memory that was set aside for a write that amplifies.
    pub(super) fn grow(&self, estimate: impl FnOnce() -> u64) -> Result<()> {
        MemoryLeft::take(&self.growth, estimate)
    }

    /// Asks for memory that a write seldom needs, and so had none set aside for.
    pub(super) fn take_slack(&self, estimate: impl FnOnce() -> u64) -> Result<()> {
        MemoryLeft::take(&self.slack, estimate)
    }

    /// A write that the disk stopped may be half made.
    pub(super) fn note_if_unreadable(&mut self, error: &Error) {
        if error.reason == Reason::Unreadable {
            self.unreadable = Some(error.clone());
        }
    }

    pub(super) fn is_hidden(&self, key: &str) -> bool {
        self.shard(self.place(key, Access::Read)).get(key).is_some_and(|it| it.is_hidden)
    }

    pub(super) fn is_lent(&self, key: &str) -> bool {
        self.shard(self.place(key, Access::Read)).get(key).is_some_and(|it| it.is_stand_in)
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
        let object = self.shard(self.place(key, Access::Read)).get(key);
        object.filter(|object| object.is_alive_at(self.now_ms))
    }

    /// 0 for a missing key.
    pub(super) fn revision(&self, key: &str) -> Result<u64> {
        let Some(object) = self.object(key) else { return Ok(0) };
        self.version().check_revisions()?;
        Ok(object.revision_at(self.keyspace.stamp()).number.max(1))
    }

    pub(super) fn value(&self, key: &str) -> Option<&Value> {
        Some(&self.object(key)?.value)
    }

    /// Replaces whatever the key held, and its deadline.
    pub(super) fn put(&mut self, key: &str, value: Value) {
        let id = self.keyspace.common.last_object.fetch_add(1, Ordering::Relaxed) + 1;
        self.insert(Object::new(id, key, value));
    }

    pub(super) fn rename(&mut self, key: &str, destination: &str) {
        if key != destination {
            self.reinsert(key, destination, |_| {});
        }
    }

    /// Returns whether the key was there.
    pub(super) fn remove(&mut self, key: &str) -> bool {
        let existed = self.object(key).is_some();
        let object = self.shard_mut(key).take(key);
        let object = match &mut self.undo_log {
            Some(log) => object.and_then(|object| log.set_aside(object)),
            None => object,
        };
        object.into_iter().for_each(|object| self.shard_mut(key).discard(object));
        existed
    }

    /// Does nothing for a missing key.
    pub(super) fn set_deadline(&mut self, key: &str, deadline_ms: Option<u64>) {
        if deadline_ms.is_some_and(|deadline| deadline <= self.now_ms) {
            self.remove(key);
        } else if self.object(key).is_some() {
            let stamp = self.next_stamp();
            self.shard_mut(key).set_deadline(key, deadline_ms, stamp);
        }
    }

    /// Says that some key has fences, so that later writes look for their streams.
    pub(super) fn note_fences(&self) {
        self.keyspace.common.has_fences.store(true, Ordering::Relaxed);
    }

    pub(super) fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.check_everything(Access::Read);
        (0..self.shards.len()).map(|place| self.shard(place))
    }

    pub(super) fn clear(&mut self) {
        self.check_everything(Access::Write);
        self.exclusive_shards().for_each(Shard::clear);
        self.has_cleared = true;
        self.conversions = Conversions::default();
    }

    fn next_stamp(&mut self) -> Stamp {
        self.stamps += 1;
        Stamp { part: self.stamps, ..self.keyspace.stamp() }
    }

    fn insert(&mut self, mut object: Box<Object>) {
        self.remove(&object.key);
        object.revise(self.next_stamp());
        self.shard_mut(&object.key).insert(object);
    }

    /// For a change that the shard's indexes must see.
    pub(super) fn reinsert(
        &mut self,
        key: &str,
        destination: &str,
        change: impl FnOnce(&mut Object),
    ) {
        if let Some(mut object) = self.shard_mut(key).take(key) {
            object.key = destination.into();
            change(&mut object);
            self.insert(object);
        }
    }

    pub(super) fn value_mut(&mut self, key: &str) -> Option<&mut Value> {
        let place = self.prepare_change(key);
        let object = self.shards[place].1.exclusive().get_mut(key);
        let object = object.filter(|it| it.is_alive_at(self.now_ms))?;
        self.undo_log.iter_mut().for_each(|it| it.note_value(object.id, &mut object.value));
        Some(&mut object.value)
    }

    fn place(&self, key: &str, access: Access) -> usize {
        let place = self.permits.place(key, access);
        place.unwrap_or_else(|| panic!("a command did not declare its {access:?} of a key"))
    }

    fn check_everything(&self, access: Access) {
        assert!(
            self.everything >= Some(access),
            "a command did not declare its {access:?} of every key"
        );
    }

    fn shard(&self, place: usize) -> &Shard {
        self.shards[place].1.shared()
    }

    pub(super) fn shard_mut(&mut self, key: &str) -> &mut Shard {
        let place = self.prepare_change(key);
        self.shards[place].1.exclusive()
    }

    pub(super) fn exclusive_shards(&mut self) -> impl Iterator<Item = &mut Shard> {
        self.shards.iter_mut().map(|(_, shard)| shard.exclusive())
    }

    /// Comes before any change to a key. Returns the place of its shard.
    fn prepare_change(&mut self, key: &str) -> usize {
        self.conversions.forget(key);
        let place = self.place(key, Access::Write);
        if let Some(log) = &mut self.undo_log {
            log.note_key(key, self.shards[place].1.shared().get(key));
        }
        place
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;
    use crate::engine::Indirect;

    #[test]
    fn a_use_that_was_not_declared_panics_although_its_shard_is_locked() {
        let keyspace = Keyspace::new(std::num::NonZeroUsize::MIN);
        let others = ["1", "2", "3", "4", "5"];
        for others in [&others[..0], &others] {
            let keys = Keys::write("written", Indirect::None)
                .and("keys", ["read"], Access::Read, Indirect::None)
                .and("keys", others, Access::Read, Indirect::None);
            let passes = |work: fn(&mut Context)| {
                catch_unwind(AssertUnwindSafe(|| {
                    keyspace.write(&keys, 0, &mut <_>::default(), work)
                }))
                .is_ok()
            };
            assert!(passes(|it| _ = it.remove("written")));
            assert!(passes(|it| _ = it.value("read")));
            assert!(!passes(|it| _ = it.remove("read")));
            assert!(!passes(|it| _ = it.value("another")));
            assert!(!passes(|it| _ = it.shards()));
            assert!(!passes(|it| it.clear()));
        }
    }
}
