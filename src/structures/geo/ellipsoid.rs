//! Distances on the WGS84 ellipsoid, and searches that are ordered by them.
//!
//! The index knows only the sphere. So a search asks it for a wider area and for more matches than
//! it needs, and stops once no member left out could be ahead on the ellipsoid.

use std::sync::LazyLock;

use geographiclib_rs::{Geodesic, InverseGeodesic};

use super::{GeoSet, Match, Order, Point, Search, Shape};
use crate::structures::names::ByBytes;

/// No distance on one of the two is more than this many times that on the other.
const STRETCH: f64 = 1.006;

impl Point {
    /// It uses the platform's trigonometry, so it must not reach anything that is stored.
    pub fn geodesic_m(self, other: Point) -> f64 {
        static WGS84: LazyLock<Geodesic> = LazyLock::new(Geodesic::wgs84);
        WGS84.inverse(self.latitude, self.longitude, other.latitude, other.longitude)
    }
}

impl GeoSet {
    /// As `search`, with the circle, the order and the distances on the ellipsoid.
    pub fn search_on_ellipsoid(&self, search: &Search) -> Vec<Match<'_>> {
        let (sign, loosen) =
            if search.order == Order::Farthest { (-1.0, STRETCH) } else { (1.0, 1.0 / STRETCH) };
        let (shape, radius_m) = match search.shape {
            Shape::Circle { radius_m } => {
                (Shape::Circle { radius_m: radius_m * STRETCH }, radius_m)
            }
            other => (other, f64::INFINITY),
        };
        let after = search.after.filter(|_| search.order != Order::Any);
        let mut wider =
            Search { shape, after: after.map(|it| (it.0 * loosen - sign, "")), ..*search };
        loop {
            wider.limit = wider.limit.saturating_mul(2).saturating_add(8);
            let candidates = self.search(&wider);
            let frontier =
                candidates.get(wider.limit - 1).map(|last| sign * last.distance_m * loosen);
            let measured = candidates.into_iter().map(|Match { slot, member, .. }| Match {
                slot,
                member,
                distance_m: search.center.geodesic_m(Point::from_score(member.score())),
            });
            let is_later = |it: &Match| {
                after.is_none_or(|(ms, name)| {
                    (sign * it.distance_m, ByBytes(it.member.name())) > (sign * ms, ByBytes(name))
                })
            };
            let mut matches: Vec<Match> =
                measured.filter(|it| it.distance_m <= radius_m && is_later(it)).collect();
            if search.order != Order::Any {
                matches.sort_by(|a, b| {
                    (sign * a.distance_m)
                        .total_cmp(&(sign * b.distance_m))
                        .then_with(|| ByBytes(a.member.name()).cmp(&ByBytes(b.member.name())))
                });
            }
            matches.truncate(search.limit);
            let is_ahead = |frontier| {
                search.order == Order::Any
                    || matches.last().is_none_or(|it| sign * it.distance_m < frontier)
            };
            if frontier.is_none_or(|frontier| matches.len() == search.limit && is_ahead(frontier)) {
                return matches;
            }
        }
    }
}
