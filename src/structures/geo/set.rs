//! A sorted set of named scores.
//!
//! **Layout.** Members live in a slab, which is all that a checkpoint saves. Two indexes hold slot
//! numbers and are rebuilt on loading: a hash table by name, and the score index.
//!
//! **Invariants.** Every member is in each index exactly once, and names are unique. The hash table
//! is never iterated, so its random seed reaches no result.
//!
//! **Costs.** Finding a name is O(1) and a write O(log n). A member takes 32 bytes in the slab,
//! 6 to 12 in the table and about 14 in the score index, plus its name if that is over 24 bytes.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::LazyLock;

use bytes::Bytes;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::index::{Entry, ScoreIndex};
use super::member::Member;
use super::{Fences, Times, TimesChunk, Timetable};
use crate::structures::slab::{Chunk, Slab};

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
    times: Option<Box<Timetable>>,
    fences: Option<Box<Fences>>,
}

/// What changed in a set since the last checkpoint. `None` is a part that is gone.
#[derive(Debug)]
pub struct GeoChanges {
    pub chunks: Vec<(u32, Option<TimedChunk>)>,
    pub fences: BTreeMap<u64, Option<Bytes>>,
}

type TimedChunk = (Chunk<Member>, Option<TimesChunk>);

impl GeoSet {
    /// Indexes members loaded from disk, whose names must be unique. Marks nothing as changed.
    pub fn from_slab(members: Slab<Member>) -> GeoSet {
        let mut set = GeoSet {
            by_score: ScoreIndex::build(&members),
            by_name: HashTable::with_capacity(members.len()),
            members,
            ..GeoSet::default()
        };
        let hash_of = name_hash(&set.members, &set.hasher);
        for (slot, member) in set.members.iter_from(0) {
            set.by_name.insert_unique(hash_of(&slot), slot, hash_of);
            set.long_name_bytes += member.heap_bytes();
        }
        set
    }

    /// Gives a loaded set the rest of what was saved with it.
    pub fn with(self, times: Option<Box<Timetable>>, fences: Option<Box<Fences>>) -> Self {
        Self { times, fences, ..self }
    }

    pub fn fences(&self) -> &Fences {
        static NONE: LazyLock<Fences> = LazyLock::new(Fences::default);
        self.fences.as_deref().unwrap_or(&NONE)
    }

    pub fn fence_bytes(&self) -> usize {
        self.fences.as_deref().map_or(0, Fences::heap_bytes)
    }

    /// What the names that do not fit in their members take.
    pub fn long_name_bytes(&self) -> usize {
        self.long_name_bytes
    }

    pub fn fences_mut(&mut self) -> &mut Fences {
        self.fences.get_or_insert_default()
    }

    pub fn get(&self, name: &str) -> Option<(f64, Times)> {
        let slot = self.slot_of(name)?;
        Some((
            self.members[slot].score(),
            self.times.as_ref().map(|it| it.get(slot)).unwrap_or_default(),
        ))
    }

