//! Adding, moving and removing members, with the events that follow from it.

use prost_types::Duration;

use super::attributes::{TextMap, check_attributes, make_room};
use super::events::Events;
use super::point;
use super::ranks::effort_to_rank;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Effect, Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::{Context, check};
use crate::structures::geo::{GeoSet, TOMBSTONE_BYTES, Times, Tombstone};

/// Tombstones expire in steps of this, so that they do not need a record each.
const TOMBSTONE_STEP_MS: u64 = 10_000;

#[derive(Clone, Copy)]
struct Write<'a> {
    name: &'a str,
    score: f64,
    times: Times,
    attributes: &'a TextMap,
}

#[derive(Default)]
struct Counts {
    added: u64,
    changed: u64,
    /// How many members met the conditions, changed or not.
    written: u64,
    stale: u64,
}

/// Lets `change` alter a set, which is created if needed, and publishes the events. If those cannot be
/// published, nothing changes.
pub(super) fn change_members<T>(
    context: &mut Context,
    key: &str,
    change: impl FnOnce(&mut GeoSet, &mut Events) -> T,
) -> Result<T> {
    let has_fences = context.geo(key)?.is_some_and(|set| !set.fences().is_empty());
    let run = |context: &mut Context| {
        let mut events = Events::of(key, context.now_ms());
        let changed = change(context.geo_or_new(key)?, &mut events);
        events.check(context)?;
        events.publish(context);
        context.hide_if_bare(key);
        Ok(changed)
    };
    if has_fences { context.atomically(run) } else { run(context) }
}

fn store(
    context: &mut Context,
    key: &str,
    writes: &[Write],
    (only_if, only_when): (Presence, Comparison),
) -> Result<Counts> {
    make_room(context, key, writes.iter().map(|it| it.attributes))?;
    let now_ms = context.now_ms();
    let is_plain = (only_if, only_when) == Default::default();
    change_members(context, key, |set, events| {
        let mut counts = Counts::default();
        for &Write { name, score, times, attributes } in writes {
            if !is_plain {
                let old = set.score(name);
                if !check::allows(only_if, old.is_some())
                    || old.is_some_and(|old| !check::compares(only_when, score, old))
                {
                    continue;
                }
            }
            if times.observed_ms.is_some_and(|observed_ms| is_stale(set, name, observed_ms, now_ms))
            {
                counts.stale += 1;
                continue;
            }
            let has_moved = attributes.is_empty() || set.score(name) != Some(score);
            let old =
                events.track(set, name, if has_moved { "move" } else { "attributes" }, |set| {
                    let (slot, old) = set.insert(name, score, times);
                    attributes
                        .iter()
                        .for_each(|(name, it)| _ = set.set_attribute(slot, name, Some(it)));
                    old
                });
            counts.added += u64::from(old.is_none());
            counts.changed += u64::from(old != Some(score));
            counts.written += 1;
        }
        counts
    })
}

/// The last position of a member that has gone is stale too, since it may be sent twice.
fn is_stale(set: &GeoSet, name: &str, observed_ms: u64, now_ms: u64) -> bool {
    match set.slot_of(name) {
        Some(slot) => Some(observed_ms) < set.times(slot).observed_ms,
        None => Some(observed_ms) <= set.tombstones().observed_ms(name, now_ms),
    }
}

/// When a tombstone that is made now expires. `None` if the format has none.
pub(super) fn tombstone_expiry_ms(context: &Context) -> Option<u64> {
    let kept_ms = context.version().tombstone_ms()?;
    Some((context.now_ms() + kept_ms).next_multiple_of(TOMBSTONE_STEP_MS))
}

