//! Searching around a point.

use prost_types::Duration;

use super::areas::{Zone, meters};
use super::page_token::PageToken;
use super::{MEMBER_BYTES, attributes, is_on_ellipsoid, meters_per, point, position};
use crate::api::search_request::{Center, Shape};
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Access, Indirect, Keys};
use crate::engine::value::{self, Value};
use crate::engine::{Context, check};
use crate::structures::geo::{self, GeoSet, Order, Point};
use crate::structures::names::ByBytes;

impl SearchRequest {
    fn zone(&self) -> Option<Zone<'_>> {
        match self.shape.as_ref()? {
            Shape::Polygon(polygon) => Some(Zone::Polygon(polygon)),
            Shape::Bounds(bounds) => Some(Zone::Bounds(bounds)),
            Shape::Geojson(text) => Some(Zone::Geojson(text)),
            Shape::Radius(_) | Shape::Box(_) => None,
        }
    }

    /// For any shape but a zone.
    fn centered_shape(&self) -> Result<geo::Shape<'static>> {
        Ok(match self.shape {
            Some(Shape::Radius(radius)) => {
                geo::Shape::Circle { radius_m: meters("radius", radius, self.unit)? }
            }
            Some(Shape::Box(size)) => geo::Shape::Box {
                width_m: meters("box.width", size.width, self.unit)?,
                height_m: meters("box.height", size.height, self.unit)?,
            },
            _ if self.limit > 0 => geo::Shape::Everywhere,
            _ => {
                return Err(Error::invalid(
                    "radius, box, bounds, polygon, geojson or limit",
                    "is required",
                ));
            }
        })
    }

    fn center(&self, set: &GeoSet) -> Result<Point> {
        match check::required("from_position or from_member", self.center.as_ref())? {
            Center::FromPosition(position) => point("from_position", Some(*position)),
            Center::FromMember(name) => set.score(name).map(Point::from_score).ok_or_else(|| {
                let name = Quoted(name);
                let key = Quoted(&self.key);
                Reason::NoSuchMember.error(format!("from_member {name} is not in key {key}"))
            }),
        }
    }

    /// What a match's name takes, with its attributes if they are wanted.
    fn text_bytes(&self, set: &GeoSet, found: &geo::Match) -> usize {
        let attributes = self.with_attributes.then(|| attributes::reply_bytes(set, found.slot));
        found.member.name().len() + attributes.unwrap_or(0)
    }

    /// Up to `most` of the matches that follow the token.
    fn matches<'a>(
        &self,
        set: &'a GeoSet,
        token: PageToken,
        most: u64,
        context: &Context,
    ) -> Result<Vec<geo::Match<'a>>> {
        let limit = check::limit_or(self.limit, u64::MAX);
        let is_farthest_first = self.order() == SearchOrder::FarthestFirst;
        let polygon = self.zone().map(Zone::built).transpose()?;
        let middle = polygon.as_ref().filter(|_| self.center.is_none()).map(geo::Polygon::middle);
        let run =
            if is_on_ellipsoid(self.model)? { GeoSet::search_on_ellipsoid } else { GeoSet::search };
        let filter = attributes::filter(&self.r#where);
        let mut search = geo::Search {
            filter: &filter,
            center: middle.map_or_else(|| self.center(set), Ok)?,
            shape: polygon
                .as_ref()
                .map(geo::Shape::Polygon)
                .map_or_else(|| self.centered_shape(), Ok)?,
            order: if is_farthest_first { Order::Farthest } else { Order::Nearest },
            limit: limit.saturating_sub(token.taken).min(most) as usize,
            after: token.last,
            visits_left: context.visits_left.as_ref(),
        };
        if !self.any {
            return Ok(run(set, &search));
        }

        // Every page must choose the same members before it orders them.
        let page_len = search.limit;
        search.order = Order::Any;
        search.limit = limit as usize;
        let mut matches = run(set, &search);
        let sign = if is_farthest_first { -1.0 } else { 1.0 };
        matches.sort_unstable_by(|a, b| {
            let by_distance = (sign * a.distance_m).total_cmp(&(sign * b.distance_m));
            by_distance.then_with(|| ByBytes(a.member.name()).cmp(&ByBytes(b.member.name())))
        });
        if let Some((distance_m, name)) = token.last {
            matches.retain(|it| {
                (sign * it.distance_m, ByBytes(it.member.name()))
                    > (sign * distance_m, ByBytes(name))
            });
        }
        matches.truncate(page_len);
        Ok(matches)
    }
}

impl Handler for SearchRequest {
    type Response = SearchResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        let has_center = self.center.is_some() || self.zone().is_some();
        check::require(has_center, "from_position or from_member", "is required")?;
        if let Some(Center::FromPosition(position)) = self.center {
            point("from_position", Some(position))?;
        }
        meters_per(self.unit).and(is_on_ellipsoid(self.model))?;
        check::known::<SearchOrder>("order", self.order)?;
        check::require(!self.any || self.limit > 0, "any", "needs a limit")?;
        PageToken::parse(&self.page_token)?;
        attributes::check_filters(&self.r#where)?;
        self.zone().map_or_else(|| self.centered_shape().map(drop), Zone::check)
    }

