//! Adding, moving and removing members, with the events that follow from it.
//!
//! On a set with fences, a request is worked out in full before anything changes, so that it can
//! still be refused.

use foldhash::HashMap;
use itertools::Itertools;
use prost_types::Duration;

use super::events::Events;
use super::point;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Effect, Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::{Context, check};
use crate::structures::geo::{GeoSet, Times};
use crate::structures::stream::Allowance;

#[derive(Clone, Copy)]
struct Write<'a> {
    name: &'a str,
    score: f64,
    times: Times,
}

#[derive(Default)]
struct Counts {
    added: u64,
    changed: u64,
    /// How many members met the conditions, changed or not.
    written: u64,
    stale: u64,
}

/// Leaves out the writes that are not to be made, and notes the events of the rest.
fn sift(
    set: &GeoSet,
    writes: &mut Vec<Write>,
    (only_if, only_when): (Presence, Comparison),
    events: &mut Events,
) -> Result<u64> {
    let mut latest = HashMap::with_capacity_and_hasher(writes.len(), <_>::default());
    let mut stale = 0;
    writes.retain(|write| {
        let old = latest.get(write.name).copied().or_else(|| set.get(write.name));
        let is_allowed = check::allows(only_if, old.is_some())
            && old.is_none_or(|it| check::compares(only_when, write.score, it.0));
        let is_stale = write.times.observed_ms.is_some()
            && write.times.observed_ms < old.and_then(|it| it.1.observed_ms);
        stale += u64::from(is_allowed && is_stale);
        let is_made = is_allowed && !is_stale && events.check_size().is_ok();
        if is_made {
            events.note(set.fences(), write.name, [old.map(|it| it.0), Some(write.score)], "move");
            latest.insert(write.name, (write.score, write.times));
        }
        is_made
    });
    events.check_size().map(|()| stale)
}

fn store(
    context: &mut Context,
    key: &str,
    mut writes: Vec<Write>,
    conditions: (Presence, Comparison),
) -> Result<Counts> {
    let mut counts = Counts::default();
    let mut events = Events::of(key);
    let empty = GeoSet::default();
    let set = context.geo(key)?.unwrap_or(&empty);
    let is_plain = conditions == Default::default() && set.fences().is_empty();
    if !is_plain || writes.iter().any(|it| it.times.observed_ms.is_some()) {
        counts.stale = sift(set, &mut writes, conditions, &mut events)?;
        events.check(context)?;
    }
    if !writes.is_empty() {
        let set = context.geo_or_new(key)?;
        for Write { name, score, times } in writes {
            let old = set.insert_timed(name, score, times);
            counts.added += u64::from(old.is_none());
            counts.changed += u64::from(old != Some(score));
            counts.written += 1;
        }
    }
    events.publish(context);
    Ok(counts)
}

/// A set goes with its last member or fence.
pub(super) fn remove_if_bare(context: &mut Context, key: &str) {
    if context.geo(key).ok().flatten().is_some_and(|set| set.is_empty() && set.fences().is_empty())
    {
        context.remove(key);
    }
}

/// Removes the members whose time has come, while the allowance lasts.
pub(in crate::engine) fn expire_members(
    context: &mut Context,
    key: &str,
    allowance: &mut Allowance,
) {
    let now_ms = context.now_ms();
    while !allowance.is_spent()
        && let Ok(Some(set)) = context.geo_mut(key)
        && let Some((_, member)) = set.first_to_expire().filter(|it| it.0 <= now_ms)
    {
        let member = member.clone();
        let mut events = Events::of(key);
        events.note(set.fences(), member.name(), [Some(member.score()), None], "expiry");
        set.remove(member.name());
        allowance.spend(events.bytes() as u32);
        events.publish(context);
    }
    remove_if_bare(context, key);
}

/// At worst, every fence must be tested for each member.
pub(in crate::engine) fn effort_to_move(set: &GeoSet, members: usize) -> Effort {
    Effort::of(4 + set.fences().test_cost() / 2) * members as u64
}

