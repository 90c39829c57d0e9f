//! The union, intersection and difference of sets.

use either::Either;
use foldhash::HashMap;
use itertools::Itertools;
use prost_types::Duration;

use super::writes::{self, change_members, remove_slots, tombstone_expiry_ms};
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Access, Indirect, Keys};
use crate::engine::value::{MEMBER_BYTES, Value};
use crate::engine::{Context, check};
use crate::structures::geo::{self, GeoSet, Times};

const SOURCES_MAX: usize = 1024;

type Scored<'a> = (&'a str, f64);

/// A set, which may be missing, and its weight.
#[derive(Clone, Copy)]
struct Source<'a>(Option<&'a GeoSet>, f64);

impl<'a> Source<'a> {
    fn len(self) -> usize {
        self.0.map_or(0, GeoSet::len)
    }

    fn score(self, name: &str) -> Option<f64> {
        self.0?.score(name)
    }

    fn members(self) -> impl Iterator<Item = Scored<'a>> {
        let members = self.0.into_iter().flat_map(|set| set.by_rank(0..set.len()));
        members.map(|(_, member)| (member.name(), member.score()))
    }
}

fn or_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

impl Aggregate {
    fn term(self, score: f64, weight: f64) -> f64 {
        if self == Self::Count { weight } else { score * weight }
    }

    fn join(self, so_far: f64, term: f64) -> f64 {
        match self {
            Self::Unspecified | Self::Sum | Self::Count => or_zero(so_far + term),
            Self::Min => so_far.min(term),
            Self::Max => so_far.max(term),
        }
    }
}

/// Takes members until there is one more than can fit, which is enough to have them refused.
fn take_within_memory<'a>(
    context: &Context,
    members: impl Iterator<Item = Scored<'a>>,
) -> Result<Vec<Scored<'a>>> {
    let most = context.growth.get().fits(MEMBER_BYTES).saturating_add(1);
    let taken = Vec::from_iter(members.take(most as usize));
    context.grow(|| taken.iter().map(|(name, _)| MEMBER_BYTES + name.len() as u64).sum())?;
    Ok(taken)
}

fn union<'a>(
    context: &Context,
    sources: &[Source<'a>],
    aggregate: Aggregate,
) -> Result<Vec<Scored<'a>>> {
    let most = context.growth.get().fits(MEMBER_BYTES);
    let mut members: Vec<Scored> = Vec::new();
    let mut places: HashMap<&str, usize> = HashMap::default();
    let terms = sources.iter().flat_map(|source| {
        source.members().map(|(name, score)| (name, or_zero(aggregate.term(score, source.1))))
    });
    for (name, term) in terms {
        let place = *places.entry(name).or_insert(members.len());
        match members.get_mut(place) {
            Some((_, score)) => *score = aggregate.join(*score, term),
            None => members.push((name, term)),
        }
        if members.len() as u64 > most {
            break;
        }
    }
    context.grow(|| MEMBER_BYTES * members.len() as u64).map(|()| members)
}