    fn effort(&self, context: &Context) -> Effort {
        let members = context.geo(&self.key).ok().flatten().map_or(0, GeoSet::len);
        // Any search can turn away any number of members. A read then gives up, but a write cannot.
        let edges = self.zone().map_or(0, |zone| zone.effort().0.div_ceil(16));
        let may_visit_all = edges > 0 || context.is_logged();
        let wanted = if may_visit_all { u64::MAX } else { check::limit_or(self.limit, u64::MAX) };
        // A geodesic takes about a microsecond.
        let model = if self.model() == EarthModel::Wgs84 { 16 } else { 1 };
        let described = if self.with_attributes {
            attributes::effort_to_describe(context, &self.key)
        } else {
            0
        };
        Effort::of(16 + members.min(wanted as usize)) * (model + edges + described)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let Some(set) = context.geo(&self.key)? else {
            return ready(SearchResponse::default());
        };
        let token = PageToken::parse(&self.page_token)?;
        let meters_per_unit = meters_per(self.unit)?;
        // Two more than surely fit: one may overflow the reply, and one shows that it was cut.
        let most = context.reply_bytes_left() / MEMBER_BYTES as u64 + 2;
        let found = self.matches(set, token, most, context)?.into_iter();
        let (page, next) =
            context.page(found, u64::MAX, |it| MEMBER_BYTES + self.text_bytes(set, it));
        let last = page.last().map(|it| (it.distance_m, it.member.name()));
        let describe = |found: &geo::Match| Match {
            name: found.member.name().into(),
            distance: Some(found.distance_m / meters_per_unit),
            position: self.with_position.then(|| position(found.member.score())),
            score: self.with_score.then(|| found.member.score()),
            attributes: attributes::describe(set, found.slot, self.with_attributes),
        };
        ready(SearchResponse {
            matches: page.iter().map(describe).collect(),
            next_page_token: next
                .map(|_| token.after(page.len(), last).to_string())
                .unwrap_or_default(),
        })
    }
}

impl Handler for SearchStoreRequest {
    type Response = SearchStoreResponse;

    fn keys(&self) -> Keys<'_> {
        let source = self.search.as_ref().map(|search| &search.key);
        Keys::read_all("search.key", source).and(
            "destination",
            [&self.destination],
            Access::Write,
            Indirect::Fences,
        )
    }

    fn amplifies(&self) -> bool {
        true
    }

    fn check(&self) -> Result<()> {
        let search = check::required("search", self.search.as_ref())?;
        let shapes_a_reply =
            search.with_position || search.with_score || !search.page_token.is_empty();
        let fault = "cannot set with_position, with_score or page_token when it is stored";
        check::require(!shapes_a_reply, "search", fault)?;
        // Replicas could round the ellipsoid's distances differently.
        check::require(
            search.model() != EarthModel::Wgs84,
            "search.model",
            "must be the sphere when it is stored",
        )?;
        search.check().map_err(|error| error.within("search"))
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.destination, self.ttl?))
    }

    fn effort(&self, context: &Context) -> Effort {
        self.search.as_ref().map_or(Effort::NONE, |search| search.effort(context) * 4)
    }

    fn growth(&self, context: &Context) -> u64 {
        let Some(search) = &self.search else { return 0 };
        let set = context.geo(&search.key).ok().flatten();
        let all = set.map_or(0, |set| 2 * set.heap_bytes() as u64);
        let member_bytes_max = value::MEMBER_BYTES + check::NAME_BYTES_MAX as u64;
        let limit = if search.with_attributes { 0 } else { search.limit };
        all.min(check::limit_or(limit, u64::MAX).saturating_mul(member_bytes_max))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let search = check::required("search", self.search.as_ref())?;
        let meters_per_unit = meters_per(search.unit)?;
        let mut stored = GeoSet::default();
        if let Some(set) = context.geo(&search.key)? {
            // One more than can fit is enough to have it refused.
            let most = context.growth.get().fits(value::MEMBER_BYTES).saturating_add(1);
            let matches = search.matches(set, PageToken::default(), most, context)?;
            let columns = if search.with_attributes { set.attributes().names() } else { 0 };
            let columns_bytes = (columns * matches.len() * size_of::<u32>()) as u64;
            context.grow(|| {
                matches
                    .iter()
                    .map(|it| value::MEMBER_BYTES + search.text_bytes(set, it) as u64)
                    .sum::<u64>()
                    + columns_bytes
            })?;
            for found in matches {
                let distance = found.distance_m / meters_per_unit;
                let score = if self.store_distances { distance } else { found.member.score() };
                let (slot, _) = stored.insert(found.member.name(), score, geo::Times::default());
                for (name, value) in set.attributes().of(found.slot).take(columns) {
                    stored.set_attribute(slot, name, Some(value));
                }
            }
        }
        let count = stored.len() as u64;
        if count == 0 {
            context.remove(&self.destination);
        } else {
            context.put(&self.destination, Value::Geo(stored.into()));
        }
        ready(SearchStoreResponse { stored: Some(count) })
    }
}
