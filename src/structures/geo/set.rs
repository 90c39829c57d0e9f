//! A sorted set of named scores.
//!
//! **Layout.** Members live in a slab. Two indexes hold slot numbers and are rebuilt on loading: a hash
//! table by name, and the score index. What only some sets have lies beside them, by slot.
//!
//! **Invariants.** Every member is in each index exactly once, and names are unique. The hash table
//! is never iterated, so its random seed reaches no result.
//!
//! **Costs.** Finding a name is O(1) and a write O(log n). A member takes 32 bytes in the slab,
//! 6 to 12 in the table and about 14 in the score index, plus its name if that is over 24 bytes.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::attributes::ATTRIBUTE_CHUNK_BYTES;
use super::index::{Entry, ScoreIndex};
use super::member::Member;
use super::{Attributes, Fence, Fences, Stays, Times, Timetable, Tombstone, Tombstones};
use crate::structures::rewind::Rewind;
use crate::structures::slab::{CHUNK_SLOTS, Indexed, Slab};
use crate::structures::undo::Undo;

/// What a member typically takes in the slab and both indexes together.
const MEMBER_BYTES: usize = size_of::<Option<Member>>() + 24;

/// What the first allocations of the slab and both indexes take beyond their members.
const FIXED_BYTES: usize = 128;

#[derive(Clone, Debug, Default)]
pub struct GeoSet {
    pub(super) members: Slab<Member>,
    pub(super) by_score: ScoreIndex,
    by_name: HashTable<u32>,
    hasher: RandomState,
    long_name_bytes: usize,
    edits: u64,
    pub(super) times: Option<Box<Timetable>>,
    pub(super) attributes: Option<Box<Attributes>>,
    pub(super) fences: Option<Box<Fences>>,
    pub(super) stays: Option<Box<Stays>>,
    pub(super) tombstones: Option<Box<Tombstones>>,
}

/// A part that the set may lack, or else an empty one.
macro_rules! or_empty {
    ($part:expr, $type:ty) => {{
        static EMPTY: LazyLock<$type> = LazyLock::new(<$type>::default);
        $part.as_deref().unwrap_or_else(|| &EMPTY)
    }};
}

/// Looking.
impl GeoSet {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Whether it has neither members nor fences, and so is no key to users.
    pub fn is_bare(&self) -> bool {
        self.is_empty() && self.fences().is_empty()
    }

    /// Rises with any change to the members or the fences.
    pub fn edition(&self) -> u64 {
        self.edits
    }

    pub fn attributes(&self) -> &Attributes {
        or_empty!(self.attributes, Attributes)
    }

    pub fn fences(&self) -> &Fences {
        or_empty!(self.fences, Fences)
    }

    pub fn stays(&self) -> &Stays {
        or_empty!(self.stays, Stays)
    }

    pub fn tombstones(&self) -> &Tombstones {
        or_empty!(self.tombstones, Tombstones)
    }

    pub fn slot_of(&self, name: &str) -> Option<u32> {
        let is_named = |&slot: &u32| self.members[slot].name() == name;
        let slot = self.by_name.find(self.hasher.hash_one(name), is_named);
        slot.copied()
    }

    pub fn member(&self, slot: u32) -> &Member {
        &self.members[slot]
    }

    pub fn times(&self, slot: u32) -> Times {
        self.times.as_ref().map(|it| it.get(slot)).unwrap_or_default()
    }

    pub fn score(&self, name: &str) -> Option<f64> {
        Some(self.members[self.slot_of(name)?].score())
    }

    /// The slot of the member that expires first, and when.
    pub fn first_to_expire(&self) -> Option<(u64, u32)> {
        self.times.as_ref()?.first_expiry()
    }

    /// When time alone will next change the set.
    pub fn next_due_ms(&self) -> Option<u64> {
        let due = [
            self.first_to_expire().map(|it| it.0),
            self.next_dwell_ms(),
            self.tombstones().next_expiry_ms(),
        ];
        due.into_iter().flatten().min()
    }

    /// The rank of the first member for which `is_before` is false.
    pub fn partition_point(&self, is_before: impl Fn(&Member) -> bool) -> usize {
        let is_before = |entry: Entry| is_before(&self.members[entry.slot]);
        let place = self.by_score.partition(self.by_score.all(), is_before);
        self.by_score.rank_of(place)
    }