pub(super) fn effort(context: &Context, key: &str, members: usize) -> Effort {
    context.geo(key).ok().flatten().map_or(Effort::NONE, |set| effort_to_move(set, members))
}

impl NewMember {
    fn write(&self, now_ms: u64) -> Result<Write<'_>> {
        let times = Times {
            expires_ms: self
                .ttl
                .map(check::ttl_ms)
                .transpose()?
                .map(|ms| check::deadline_after(now_ms, ms)),
            observed_ms: self
                .observed_time
                .map(|it| check::timestamp_ms("observed_time", it))
                .transpose()?,
        };
        Ok(Write { name: &self.name, score: point("position", self.position)?.score(), times })
    }
}

impl Handler for GeoServiceAddRequest {
    type Response = GeoServiceAddResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::Fences)
    }

    fn check(&self) -> Result<()> {
        check::known::<Presence>("only_if", self.only_if)?;
        check::not_empty("members", &self.members)?;
        check::each("members", &self.members, |member| {
            check::name("name", &member.name)?;
            member.write(0).map(drop)
        })?;
        Ok(())
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn effort(&self, context: &Context) -> Effort {
        effort(context, &self.key, self.members.len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let writes =
            check::each("members", &self.members, |member| member.write(context.now_ms()))?;
        let Counts { added, changed, stale, .. } =
            store(context, &self.key, writes, (self.only_if(), Comparison::Unspecified))?;
        ready(GeoServiceAddResponse {
            added: Some(added),
            changed: Some(changed),
            stale: Some(stale),
        })
    }
}

impl Handler for SetScoresRequest {
    type Response = SetScoresResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::Fences)
    }

    fn check(&self) -> Result<()> {
        check::comparable(self.only_if, self.only_when)?;
        check::not_empty("members", &self.members)?;
        check::each("members", &self.members, |member| {
            check::name("name", &member.name)?;
            check::require(!member.score.is_nan(), "score", "is NaN")
        })?;
        check::require(
            !self.increment || self.members.len() == 1,
            "increment",
            "takes exactly one member",
        )
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn effort(&self, context: &Context) -> Effort {
        effort(context, &self.key, self.members.len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let mut members: Vec<_> = self
            .members
            .iter()
            .map(|it| Write { name: &it.name, score: it.score, times: Times::default() })
            .collect();
        let mut sum = None;
        if self.increment
            && let [Write { name, score, .. }] = &mut members[..]
        {
            let old = context.geo(&self.key)?.and_then(|set| set.score(name));
            *score += old.filter(|_| self.only_if() != Presence::Absent).unwrap_or(0.0);
            check::require(!score.is_nan(), "members[0].score", "would make the score NaN")?;
            sum = Some(*score);
        }
        let counts = store(context, &self.key, members, (self.only_if(), self.only_when()))?;
        ready(SetScoresResponse {
            added: Some(counts.added),
            changed: Some(counts.changed),
            score: sum.filter(|_| counts.written > 0),
        })
    }
}

impl Handler for RemoveRequest {
    type Response = RemoveResponse;

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::Fences)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("names", &self.names)
    }

    fn effort(&self, context: &Context) -> Effort {
        effort(context, &self.key, self.names.len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let mut events = Events::of(&self.key);
        if let Some(set) = context.geo(&self.key)?.filter(|set| !set.fences().is_empty()) {
            for name in self.names.iter().unique() {
                events.note(set.fences(), name, [set.score(name), None], "removal");
                events.check_size()?;
            }
        }
        events.check(context)?;
        let set = context.geo_mut(&self.key)?;
        let removed =
            set.map_or(0, |set| self.names.iter().filter_map(|name| set.remove(name)).count());
        events.publish(context);
        remove_if_bare(context, &self.key);
        ready(RemoveResponse { removed: Some(removed as u64) })
    }
}
