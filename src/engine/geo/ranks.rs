//! Ranges of members, as their ranks from the lowest score.

use std::cmp::Ordering;
use std::ops::Range;

use crate::api::member_range::By;
use crate::api::rank_request::Subject;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::Keys;
use crate::engine::{Context, check};
use crate::structures::geo::{self, GeoSet};
use crate::structures::names::ByBytes;

/// What a set's members are sorted by.
pub(super) fn order(member: &geo::Member) -> (f64, ByBytes<'_>) {
    (member.score(), ByBytes(member.name()))
}

/// Finding a rank adds up the lengths of leaves.
pub(super) fn effort_to_rank(set: &GeoSet) -> Effort {
    Effort::of(set.len() / 16_384)
}

/// The ranks of the members whose `property` lies between two ends, each with whether it is excluded.
fn between<T: ?Sized>(
    set: &GeoSet,
    property: impl Fn(&geo::Member, &T) -> Option<Ordering>,
    (min, exclude_min): (Option<&T>, bool),
    (max, exclude_max): (Option<&T>, bool),
) -> Range<usize> {
    let rank_of = |end: &T, passes_equal: bool| {
        set.partition_point(|member| {
            property(member, end).is_some_and(|it| it.is_lt() || it.is_eq() && passes_equal)
        })
    };
    let start = min.map_or(0, |min| rank_of(min, exclude_min));
    let end = max.map_or(set.len(), |max| rank_of(max, !exclude_max));
    start..end.max(start)
}

impl RankRange {
    pub(super) fn ranks(&self, set: &GeoSet) -> Range<usize> {
        let len = set.len() as i64;
        let place = |at: i64| if at < 0 { at + len } else { at };
        let start = place(self.start).clamp(0, len);
        let end = place(self.end.unwrap_or(-1)).saturating_add(1).clamp(start, len);
        start as usize..end as usize
    }
}

impl ScoreRange {
    pub(super) fn check(&self) -> Result<()> {
        check::require(!self.min.is_some_and(f64::is_nan), "scores.min", "is NaN")?;
        check::require(!self.max.is_some_and(f64::is_nan), "scores.max", "is NaN")
    }

    pub(super) fn ranks(&self, set: &GeoSet) -> Range<usize> {
        between(
            set,
            |member, end| member.score().partial_cmp(end),
            (self.min.as_ref(), self.exclude_min),
            (self.max.as_ref(), self.exclude_max),
        )
    }
}

impl NameRange {
    pub(super) fn ranks(&self, set: &GeoSet) -> Range<usize> {
        between(
            set,
            |member, end| ByBytes(member.name()).partial_cmp(&ByBytes(end)),
            (self.min.as_deref(), self.exclude_min),
            (self.max.as_deref(), self.exclude_max),
        )
    }
}

impl MemberRange {
    pub(super) fn check(&self) -> Result<()> {
        let checked = match check::required("ranks, scores or names", self.by.as_ref()) {
            Ok(By::Scores(scores)) => scores.check(),
            Ok(By::Names(NameRange { min, max, .. })) => {
                min.iter().chain(max).try_for_each(|end| check::name("names", end))
            }
            other => other.map(drop),
        };
        checked.map_err(|error| error.within("range"))
    }

    pub(super) fn ranks(&self, set: &GeoSet) -> Range<usize> {
        match &self.by {
            Some(By::Ranks(range)) => range.ranks(set),
            Some(By::Scores(range)) => range.ranks(set),
            Some(By::Names(range)) => range.ranks(set),
            None => 0..0,
        }
    }
}

impl Handler for RankRequest {
    type Response = RankResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        match check::required("range or name", self.subject.as_ref())? {
            Subject::Range(range) => range.check(),
            Subject::Name(_) => Ok(()),
        }
    }

    fn effort(&self, context: &Context) -> Effort {
        context.geo(&self.key).ok().flatten().map_or(Effort::NONE, effort_to_rank)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let set = context.geo(&self.key)?;
        let (ranks, score) = match check::required("range or name", self.subject.as_ref())? {
            Subject::Range(range) => (set.map_or(0..0, |set| range.ranks(set)), None),
            Subject::Name(name) => {
                let Some((set, score)) = set.and_then(|set| Some((set, set.score(name)?))) else {
                    return ready(RankResponse::default());
                };
                let rank = set.partition_point(|it| order(it) < (score, ByBytes(name)));
                (rank..rank + 1, Some(score))
            }
        };
        ready(RankResponse {
            below: Some(ranks.start as u64),
            count: Some(ranks.len() as u64),
            above: Some((set.map_or(0, GeoSet::len) - ranks.end) as u64),
            score,
        })
    }
}