    /// The member that expires first, and when.
    pub fn first_to_expire(&self) -> Option<(u64, &Member)> {
        let (expires_ms, slot) = self.times.as_ref()?.first_expiry()?;
        Some((expires_ms, &self.members[slot]))
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Whether adding or removing so many members may rebuild the table of names, in O(n).
    pub fn may_rehash_within(&self, changes: usize) -> bool {
        let capacity = self.by_name.capacity();
        self.len() + changes > capacity || self.len().saturating_sub(changes) < capacity / 8
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn score(&self, name: &str) -> Option<f64> {
        Some(self.members[self.slot_of(name)?].score())
    }

    /// Adds a member or moves it, with no times, and returns the score it had.
    pub fn insert(&mut self, name: &str, score: f64) -> Option<f64> {
        self.insert_timed(name, score, Times::default())
    }

    pub fn insert_timed(&mut self, name: &str, score: f64, times: Times) -> Option<f64> {
        let Some(slot) = self.slot_of(name) else {
            let slot = self.add(Member::new(name, score));
            self.set_times(slot, times);
            return None;
        };
        let old_score = self.members[slot].score();
        if old_score != score {
            self.by_score.remove(slot, &self.members);
            self.members.get_mut(slot).set_score(score);
            self.by_score.insert(slot, &self.members);
        }
        self.set_times(slot, times);
        Some(old_score)
    }

    /// Removes a member, and returns the score it had.
    pub fn remove(&mut self, name: &str) -> Option<f64> {
        let is_named = |&slot: &u32| self.members[slot].name() == name;
        let found = self.by_name.find_entry(self.hasher.hash_one(name), is_named);
        let (slot, _) = found.ok()?.remove();
        self.by_score.remove(slot, &self.members);
        self.set_times(slot, Times::default());
        let member = self.members.remove(slot);
        self.long_name_bytes -= member.heap_bytes();
        if self.by_name.len() < self.by_name.capacity() / 8 {
            let hash_of = name_hash(&self.members, &self.hasher);
            self.by_name.shrink_to(2 * self.by_name.len(), hash_of);
        }
        Some(member.score())
    }

    /// The rank of the first member for which `is_before` is false.
    pub fn partition_point(&self, is_before: impl Fn(&Member) -> bool) -> usize {
        let is_before = |entry: Entry| is_before(&self.members[entry.slot]);
        let place = self.by_score.partition(self.by_score.all(), is_before);
        self.by_score.rank_of(place)
    }

    /// The members at those of `ranks` that exist, ordered by score and then by name.
    pub fn by_rank(&self, ranks: Range<usize>) -> impl DoubleEndedIterator<Item = &Member> {
        let span = self.by_score.place_of(ranks.start)..self.by_score.place_of(ranks.end);
        let entries = self.by_score.entries(span);
        entries.map(|entry| &self.members[entry.slot])
    }

    /// The members in `slot` and above. A member keeps its slot when it moves, so a scan in steps
    /// meets exactly once every member that is there throughout.
    pub fn scan_from(&self, slot: u32) -> impl Iterator<Item = (u32, &Member)> {
        self.members.iter_from(slot)
    }

    pub fn take_dirty(&mut self) -> GeoChanges {
        let times = |number| self.times.as_ref().and_then(|it| it.chunk(number));
        let chunks = self
            .members
            .take_dirty()
            .into_iter()
            .map(|(number, it)| (number, it.map(|it| (it, times(number)))));
        GeoChanges {
            chunks: chunks.collect(),
            fences: self.fences.as_deref_mut().map(Fences::take_dirty).unwrap_or_default(),
        }
    }

    pub fn mark_all_dirty(&mut self) {
        self.members.mark_all_dirty();
        self.fences.iter_mut().for_each(|fences| fences.mark_all_dirty());
    }

    /// An estimate, in constant time.
    pub fn heap_bytes(&self) -> usize {
        let rare = self.times.as_deref().map_or(0, Timetable::heap_bytes) + self.fence_bytes();
        FIXED_BYTES + self.len() * MEMBER_BYTES + self.long_name_bytes + rare
    }

    fn set_times(&mut self, slot: u32, times: Times) {
        let may_change = self.times.is_some() || times != Times::default();
        if may_change && self.times.get_or_insert_default().set(slot, times) {
            // They are saved with the member's chunk.
            self.members.get_mut(slot);
        }
    }

    fn slot_of(&self, name: &str) -> Option<u32> {
        let is_named = |&slot: &u32| self.members[slot].name() == name;
        let slot = self.by_name.find(self.hasher.hash_one(name), is_named);
        slot.copied()
    }

    fn add(&mut self, member: Member) -> u32 {
        self.long_name_bytes += member.heap_bytes();
        let slot = self.members.insert(member);
        let hash_of = name_hash(&self.members, &self.hasher);
        self.by_name.insert_unique(hash_of(&slot), slot, hash_of);
        self.by_score.insert(slot, &self.members);
        slot
    }
}

/// Hashes the name in a slot, for a table that stores neither names nor hashes.
fn name_hash(members: &Slab<Member>, hasher: &RandomState) -> impl Fn(&u32) -> u64 + Copy {
    move |&slot| hasher.hash_one(members[slot].name())
}
