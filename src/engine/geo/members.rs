//! Adding, removing and looking up members by name.

use prost_types::Duration;

use super::{meters_per, point, position};
use crate::api::*;
use crate::engine::handler::{Effort, Handler, Keys, Outcome, ready};
use crate::engine::{Context, check};
use crate::structures::geo::Point;

#[derive(Default)]
struct Tally {
    added: u64,
    changed: u64,
    /// How many members met the conditions, changed or not.
    written: u64,
}

fn store(
    context: &mut Context,
    key: &str,
    members: &[(&str, f64)],
    only_if: Presence,
    only_when: Comparison,
) -> Result<Tally> {
    let mut tally = Tally::default();
    if only_if == Presence::Present && context.geo(key)?.is_none() {
        return Ok(tally);
    }
    let set = context.geo_or_new(key)?;
    let is_conditional = only_if != Presence::Unspecified || only_when != Comparison::Unspecified;
    for &(name, score) in members {
        let is_allowed = |old: Option<f64>| {
            check::allows(only_if, old.is_some())
                && old.is_none_or(|old| check::compares(only_when, score, old))
        };
        if !is_conditional || is_allowed(set.score(name)) {
            let old = set.insert(name, score);
            tally.added += u64::from(old.is_none());
            tally.changed += u64::from(old != Some(score));
            tally.written += 1;
        }
    }
    Ok(tally)
}

impl Handler for GeoServiceAddRequest {
    type Response = GeoServiceAddResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::one(&self.key)
    }

    fn check(&self) -> Result<()> {
        check::known::<Presence>("only_if", self.only_if)?;
        check::not_empty("members", &self.members)?;
        check::each("members", &self.members, |member| {
            check::name("name", &member.name)?;
            point("position", member.position).map(drop)
        })?;
        Ok(())
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let members = check::each("members", &self.members, |member| {
            Ok((member.name.as_str(), point("position", member.position)?.score()))
        })?;
        let tally = store(context, &self.key, &members, self.only_if(), Comparison::Unspecified)?;
        ready(GeoServiceAddResponse { added: Some(tally.added), changed: Some(tally.changed) })
    }
}

impl Handler for SetScoresRequest {
    type Response = SetScoresResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::one(&self.key)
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

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let mut members: Vec<_> =
            self.members.iter().map(|it| (it.name.as_str(), it.score)).collect();
        let mut sum = None;
        if self.increment
            && let [(name, score)] = &mut members[..]
        {
            let old = context.geo(&self.key)?.and_then(|set| set.score(name));
            *score += old.filter(|_| self.only_if() != Presence::Absent).unwrap_or(0.0);
            check::require(!score.is_nan(), "members[0].score", "would make the score NaN")?;
            sum = Some(*score);
        }
        let tally = store(context, &self.key, &members, self.only_if(), self.only_when())?;
        ready(SetScoresResponse {
            added: Some(tally.added),
            changed: Some(tally.changed),
            score: sum.filter(|_| tally.written > 0),
        })
    }
}

impl Handler for RemoveRequest {
    type Response = RemoveResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::one(&self.key)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("names", &self.names)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let Some(set) = context.geo_mut(&self.key)? else {
            return ready(RemoveResponse { removed: Some(0) });
        };
        let removed = Some(self.names.iter().filter_map(|name| set.remove(name)).count() as u64);
        if set.is_empty() {
            context.remove(&self.key);
        }
        ready(RemoveResponse { removed })
    }
}

impl Handler for GetRequest {
    type Response = GetResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::one(&self.key)
    }

    fn items(&self) -> usize {
        self.names.len()
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::for_lookups(self.names.len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let set = context.geo(&self.key)?;
        let locate = |name: &String| {
            let score = set?.score(name)?;
            Some(Location {
                position: Some(position(score)),
                geohash: Point::from_score(score).geohash(),
                score: Some(score),
            })
        };
        let locations = self.names.iter().map(|name| locate(name).unwrap_or_default()).collect();
        ready(GetResponse { locations })
    }
}

impl Handler for DistanceRequest {
    type Response = DistanceResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::one(&self.key)
    }

    fn check(&self) -> Result<()> {
        meters_per(self.unit).map(drop)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let (set, meters_per_unit) = (context.geo(&self.key)?, meters_per(self.unit)?);
        let point = |name: &str| set?.score(name).map(Point::from_score);
        let ends = point(&self.from_member).zip(point(&self.to_member));
        let distance = ends.map(|(from, to)| from.distance_m(to) / meters_per_unit);
        ready(DistanceResponse { distance })
    }
}

impl Handler for GeoServiceCountRequest {
    type Response = GeoServiceCountResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::one(&self.key)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let count = Some(context.geo(&self.key)?.map_or(0, |set| set.len() as u64));
        ready(GeoServiceCountResponse { count })
    }
}
