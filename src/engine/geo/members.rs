//! Looking up members by name.

use super::{attributes, is_on_ellipsoid, meters_per, position};
use crate::api::*;
use crate::engine::Context;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::Keys;
use crate::structures::geo::Point;

impl Handler for GetRequest {
    type Response = GetResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn items(&self) -> usize {
        self.names.len()
    }

    fn effort(&self, context: &Context) -> Effort {
        let each = if self.with_attributes {
            attributes::effort_to_describe(context, &self.key)
        } else {
            0
        };
        Effort::of(self.names.len()) * (1 + each)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let set = context.geo(&self.key)?;
        let mut locations = Vec::with_capacity(self.names.len());
        for name in &self.names {
            let Some((set, slot)) = set.and_then(|set| Some((set, set.slot_of(name)?))) else {
                locations.push(Location::default());
                continue;
            };
            if self.with_attributes && !context.reserve(attributes::reply_bytes(set, slot)) {
                let message =
                    "names has members whose attributes do not fit one reply; ask for fewer";
                return Err(Reason::TooLarge.error(message));
            }
            let score = set.member(slot).score();
            let times = set.times(slot);
            locations.push(Location {
                position: Some(position(score)),
                geohash: Point::from_score(score).geohash(),
                score: Some(score),
                expire_time: times.expires_ms.map(time::timestamp),
                observed_time: times.observed_ms.map(time::timestamp),
                attributes: attributes::describe(set, slot, self.with_attributes),
            });
        }
        ready(GetResponse { locations })
    }
}

impl Handler for DistanceRequest {
    type Response = DistanceResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        meters_per(self.unit).and(is_on_ellipsoid(self.model)).map(drop)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let set = context.geo(&self.key)?;
        let meters_per_unit = meters_per(self.unit)?;
        let point = |name: &str| set?.score(name).map(Point::from_score);
        let ends = point(&self.from_member).zip(point(&self.to_member));
        let measure =
            if is_on_ellipsoid(self.model)? { Point::geodesic_m } else { Point::distance_m };
        let distance = ends.map(|(from, to)| measure(from, to) / meters_per_unit);
        ready(DistanceResponse { distance })
    }
}

impl Handler for GeoServiceCountRequest {
    type Response = GeoServiceCountResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let count = Some(context.geo(&self.key)?.map_or(0, |set| set.len() as u64));
        ready(GeoServiceCountResponse { count })
    }
}
