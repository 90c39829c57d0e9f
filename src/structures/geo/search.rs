//! Best-first search over the score index.
//!
//! The search keeps a queue of spans, each with the best key that a member of it could have. It opens
//! the most promising one, halving it if it is long and measuring its members if not, and stops once no
//! span can better the matches it holds. A filter is tried first, since it is far cheaper than measuring.
//!
//! Bounds only decide what is skipped. The result is always the first `limit` matches by key and
//! then by name, as if every member had been measured.
//!
//! Time is O(log n) cells plus the members in and next to the result. Memory is the result and the
//! spans along the rim of the area opened so far.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use super::cell::Cell;
use super::filter::{Filter, Sieve};
use super::index::{Entry, Place, Span};
use super::member::Member;
use super::point::Point;
use super::set::GeoSet;
use super::shape::Shape;
use super::spans::cell_between;
use crate::structures::names::ByBytes;

/// Measuring this many members costs about as much as halving their span.
const SHORT_SPAN_ENTRIES: usize = 16;

/// A filter turns a member away in about this fraction of the time that measuring it takes.
const SIFTED_PER_VISIT: usize = 16;

/// Members at the same distance come in rising order of name, for `Farthest` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Nearest,
    Farthest,
    /// The set's own order, which lets a search stop at the first `limit` matches.
    Any,
}

#[derive(Clone, Copy, Debug)]
pub struct Search<'a> {
    pub center: Point,
    pub shape: Shape<'a>,
    pub filter: &'a Filter,
    pub order: Order,
    pub limit: usize,
    /// The distance and name of the previous page's last match. `Order::Any` ignores it.
    pub after: Option<(f64, &'a str)>,
    /// If this reaches 0, the search has given up, and its result is not to be used.
    pub visits_left: Option<&'a std::cell::Cell<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Match<'a> {
    pub slot: u32,
    pub member: &'a Member,
    pub distance_m: f64,
}

pub(super) struct Outcome<'a> {
    pub matches: Vec<Match<'a>>,
    /// How many cells and members were measured.
    #[cfg_attr(not(test), expect(dead_code))]
    pub visits: usize,
}

/// What a search orders by, lowest first: the distance, its negation, or the score.
#[derive(Clone, Copy)]
struct Key(f64);

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Key {}

/// Names are unique, so the fields after `name` never decide the order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate<'a> {
    key: Key,
    name: ByBytes<'a>,
    slot: u32,
    distance_m: Key,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QueuedSpan {
    best_key: Key,
    start: Place,
    end: Place,
}

impl GeoSet {
    pub fn search(&self, search: &Search) -> Vec<Match<'_>> {
        search.run(self).matches
    }
}

impl Search<'_> {
    pub(super) fn run<'a>(&self, set: &'a GeoSet) -> Outcome<'a> {
        let Some(sieve) = self.filter.sieve(set.attributes()) else {
            return Outcome { matches: Vec::new(), visits: 0 };
        };
        let mut walk = Walk {
            search: self,
            set,
            sieve,
            queue: BinaryHeap::new(),
            kept: BinaryHeap::new(),
            visits: 0,
        };
        if self.limit > 0 {
            walk.run();
        }
        let mut kept = walk.kept.into_vec();
        kept.sort_unstable();
        let to_match = |candidate: Candidate| Match {
            slot: candidate.slot,
            member: &set.members[candidate.slot],
            distance_m: candidate.distance_m.0,
        };
        Outcome { matches: kept.into_iter().map(to_match).collect(), visits: walk.visits }
    }

    fn key(&self, score: f64, distance_m: f64) -> Key {
        Key(match self.order {
            Order::Nearest => distance_m,
            Order::Farthest => -distance_m,
            Order::Any => score,
        })
    }

    /// A lower bound on the keys in `cell`, or `None` if it holds nothing for this page.
    fn best_key(&self, cell: &Cell, first_score: f64) -> Option<Key> {
        if !self.shape.may_overlap(self.center, cell) {
            return None;
        }
        let min_m = || cell.min_distance_m(self.center);
        let max_m = || cell.max_distance_m(self.center);
        match (self.order, self.after) {
            (Order::Nearest, Some((after_m, _))) if max_m() < after_m => None,
            (Order::Farthest, Some((after_m, _))) if min_m() > after_m => None,
            (Order::Nearest, _) => Some(Key(min_m())),
            (Order::Farthest, _) => Some(Key(-max_m())),
            (Order::Any, _) => Some(Key(first_score)),
        }
    }

    fn is_on_earlier_page(&self, distance_m: f64, name: &str) -> bool {
        match (self.order, self.after) {
            (Order::Nearest, Some((after_m, last))) => {
                (distance_m, ByBytes(name)) <= (after_m, ByBytes(last))
            }
            (Order::Farthest, Some((after_m, last))) => {
                (-distance_m, ByBytes(name)) <= (-after_m, ByBytes(last))
            }
            (Order::Any, _) | (_, None) => false,
        }
    }
}