impl GeoServiceCombineRequest {
    fn sets<'a>(&self, context: &'a Context) -> impl Iterator<Item = &'a GeoSet> {
        self.sources.iter().filter_map(|source| context.geo(&source.key).ok()?)
    }

    fn members<'a>(&self, context: &'a Context) -> Result<impl Iterator<Item = Scored<'a>>> {
        let source = |it: &WeightedSet| Ok(Source(context.geo(&it.key)?, it.weight.unwrap_or(1.0)));
        let mut sources: Vec<Source> = self.sources.iter().map(source).collect::<Result<_>>()?;
        let operation = self.operation();
        let aggregate = self.aggregate();
        if operation != SetOperation::Difference {
            // The smallest bounds an intersection. Redis adds in this order too, and so rounds alike.
            sources.sort_by_key(|source| source.len());
        }
        if operation == SetOperation::Union {
            return Ok(Either::Left(union(context, &sources, aggregate)?.into_iter()));
        }
        let first = sources.remove(0);
        Ok(Either::Right(first.members().filter_map(move |(name, score)| {
            if operation == SetOperation::Difference {
                return sources.iter().all(|it| it.score(name).is_none()).then_some((name, score));
            }
            let join = |so_far, source: &Source| {
                Some(aggregate.join(so_far, aggregate.term(source.score(name)?, source.1)))
            };
            Some((name, sources.iter().try_fold(or_zero(aggregate.term(score, first.1)), join)?))
        })))
    }

    fn replace(&self, context: &mut Context) -> Result<usize> {
        let mut stored = GeoSet::default();
        for (name, score) in take_within_memory(context, self.members(context)?)? {
            stored.insert(name, score, Times::default());
        }
        let count = stored.len();
        if count == 0 {
            context.remove(&self.destination);
        } else {
            context.put(&self.destination, Value::Geo(stored.into()));
        }
        Ok(count)
    }

    /// Makes only the changes, so a sweep of stale members takes next to no memory.
    fn change_in_place(&self, context: &mut Context) -> Result<usize> {
        let Some(set) = context.geo(&self.destination)? else { return self.replace(context) };
        let mut stays = Vec::new();
        let mut count = 0;
        let is_change = |&(name, score): &Scored| {
            count += 1;
            let Some(slot) = set.slot_of(name) else { return true };
            stays.resize(stays.len().max(slot as usize + 1), false);
            stays[slot as usize] = true;
            set.member(slot).score() != score
        };
        let changes = take_within_memory(context, self.members(context)?.filter(is_change))?;
        let changes = Vec::from_iter(changes.into_iter().map(|it| geo::Member::new(it.0, it.1)));
        let slots = set.by_rank(0..set.len()).map(|(slot, _)| slot);
        let gone = Vec::from_iter(slots.filter(|&slot| stays.get(slot as usize) != Some(&true)));

        let remember_until_ms = tombstone_expiry_ms(context);
        change_members(context, &self.destination, |set, events| {
            remove_slots(set, events, &gone, remember_until_ms);
            for member in &changes {
                let name = member.name();
                let times = set.slot_of(name).map(|slot| set.times(slot)).unwrap_or_default();
                events.track(set, name, "move", |set| _ = set.insert(name, member.score(), times));
            }
        })?;
        // As for a key that was replaced, WATCH sees this even if no member changed.
        context.reinsert(&self.destination, &self.destination, |it| it.deadline_ms = None);
        Ok(count)
    }

    pub fn is_in_place(&self) -> bool {
        self.sources.iter().any(|source| source.key == self.destination)
    }
}

impl Handler for GeoServiceCombineRequest {
    type Response = GeoServiceCombineResponse;

    fn keys(&self) -> Keys<'_> {
        let sources = Keys::read_all("sources.key", self.sources.iter().map(|it| &it.key));
        sources.and("destination", [&self.destination], Access::Write, Indirect::Fences)
    }

    fn check(&self) -> Result<()> {
        let operation = check::known::<SetOperation>("operation", self.operation)?;
        check::require(operation != SetOperation::Unspecified, "operation", "is required")?;
        let aggregate = check::known::<Aggregate>("aggregate", self.aggregate)?;
        let weighs = operation != SetOperation::Difference;
        let fault = "cannot go with a difference";
        check::require(weighs || aggregate == Aggregate::Unspecified, "aggregate", fault)?;
        check::not_empty("sources", &self.sources)?;
        if self.sources.len() > SOURCES_MAX {
            let found = format!("{} items", self.sources.len());
            return Err(Error::too_large("sources", found, SOURCES_MAX));
        }
        check::each("sources", &self.sources, |source| {
            check::require(weighs || source.weight.is_none(), "weight", fault)?;
            check::require(!source.weight().is_nan(), "weight", "is NaN")
        })?;
        Ok(())
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.destination, self.ttl?))
    }

    fn amplifies(&self) -> bool {
        true
    }

    fn growth(&self, context: &Context) -> u64 {
        let sets = self.sets(context).unique_by(|&set| std::ptr::from_ref(set));
        let mut sizes = sets.map(|set| 2 * set.heap_bytes() as u64);
        match self.operation() {
            SetOperation::Intersection => sizes.min().unwrap_or(0),
            SetOperation::Difference => sizes.next().unwrap_or(0),
            SetOperation::Union | SetOperation::Unspecified => sizes.sum(),
        }
    }

    fn effort(&self, context: &Context) -> Effort {
        let members: usize = self.sets(context).map(GeoSet::len).sum();
        let first = self.sets(context).next().map_or(0, GeoSet::len);
        let lookups = Effort::of(first) * self.sources.len() as u64;
        lookups + Effort::of(members) * 4 + writes::effort(context, &self.destination, members)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let stored =
            if self.is_in_place() { self.change_in_place(context) } else { self.replace(context) };
        ready(GeoServiceCombineResponse { stored: Some(stored? as u64) })
    }
}