    /// The members at those of `ranks` that exist, ordered by score and then by name.
    pub fn by_rank(&self, ranks: Range<usize>) -> impl DoubleEndedIterator<Item = (u32, &Member)> {
        let span = self.by_score.place_of(ranks.start)..self.by_score.place_of(ranks.end);
        let entries = self.by_score.entries(span);
        entries.map(|entry| (entry.slot, &self.members[entry.slot]))
    }

    /// The members in `slot` and above. A member keeps its slot when it moves, so a scan in steps
    /// meets exactly once every member that is there throughout.
    pub fn scan_from(&self, slot: u32) -> impl Iterator<Item = (u32, &Member)> {
        self.members.iter_from(slot)
    }
}

/// Writing. On a set with fences, a change to a member goes within [`Self::track`].
impl GeoSet {
    /// Adds a member or moves it, and returns its slot and the score it had. It keeps its attributes.
    pub fn insert(&mut self, name: &str, score: f64, times: Times) -> (u32, Option<f64>) {
        let Some(slot) = self.slot_of(name) else {
            self.tombstones.iter_mut().for_each(|tombstones| tombstones.remove(name));
            let slot = self.members.insert(Member::new(name, score));
            self.index(slot);
            self.set_times(slot, times);
            self.edits += 1;
            return (slot, None);
        };
        let old_score = self.members[slot].score();
        if old_score != score {
            self.by_score.remove(slot, &self.members);
            self.edit(slot).set_score(score);
            self.by_score.insert(slot, &self.members);
        }
        self.set_times(slot, times);
        (slot, Some(old_score))
    }

    pub fn remove(&mut self, slot: u32) {
        self.set_times(slot, Times::default());
        self.attributes.iter_mut().for_each(|attributes| attributes.clear(slot));
        self.release(slot);
        self.edits += 1;
    }

    /// `None` removes the attribute. Returns whether it changed.
    pub fn set_attribute(&mut self, slot: u32, name: &str, text: Option<&str>) -> bool {
        let may_change = self.attributes.is_some() || text.is_some();
        let changed = may_change && self.attributes.get_or_insert_default().set(slot, name, text);
        if changed {
            self.edit(slot);
        }
        changed
    }

    /// The name must not be a member's.
    pub fn put_tombstone(&mut self, tombstone: Tombstone) {
        self.tombstones.get_or_insert_default().put(tombstone);
    }

    /// Removes one that has expired by this time, if there is any.
    pub fn expire_tombstone(&mut self, now_ms: u64) -> bool {
        let is_due = |it: &&mut Tombstones| it.next_expiry_ms().is_some_and(|ms| ms <= now_ms);
        let due = self.tombstones.as_deref_mut().filter(is_due);
        due.map(Tombstones::remove_first_to_expire).is_some()
    }

    /// Adds a fence, replaces it, or with `None` removes it. Returns the one that had the name.
    pub(super) fn put_fence(&mut self, name: &str, new: Option<Arc<Fence>>) -> Option<Arc<Fence>> {
        let old = self.fences.get_or_insert_default().put(name, new.clone());
        self.edits += u64::from(old.is_some() || new.is_some());
        old
    }

    /// Members' own expiries stay as they are, since nothing must go early.
    pub fn rewind(&mut self, rewind: Rewind) {
        self.stays.iter_mut().for_each(|stays| stays.rewind(rewind));
        self.tombstones.iter_mut().for_each(|tombstones| tombstones.rewind(rewind));
    }

    /// Fills the table of names for members that were loaded.
    pub(super) fn index_names(&mut self) {
        self.by_name = HashTable::with_capacity(self.len());
        let hash_of = name_hash(&self.members, &self.hasher);
        for (slot, member) in self.members.iter_from(0) {
            self.by_name.insert_unique(hash_of(&slot), slot, hash_of);
            self.long_name_bytes += member.heap_bytes();
        }
    }

    /// Also for a change to its times or attributes, which are saved with the member's chunk.
    fn edit(&mut self, slot: u32) -> &mut Member {
        self.edits += 1;
        self.members.get_mut(slot)
    }

