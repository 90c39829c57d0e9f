//! Setting and deleting fences.

use std::collections::BTreeSet;
use std::sync::Arc;

use either::Either::{self, Left, Right};
use itertools::Itertools;
use prost::Message;
use prost_types::Duration;

use super::areas::{Zone, admitted_meters, admitted_point, meters};
use super::events::{Events, check_stream};
use super::point;
use super::writes::{effort, remove_if_bare};
use crate::api::fence::Area;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Effect, Handler, Outcome, ready};
use crate::engine::key_set::{Access, Indirect, Keys};
use crate::engine::{Context, check};
use crate::structures::geo::{self, Order, Point, Search};

/// Every write to the key locks the shards of all of these.
const STREAMS_MAX: usize = 256;

/// With this many members inside, the events are already too large.
const PRESENT_MAX: usize = 200_000;

/// A fence of GeoJSON takes at most this many times its text, when that is all tiny rings.
const GEOJSON_GROWTH: usize = 16;

/// The limit on positions keeps a fence's rings and their index under this.
const INDEX_BYTES_MAX: usize = 24 << 20;

impl Fence {
    /// The area: a zone, or else a circle.
    fn shape(&self) -> Result<Either<Zone<'_>, &Circle>> {
        Ok(match check::required("circle, bounds, polygon or geojson", self.area.as_ref())? {
            Area::Polygon(polygon) => Left(Zone::Polygon(polygon)),
            Area::Bounds(bounds) => Left(Zone::Bounds(bounds)),
            Area::Geojson(text) => Left(Zone::Geojson(text)),
            Area::Circle(circle) => Right(circle),
        })
    }

    fn geojson(&self) -> Option<&str> {
        if let Some(Area::Geojson(text)) = &self.area { Some(text) } else { None }
    }

    pub(in crate::engine) fn built(&self) -> Result<Arc<geo::Fence>> {
        let area = match self.shape()? {
            Left(zone) => geo::Area::Polygon(zone.built()?),
            Right(circle) => geo::Area::Circle {
                center: admitted_point(circle.center.unwrap_or_default()),
                radius_m: admitted_meters(circle.radius, circle.unit)?,
            },
        };
        let name = self.name.as_str().into();
        let stream_key = self.stream_key.as_str().into();
        Ok(Arc::new(geo::Fence { name, stream_key, area, definition: self.encode_to_vec().into() }))
    }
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
            check::name("name", &fence.name)?;
            check::require(!fence.stream_key.is_empty(), "stream_key", "is required")?;
            check::require(fence.stream_key != self.key, "stream_key", "is the fence's own key")?;
            let fault = "is output only; GetFence gives the area that a listing left out";
            check::require(fence.omitted_bytes == 0, "omitted_bytes", fault)?;
            match fence.shape()? {
                Left(zone) => zone.check(),
                Right(circle) => {
                    point("circle.center", circle.center)?;
                    meters("circle.radius", circle.radius, circle.unit).map(drop)
                }
            }
        };
        check::each("fences", &self.fences, check_one).map(drop)
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn amplifies(&self) -> bool {
        self.fences.iter().any(|fence| fence.geojson().is_some())
    }

    fn growth(&self, _: &Context) -> u64 {
        let most = |text: &str| (GEOJSON_GROWTH * text.len()).min(text.len() + INDEX_BYTES_MAX);
        self.fences.iter().filter_map(Fence::geojson).map(most).sum::<usize>() as u64
    }

    fn effort(&self, context: &Context) -> Effort {
        let count = self.fences.len();
        let zones = self.fences.iter().filter_map(|fence| fence.shape().ok()?.left());
        Effort::long_if(self.report_present)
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
        let mut events = Events::of(&self.key);
        for (set, fence) in
            set.filter(|_| self.report_present).into_iter().cartesian_product(&fences)
        {
            let (center, shape) = fence.area.as_search();
            for found in set.search(&Search {
                center,
                shape,
                order: Order::Any,
                limit: PRESENT_MAX,
                after: None,
                visits_left: None,
            }) {
                events.push(
                    fence,
                    ["enter", found.member.name(), "present"],
                    Point::from_score(found.member.score()),
                );
                events.check_size()?;
            }
        }

        context.take_slack(|| events.bytes() as u64)?;
        let own = context.geo_or_new(&self.key)?.fences_mut();
        let added =
            Some(fences.into_iter().filter(|fence| own.insert(fence.clone())).count() as u64);
        context.note_fences();
        events.publish(context);
        ready(SetFencesResponse { added })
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
        effort(context, &self.key, self.names.len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let set = context.geo_mut(&self.key)?;
        let deleted = set.map_or(0, |set| {
            self.names.iter().filter(|name| set.fences_mut().remove(name)).count()
        });
        remove_if_bare(context, &self.key);
        ready(DeleteFencesResponse { deleted: Some(deleted as u64) })
    }
}
