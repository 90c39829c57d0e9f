//! A set's members in order of score, then name.
//!
//! **Layout.** A list of leaves, each a sorted array of 12-byte (score, slot) entries. Names stay
//! in the slab and are read only to break ties. The list repeats each leaf's last entry, so finding
//! a leaf does not touch the others.
//!
//! **Invariants.** A leaf has from 1 to `LEAF_ENTRIES_MAX` entries, all ordered before those of the
//! next leaf. Each entry's slot is in use. Where leaves end depends on history, so it must never
//! reach a result.
//!
//! **Costs.** An insert or removal is two binary searches and a shift within one leaf; the rare
//! split or merge shifts the list as well. Ranks are sums of leaf lengths, one per 180 members or
//! so, which spares writes from keeping counts.

use std::cmp::Ordering;
use std::ops::Range;

use super::member::Member;
use crate::structures::names::ByBytes;
use crate::structures::slab::Slab;

/// Tests use small leaves, so that small sets split and merge them.
const LEAF_ENTRIES_MAX: usize = if cfg!(test) { 16 } else { 256 };

/// Leaves grow by this much at most, because doubling would leave a third of the index unused.
const LEAF_GROWTH: usize = LEAF_ENTRIES_MAX / 8;

#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
pub(super) struct Entry {
    pub score: f64,
    pub slot: u32,
}

impl Entry {
    pub fn new(slot: u32, member: &Member) -> Entry {
        let score = member.score();
        Entry { score, slot }
    }

    fn compare(self, other: Entry, members: &Slab<Member>) -> Ordering {
        let name = |entry: Entry| ByBytes(members[entry.slot].name());
        let score = self.score;
        let other_score = other.score;
        let by_score = score.total_cmp(&other_score);
        by_score.then_with(|| name(self).cmp(&name(other)))
    }
}

/// The place of an entry, or the end of the index. A write invalidates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    leaf: usize,
    offset: usize,
}

/// Consecutive entries.
pub(super) type Span = Range<Place>;

#[derive(Clone, Debug)]
struct Leaf {
    last: Entry,
    entries: Vec<Entry>,
}

impl Leaf {
    fn new(entries: Vec<Entry>) -> Leaf {
        let last = entries[entries.len() - 1];
        Leaf { last, entries }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct ScoreIndex {
    leaves: Vec<Leaf>,
}

impl ScoreIndex {
    pub fn build(members: &Slab<Member>) -> ScoreIndex {
        let mut entries = Vec::with_capacity(members.len());
        let slots = members.iter_from(0);
        entries.extend(slots.map(|(slot, member)| Entry::new(slot, member)));
        entries.sort_unstable_by(|a, b| a.compare(*b, members));
        // Full leaves would all split on the first writes.
        let leaves = entries.chunks(LEAF_ENTRIES_MAX * 3 / 4);
        let leaves = leaves.map(|entries| Leaf::new(entries.to_vec())).collect();
        ScoreIndex { leaves }
    }

    /// Adds the member that is in `slot`.
    pub fn insert(&mut self, slot: u32, members: &Slab<Member>) {
        let entry = Entry::new(slot, &members[slot]);
        if self.leaves.is_empty() {
            self.leaves = vec![Leaf::new(vec![entry])];
            return;
        }
        let mut place = self.partition(self.all(), |other| other.compare(entry, members).is_lt());
        if place.leaf == self.leaves.len() {
            place.leaf -= 1;
            place.offset = self.leaves[place.leaf].entries.len();
            self.leaves[place.leaf].last = entry;
        }
        let entries = &mut self.leaves[place.leaf].entries;
        if entries.len() == entries.capacity() {
            entries.reserve_exact(entries.len().min(LEAF_GROWTH));
        }
        entries.insert(place.offset, entry);
        if entries.len() > LEAF_ENTRIES_MAX {
            self.split(place.leaf);
        }
    }

    /// Removes the member in `slot`, which must still have the score it was added with.
    pub fn remove(&mut self, slot: u32, members: &Slab<Member>) {
        let entry = Entry::new(slot, &members[slot]);
        let place = self.partition(self.all(), |other| other.compare(entry, members).is_lt());
        let leaf = &mut self.leaves[place.leaf];
        let removed = leaf.entries.remove(place.offset);
        debug_assert!(removed.slot == slot);
        let Some(&last) = leaf.entries.last() else {
            self.remove_leaf(place.leaf);
            return;
        };
        leaf.last = last;
        if leaf.entries.capacity() > leaf.entries.len() + 2 * LEAF_GROWTH {
            leaf.entries.shrink_to(leaf.entries.len() + LEAF_GROWTH);
        }
        self.merge_if_small(place.leaf);
        self.merge_if_small(place.leaf.saturating_sub(1));
    }

    pub fn all(&self) -> Span {
        let start_of = |leaf| Place { leaf, offset: 0 };
        start_of(0)..start_of(self.leaves.len())
    }

    /// The first place where `is_before` is false. It must be true before `span` and false after.
    pub fn partition(&self, span: Span, is_before: impl Fn(Entry) -> bool) -> Place {
        let candidates = &self.leaves[span.start.leaf..span.end.leaf];
        let leaf = span.start.leaf + candidates.partition_point(|leaf| is_before(leaf.last));
        let offset = self
            .leaves
            .get(leaf)
            .map_or(0, |leaf| leaf.entries.partition_point(|&entry| is_before(entry)));
        Place { leaf, offset }
    }

    /// The entries of `span`, or none if it runs backwards.
    pub fn entries(&self, span: Span) -> impl DoubleEndedIterator<Item = Entry> {
        let Range { start, end } = span;
        (start.leaf..self.leaves.len().min(end.leaf + 1)).flat_map(move |leaf| {
            let entries = &self.leaves[leaf].entries;
            let from = if leaf == start.leaf { start.offset } else { 0 };
            let to = if leaf == end.leaf { end.offset } else { entries.len() };
            entries.get(from..to).unwrap_or_default().iter().copied()
        })
    }

    pub fn rank_of(&self, place: Place) -> usize {
        let earlier = self.leaves[..place.leaf].iter();
        earlier.map(|leaf| leaf.entries.len()).sum::<usize>() + place.offset
    }

    /// The place of the entry at `rank`, or the end if there is none.
    pub fn place_of(&self, rank: usize) -> Place {
        let mut offset = rank;
        for (leaf, Leaf { entries, .. }) in self.leaves.iter().enumerate() {
            if offset < entries.len() {
                return Place { leaf, offset };
            }
            offset -= entries.len();
        }
        self.all().end
    }

    fn split(&mut self, leaf: usize) {
        let (lower, upper) = self.leaves[leaf].entries.split_at(LEAF_ENTRIES_MAX / 2);
        let lower = Leaf::new(lower.to_vec());
        let upper = Leaf::new(upper.to_vec());
        self.leaves[leaf] = lower;
        self.leaves.insert(leaf + 1, upper);
    }

    /// Joins `leaf` and the next one if they would fill half a leaf at most.
    fn merge_if_small(&mut self, leaf: usize) {
        if let [lower, upper, ..] = &self.leaves[leaf..]
            && lower.entries.len() + upper.entries.len() <= LEAF_ENTRIES_MAX / 2
        {
            self.leaves[leaf] = Leaf::new([&lower.entries[..], &upper.entries[..]].concat());
            self.remove_leaf(leaf + 1);
        }
    }

    fn remove_leaf(&mut self, leaf: usize) {
        self.leaves.remove(leaf);
        if self.leaves.len() < self.leaves.capacity() / 4 {
            self.leaves.shrink_to_fit();
        }
    }
}