/// A search in progress.
struct Walk<'a, 's> {
    search: &'s Search<'s>,
    set: &'a GeoSet,
    sieve: Sieve<'a>,
    /// The spans still to open, the most promising on top.
    queue: BinaryHeap<Reverse<QueuedSpan>>,
    /// The best matches so far, `limit` at most, the worst on top.
    kept: BinaryHeap<Candidate<'a>>,
    visits: usize,
}

impl Walk<'_, '_> {
    fn run(&mut self) {
        self.set.by_score.by_kind_of_score().into_iter().for_each(|span| self.enqueue(span));
        while let Some(Reverse(next)) = self.queue.pop()
            && !self.is_too_late(next.best_key)
            && !self.has_given_up()
        {
            self.open(next.start..next.end);
        }
        self.search
            .visits_left
            .inspect(|left| left.set(left.get().saturating_sub(self.visits as u64)));
    }

    fn enqueue(&mut self, span: Span) {
        let Some((first, last)) = self.set.by_score.end_scores(&span) else {
            return;
        };
        self.visits += 1;
        let cell = cell_between((first, last));
        if let Some(best_key) = self.search.best_key(&cell, first)
            && !self.is_too_late(best_key)
        {
            self.queue.push(Reverse(QueuedSpan { best_key, start: span.start, end: span.end }));
        }
    }

    fn open(&mut self, span: Span) {
        let index = &self.set.by_score;
        let is_filtered = !self.search.filter.is_empty();
        let short = SHORT_SPAN_ENTRIES * if is_filtered { SIFTED_PER_VISIT } else { 1 };
        if let Some(halves) = index.halve(&span, short) {
            return halves.into_iter().for_each(|half| self.enqueue(half));
        }
        // A crowd at one position cannot be halved, but it is already in the order of the result.
        let is_crowd = index.end_scores(&span).is_some_and(|(first, last)| first == last);
        let is_in_result_order = is_crowd || self.search.order == Order::Any;
        for (place, entry) in index.entries(span).enumerate() {
            self.visits += usize::from(is_filtered && place % SIFTED_PER_VISIT == 0);
            let is_too_late =
                self.sieve.passes(entry.slot) && self.measure(entry) == Verdict::TooLate;
            if is_too_late && is_in_result_order || self.has_given_up() {
                break;
            }
        }
    }

    fn measure(&mut self, entry: Entry) -> Verdict {
        self.visits += 1;
        let Search { center, shape, .. } = self.search;
        let point = Point::from_score(entry.score);
        let Some(distance_m) = shape.distance_if_inside(*center, point) else {
            return Verdict::NoMatch;
        };
        // Reading the name is likely to miss the cache, so the key alone is tried first.
        let key = self.search.key(entry.score, distance_m);
        if self.is_too_late(key) {
            return Verdict::TooLate;
        }
        let name = self.set.members[entry.slot].name();
        if self.search.is_on_earlier_page(distance_m, name) {
            return Verdict::NoMatch;
        }
        let candidate =
            Candidate { key, name: ByBytes(name), slot: entry.slot, distance_m: Key(distance_m) };
        if self.kept.len() < self.search.limit {
            self.kept.push(candidate);
            return Verdict::Kept;
        }
        match self.kept.peek_mut() {
            Some(mut worst) if candidate < *worst => {
                *worst = candidate;
                Verdict::Kept
            }
            _ => Verdict::TooLate,
        }
    }

    fn has_given_up(&self) -> bool {
        self.search.visits_left.is_some_and(|left| self.visits as u64 >= left.get())
    }

    /// Whether the result is already full of matches that come before `key`.
    fn is_too_late(&self, key: Key) -> bool {
        let is_full = self.kept.len() >= self.search.limit;
        is_full && self.kept.peek().is_some_and(|worst| worst.key < key)
    }
}

#[derive(PartialEq)]
enum Verdict {
    Kept,
    NoMatch,
    /// A match, but after `limit` others.
    TooLate,
}
