//! Setting and deleting fences.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use prost::Message;
use prost_types::Duration;

use super::areas::{Region, Zone};
use super::attributes::{check_filters, filter};
use super::events::{Events, check_stream};
use super::writes::effort;
use crate::api::fence::Area;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Effect, Handler, Outcome, ready};
use crate::engine::key_set::{Access, Indirect, Keys};
use crate::engine::{Context, check};
use crate::structures::geo::{self, Notice};

/// Every write to the key locks the shards of all of these.
const STREAMS_MAX: usize = 256;

/// Up to here the Earth is flat enough to measure a margin on.
const MARGIN_M_MAX: f64 = 10_000.0;

/// A fence of GeoJSON takes at most this many times its text, when that is all tiny rings.
const GEOJSON_GROWTH: usize = 16;

/// The limit on positions keeps a fence's rings and their index under this.
const INDEX_BYTES_MAX: usize = 24 << 20;

impl Fence {
    fn region(&self) -> Result<Region<'_>> {
        Ok(match check::required("circle, bounds, polygon or geojson", self.area.as_ref())? {
            Area::Circle(circle) => Region::Circle(circle),
            Area::Polygon(polygon) => Region::Zone(Zone::Polygon(polygon)),
            Area::Bounds(bounds) => Region::Zone(Zone::Bounds(bounds)),
            Area::Geojson(text) => Region::Zone(Zone::Geojson(text)),
        })
    }

    fn has_stays(&self) -> bool {
        self.margin > 0.0 || self.dwell.is_some()
    }

    fn geojson(&self) -> Option<&str> {
        if let Some(Area::Geojson(text)) = &self.area { Some(text) } else { None }
    }

    fn check(&self) -> Result<()> {
        check::name("name", &self.name)?;
        check::require(!self.stream_key.is_empty(), "stream_key", "is required")?;
        let fault =
            format_args!("is {:?}, and must be from 0 to {MARGIN_M_MAX} meters", self.margin);
        check::require((0.0..=MARGIN_M_MAX).contains(&self.margin), "margin", fault)?;
        check::span_ms("dwell", self.dwell)?;
        check_filters(&self.r#where)?;
        let fault = "is output only; GetFence gives the area that a listing left out";
        check::require(self.omitted_bytes == 0, "omitted_bytes", fault)?;
        self.region()?.check()
    }

    pub(in crate::engine) fn built(&self) -> Result<Arc<geo::Fence>> {
        Ok(Arc::new(geo::Fence {
            name: self.name.as_str().into(),
            stream_key: self.stream_key.as_str().into(),
            area: self.region()?.built()?,
            filter: filter(&self.r#where),
            margin_m: self.margin,
            dwell_ms: check::admitted_ms(self.dwell),
            definition: self.encode_to_vec().into(),
        }))
    }
}

/// Gives each name its new fence or none, and publishes the events. Returns how many names had one.
fn change_fences<'a>(
    context: &mut Context,
    key: &str,
    changes: impl Iterator<Item = (&'a str, Option<Arc<geo::Fence>>)>,
    reports: bool,
) -> Result<u64> {
    let now_ms = context.now_ms();
    let notice = if reports { Notice::Events } else { Notice::Silence };
    let reports_replacements = context.version().reports_replaced_fences();
    context.atomically(|context| {
        let mut events = Events::of(key, now_ms);
        let mut found = 0;
        for (name, new) in changes {
            let set = context.geo_or_new(key)?;
            let old = set.fences().get(name).cloned();
            found += u64::from(old.is_some());
            if !reports_replacements {
                set.change_fence(name, None, Notice::Silence, now_ms, |_| {});
            } else if old.as_ref().map(|it| &it.definition) == new.as_ref().map(|it| &it.definition)
            {
                continue;
            }
            let growth = new.as_ref().map_or(0, |new| set.stay_growth(new));
            context.grow(|| growth as u64)?;
            let cause = if old.is_some() && reports_replacements { "fence" } else { "present" };
            context.geo_or_new(key)?.change_fence(name, new, notice, now_ms, |event| {
                if !events.are_too_many() {
                    events.push(event, cause);
                }
            });
            if events.are_too_many() {
                break;
            }
        }
        events.check(context)?;
        events.publish(context);
        context.hide_if_bare(key);
        Ok(found)
    })
}

impl Handler for SetFencesRequest {
    type Response = SetFencesResponse;

    fn keys(&self) -> Keys<'_> {
        let streams = self.fences.iter().map(|fence| &fence.stream_key).dedup();
        Keys::write(&self.key, Indirect::Fences).and(
            "fences.stream_key",
            streams,
            Access::Write,
            Indirect::Target,
        )
    }

    fn check(&self) -> Result<()> {
        check::not_empty("fences", &self.fences)?;
        check::require(
            self.fences.iter().map(|it| &it.name).all_unique(),
            "fences",
            "has a name twice",
        )?;
        let check_one = |fence: &Fence| {
            check::require(fence.stream_key != self.key, "stream_key", "is the fence's own key")?;
            fence.check()
        };
        check::each("fences", &self.fences, check_one).map(drop)
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn amplifies(&self) -> bool {
        self.fences.iter().any(|fence| fence.geojson().is_some() || fence.has_stays())
    }

    fn growth(&self, context: &Context) -> u64 {
        let most = |text: &str| (GEOJSON_GROWTH * text.len()).min(text.len() + INDEX_BYTES_MAX);
        let areas: usize = self.fences.iter().filter_map(Fence::geojson).map(most).sum();
        let members = context.geo(&self.key).ok().flatten().map_or(0, geo::GeoSet::len);
        let stays =
            self.fences.iter().filter(|it| it.has_stays()).map(|it| geo::Stay::bytes(&it.name));
        (areas + members * stays.sum::<usize>()) as u64
    }

    fn effort(&self, context: &Context) -> Effort {
        let count = self.fences.len();
        let zones = self.fences.iter().filter_map(|fence| fence.region().ok()?.zone());
        let set = context.geo(&self.key).ok().flatten().filter(|set| !set.is_empty());
        let is_known =
            |fence: &Fence| set.is_some_and(|set| set.fences().get(&fence.name).is_some());
        let visits =
            |fence: &Fence| self.report_present || fence.dwell.is_some() || is_known(fence);
        Effort::long_if(self.fences.iter().any(visits))
            + Effort::of(count) * 32
            + zones.map(Zone::effort).sum()
            + effort(context, &self.key, count)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let mut fences = Vec::with_capacity(self.fences.len());
        for fence in &self.fences {
            let built = fence.built()?;
            if fence.geojson().is_some() {
                context.grow(|| built.heap_bytes() as u64)?;
            }
            fences.push(built);
        }
        let set = context.geo(&self.key)?;
        let mut streams = BTreeSet::from_iter(fences.iter().map(|fence| &fence.stream_key));
        streams.iter().try_for_each(|key| check_stream(context, key))?;
        streams.extend(set.into_iter().flat_map(|set| set.fences().stream_keys()));
        if streams.len() > STREAMS_MAX {
            return Err(Error::too_large(
                "the key",
                format!("fences for {} streams", streams.len()),
                STREAMS_MAX,
            ));
        }
        context.note_fences();
        let changes = fences.iter().map(|fence| (fence.name.as_str(), Some(fence.clone())));
        let replaced = change_fences(context, &self.key, changes, self.report_present)?;
        ready(SetFencesResponse { added: Some(fences.len() as u64 - replaced) })
    }
}

impl Handler for DeleteFencesRequest {
    type Response = DeleteFencesResponse;

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::Fences)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("names", &self.names)
    }

    fn effort(&self, context: &Context) -> Effort {
        let set = context.geo(&self.key).ok().flatten();
        let stays = set.map_or(0, |set| set.stays().len());
        Effort::long_if(self.report_present)
            + Effort::of(stays)
            + effort(context, &self.key, self.names.len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let changes = self.names.iter().map(|name| (name.as_str(), None));
        let deleted = change_fences(context, &self.key, changes, self.report_present)?;
        ready(DeleteFencesResponse { deleted: Some(deleted) })
    }
}