    fn set_times(&mut self, slot: u32, times: Times) {
        let may_change = self.times.is_some() || times != Times::default();
        if may_change && self.times.get_or_insert_default().set(slot, times) {
            self.edit(slot);
        }
    }
}

/// Estimates.
impl GeoSet {
    /// In constant time.
    pub fn heap_bytes(&self) -> usize {
        let times = self.times.as_deref().map_or(0, Timetable::heap_bytes);
        FIXED_BYTES + self.len() * MEMBER_BYTES + times + self.bytes_beside_members()
    }

    /// Long names, attributes, fences, stays and tombstones. It follows from the contents alone.
    pub fn bytes_beside_members(&self) -> usize {
        self.long_name_bytes
            + self.attributes.as_deref().map_or(0, Attributes::heap_bytes)
            + self.fence_bytes()
            + self.stays().heap_bytes()
            + self.tombstones().heap_bytes()
    }

    pub fn fence_bytes(&self) -> usize {
        self.fences.as_deref().map_or(0, Fences::heap_bytes)
    }

    /// What the names that do not fit in their members take.
    pub fn long_name_bytes(&self) -> usize {
        self.long_name_bytes
    }

    /// The most that a column can grow by, if so many members, old or new, are given its attribute.
    pub fn column_growth(&self, name: &str, members: usize) -> usize {
        let chunks = (self.members.end() + members).div_ceil(CHUNK_SLOTS);
        (chunks - self.attributes().chunks_with(name)).min(members) * ATTRIBUTE_CHUNK_BYTES
    }

    /// How many items a rebuild of a hash table moves, if so many changes can bring one about.
    pub fn rehashed_within(&self, changes: usize) -> usize {
        let may_rehash = super::may_rehash(&self.by_name, changes)
            || self.attributes.as_ref().is_some_and(|it| it.may_rehash_within(changes));
        let tombstones = self.tombstones.as_deref().filter(|it| it.may_rehash_within(changes));
        tombstones.map_or(0, Tombstones::len) + if may_rehash { self.len() } else { 0 }
    }
}

impl Indexed for GeoSet {
    type Item = Member;

    fn slab(&mut self) -> &mut Slab<Member> {
        &mut self.members
    }

    fn index(&mut self, slot: u32) {
        self.long_name_bytes += self.members[slot].heap_bytes();
        let hash_of = name_hash(&self.members, &self.hasher);
        self.by_name.insert_unique(hash_of(&slot), slot, hash_of);
        self.by_score.insert(slot, &self.members);
    }

    fn release(&mut self, slot: u32) -> Member {
        let hash_of = name_hash(&self.members, &self.hasher);
        let found = self.by_name.find_entry(hash_of(&slot), |&it| it == slot);
        found.expect("a member is in the table").remove();
        super::shrink_if_sparse(&mut self.by_name, hash_of);
        self.by_score.remove(slot, &self.members);
        let member = self.members.remove(slot);
        self.long_name_bytes -= member.heap_bytes();
        member
    }
}

pub struct Mark {
    edits: u64,
    /// These say which parts there were.
    times: Option<()>,
    attributes: Option<()>,
    fences: Option<()>,
    stays: Option<()>,
    tombstones: Option<()>,
}

impl Undo for GeoSet {
    type Mark = Mark;

    fn begin(&mut self) -> Mark {
        self.members.open_journal();
        Mark {
            edits: self.edits,
            times: self.times.begin(),
            attributes: self.attributes.begin(),
            fences: self.fences.begin(),
            stays: self.stays.begin(),
            tombstones: self.tombstones.begin(),
        }
    }

    fn keep(&mut self) {
        self.members.close_journal();
        self.times.keep();
        self.attributes.keep();
        self.fences.keep();
        self.stays.keep();
        self.tombstones.keep();
    }

    fn undo(&mut self, mark: Mark) {
        self.undo_slots();
        self.edits = mark.edits;
        self.times.undo(mark.times);
        self.attributes.undo(mark.attributes);
        self.fences.undo(mark.fences);
        self.stays.undo(mark.stays);
        self.tombstones.undo(mark.tombstones);
    }
}

/// Hashes the name in a slot, for a table that stores neither names nor hashes.
fn name_hash(members: &Slab<Member>, hasher: &RandomState) -> impl Fn(&u32) -> u64 + Copy {
    move |&slot| hasher.hash_one(members[slot].name())
}
