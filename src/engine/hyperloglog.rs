//! HyperLogLog commands.

use std::borrow::Cow;

use prost_types::Duration;

use super::effort::Effort;
use super::handler::{Handler, Outcome, ready};
use super::key_set::{Access, Indirect, Keys};
use super::value::Value;
use super::{Context, check};
use crate::api::*;
use crate::structures::hyperloglog::MAX_BYTES;
use crate::structures::hyperloglog::{Estimate, Sketch, overlap, union_count};

/// A union that costs more than this is long work, and so is counting more sketches than this.
const SHORT_UNION_COST: usize = 1024;
const SHORT_COUNTS: usize = 8;

/// For a pass over one sketch.
const SKETCH_EFFORT: Effort = Effort(32);

/// The sketches of those keys that exist. They are shared, not copied.
pub(super) fn sketches(context: &Context, keys: &[String]) -> Result<Vec<Sketch>> {
    let found = keys.iter().filter_map(|key| context.sketch(key).transpose());
    found.map(|sketch| sketch.map(Cow::into_owned)).collect()
}

pub(super) fn is_long_union(sketches: &[Sketch]) -> bool {
    sketches.iter().map(Sketch::merge_cost).sum::<usize>() > SHORT_UNION_COST
}

pub(super) fn union(sketches: &[Sketch]) -> Sketch {
    let mut union = Sketch::default();
    union.merge(&Vec::from_iter(sketches));
    union
}

impl Handler for HyperLogLogServiceAddRequest {
    type Response = HyperLogLogServiceAddResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn items(&self) -> usize {
        // A place takes an eighth of what other items do.
        if self.list_changes { self.elements.iter().count() / 8 } else { 0 }
    }

    fn effort(&self, context: &Context) -> Effort {
        // The sparse form is searched for each element.
        let is_dense = matches!(context.value(&self.key), Some(Value::Sketch(it)) if it.is_dense());
        if is_dense { Effort::NONE } else { Effort::of(self.elements.iter().take(2048).count()) }
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let is_new = context.object(&self.key).is_none();
        let mut changes = Vec::new();
        let note = |place| changes.extend(self.list_changes.then_some(place as u32));
        let has_risen = context.sketch_or_new(&self.key)?.add_noting(self.elements.iter(), note);
        ready(HyperLogLogServiceAddResponse { changed: Some(has_risen || is_new), changes })
    }
}

impl Handler for HyperLogLogServiceCountRequest {
    type Response = HyperLogLogServiceCountResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read_all("keys", &self.keys)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("keys", &self.keys)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let sketches = sketches(context, &self.keys)?;
        let is_union = self.keys.len() > 1;
        Ok(Outcome::deferred(is_long_union(&sketches), move || {
            let count = match &sketches[..] {
                [only] if !is_union => only.count(),
                all => union_count(&all.iter().collect::<Vec<_>>()),
            };
            let Estimate { count, lower, upper } = Estimate::around(count);
            Ok(HyperLogLogServiceCountResponse {
                count: Some(count),
                lower: Some(lower),
                upper: Some(upper),
            })
        }))
    }
}

/// A sketch for each key, where a missing one is empty.
fn each_sketch(context: &Context, keys: &[String]) -> Result<Vec<Sketch>> {
    keys.iter().map(|key| Ok(context.sketch(key)?.unwrap_or_default().into_owned())).collect()
}

impl Handler for CountEachRequest {
    type Response = CountEachResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read_all("keys", &self.keys)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("keys", &self.keys)
    }

    fn items(&self) -> usize {
        self.keys.iter().map(|key| 2 + key.len() / 32).sum()
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let keys = self.keys.clone();
        let sketches = each_sketch(context, &self.keys)?;
        let count = |(key, sketch): (String, Sketch)| {
            let Estimate { count, lower, upper } = Estimate::around(sketch.count());
            KeyCount { key, count: Some(count), lower: Some(lower), upper: Some(upper) }
        };
        Ok(Outcome::deferred(keys.len() > SHORT_COUNTS, move || {
            Ok(CountEachResponse { counts: keys.into_iter().zip(sketches).map(count).collect() })
        }))
    }
}

impl Handler for OverlapRequest {
    type Response = OverlapResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read_all("keys", &self.keys)
    }

    fn check(&self) -> Result<()> {
        check::require(self.keys.len() == 2, "keys", "must have exactly two")
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let sketches = each_sketch(context, &self.keys)?;
        Ok(Outcome::deferred(true, move || {
            let Estimate { count, lower, upper } = overlap(&sketches[0], &sketches[1]);
            let inconclusive = Some(lower == 0 && upper > 0);
            Ok(OverlapResponse {
                count: Some(count),
                lower: Some(lower),
                upper: Some(upper),
                inconclusive,
            })
        }))
    }
}

impl Handler for MergeRequest {
    type Response = MergeResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read_all("keys", &self.keys).and(
            "destination",
            [&self.destination],
            Access::Write,
            Indirect::None,
        )
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.destination, self.ttl?))
    }

    fn effort(&self, _: &Context) -> Effort {
        SKETCH_EFFORT * (self.keys.len() as u64 + 1)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let sources = sketches(context, &self.keys)?;
        context.take_slack(|| MAX_BYTES as u64)?;
        let destination = context.sketch_or_new(&self.destination)?;
        destination.merge(&sources.iter().collect::<Vec<_>>());
        ready(MergeResponse {})
    }
}