/// Remembers the later of the member's `observed_time` and that of its removal. Returns whether it was there.
pub(super) fn remove_member(
    set: &mut GeoSet,
    name: &str,
    observed_ms: Option<u64>,
    remember_until_ms: Option<u64>,
) -> bool {
    let slot = set.slot_of(name);
    let observed_ms = observed_ms.max(slot.and_then(|slot| set.times(slot).observed_ms));
    slot.inspect(|&slot| set.remove(slot));
    if let Some((observed_ms, expires_ms)) = observed_ms.zip(remember_until_ms) {
        set.put_tombstone(Tombstone { name: name.into(), observed_ms, expires_ms });
    }
    slot.is_some()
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
        let score = point("position", self.position)?.score();
        Ok(Write { name: &self.name, score, times, attributes: &self.attributes })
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
            check_attributes(&member.attributes)?;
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
            store(context, &self.key, &writes, (self.only_if(), Comparison::Unspecified))?;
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
        let attributes = &TextMap::new();
        let mut members: Vec<_> = self
            .members
            .iter()
            .map(|it| Write {
                name: &it.name,
                score: it.score,
                times: Times::default(),
                attributes,
            })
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
        let counts = store(context, &self.key, &members, (self.only_if(), self.only_when()))?;
        ready(SetScoresResponse {
            added: Some(counts.added),
            changed: Some(counts.changed),
            score: sum.filter(|_| counts.written > 0),
        })
    }
}

/// Removes members that no request names, with their events.
pub(super) fn remove_slots(
    set: &mut GeoSet,
    events: &mut Events,
    slots: &[u32],
    remember_until_ms: Option<u64>,
) {
    for &slot in slots {
        let member = set.member(slot).clone();
        events.track(set, member.name(), "removal", |set| {
            remove_member(set, member.name(), None, remember_until_ms)
        });
    }
}

impl RemoveRequest {
    fn remove_range(&self, context: &mut Context, range: &MemberRange) -> Result<u64> {
        let Some(set) = context.geo(&self.key)? else { return Ok(0) };
        let slots = Vec::from_iter(set.by_rank(range.ranks(set)).map(|(slot, _)| slot));
        let remember_until_ms = tombstone_expiry_ms(context);
        change_members(context, &self.key, |set, events| {
            remove_slots(set, events, &slots, remember_until_ms);
            slots.len() as u64
        })
    }

    fn observed_ms(&self) -> Result<Option<u64>> {
        self.observed_time.map(|it| check::timestamp_ms("observed_time", it)).transpose()
    }
}

impl Handler for RemoveRequest {
    type Response = RemoveResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::Fences)
    }

    fn effect(&self) -> Effect {
        // With a time, it makes a tombstone even for a name that was never there.
        if self.observed_time.is_some() { Effect::Upkeep } else { Effect::Frees }
    }

    fn check(&self) -> Result<()> {
        if let Some(range) = &self.range {
            let is_alone = self.names.is_empty() && self.observed_time.is_none();
            check::require(is_alone, "range", "cannot go with names or observed_time")?;
            return range.check();
        }
        check::not_empty("names", &self.names)?;
        if self.observed_ms()?.is_some() {
            // Each may be kept as a tombstone.
            check::each("names", &self.names, |name| check::name("name", name))?;
        }
        Ok(())
    }

    fn effort(&self, context: &Context) -> Effort {
        match (&self.range, context.geo(&self.key)) {
            (Some(range), Ok(Some(set))) => {
                effort_to_rank(set) + effort_to_move(set, range.ranks(set).len())
            }
            _ => effort(context, &self.key, self.names.len()),
        }
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        if let Some(range) = &self.range {
            let removed = Some(self.remove_range(context, range)?);
            return ready(RemoveResponse { removed, stale: None });
        }
        let observed_ms = self.observed_ms()?;
        let now_ms = context.now_ms();
        let remember_until_ms = tombstone_expiry_ms(context);
        context.take_slack(|| {
            let remembered = self.names.iter().filter(|_| observed_ms.is_some());
            remembered.map(|name| (TOMBSTONE_BYTES + name.len()) as u64).sum()
        })?;
        let (removed, stale) = change_members(context, &self.key, |set, events| {
            let (mut removed, mut stale) = (0, 0);
            for name in &self.names {
                if observed_ms.is_some_and(|observed_ms| is_stale(set, name, observed_ms, now_ms)) {
                    stale += 1;
                    continue;
                }
                removed += u64::from(events.track(set, name, "removal", |set| {
                    remove_member(set, name, observed_ms, remember_until_ms)
                }));
            }
            (removed, stale)
        })?;
        ready(RemoveResponse { removed: Some(removed), stale: observed_ms.map(|_| stale) })
    }
}
