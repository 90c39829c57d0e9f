//! The rectangle that holds a range of hashes, and how near and far its positions can be.

use std::f64::consts::PI;

use libm::{atan2, cos, sin};

use super::point::{EARTH_RADIUS_M, Point, meridian_distance_m};
use super::ring::Extent;

/// Every bound is widened by this much, so that rounding never hides a member. The haversine
/// formula is at its worst between antipodes, where it can be off by a third of a metre.
const SLACK_M: f64 = 2.0;

/// A range of longitudes and latitudes. It never crosses the antimeridian.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cell {
    south_west: Point,
    north_east: Point,
}

impl Cell {
    pub fn world() -> Cell {
        Cell::spanning(0, u64::MAX)
    }

    /// The smallest geohash cell with both hashes in it, and so every hash between them.
    pub fn spanning(first: u64, last: u64) -> Cell {
        let shared_bits = (first ^ last).leading_zeros();
        let free_bits = u64::MAX.checked_shr(shared_bits).unwrap_or(0);
        Cell {
            south_west: Point::from_hash(first & !free_bits),
            north_east: Point::from_hash(first | free_bits),
        }
    }

    /// No position in the cell is nearer to `from` than this.
    pub fn min_distance_m(&self, from: Point) -> f64 {
        // At every latitude the nearest position is on the same meridian.
        let longitude = self.nearest_longitude(from.longitude);
        let distance_at = |latitude| from.distance_m(Point { longitude, latitude });
        let south = self.south_west.latitude;
        let north = self.north_east.latitude;
        let gap_cosine = cos((longitude - from.longitude).to_radians());
        let distance_m = if gap_cosine > 0.0 {
            // Along that meridian, distance grows both ways from the foot of the perpendicular.
            let latitude = from.latitude.to_radians();
            let foot = atan2(sin(latitude), cos(latitude) * gap_cosine).to_degrees();
            distance_at(foot.clamp(south, north))
        } else {
            // The foot is beyond a pole, so one of the ends is nearest.
            distance_at(south).min(distance_at(north))
        };
        distance_m - SLACK_M
    }

    /// No position in the cell is farther from `from` than this.
    pub fn max_distance_m(&self, from: Point) -> f64 {
        let antipode = Point {
            longitude: from.longitude - 180f64.copysign(from.longitude),
            latitude: -from.latitude,
        };
        PI * EARTH_RADIUS_M - self.min_distance_m(antipode)
    }

    /// A lower bound on how far north or south of `from` the cell's positions are.
    pub fn min_north_south_m(&self, from: Point) -> f64 {
        let south = self.south_west.latitude;
        let north = self.north_east.latitude;
        meridian_distance_m(from.latitude, from.latitude.clamp(south, north)) - SLACK_M
    }

    /// A lower bound on how far east or west of `from` the cell's positions are, each measured at
    /// its own latitude.
    pub fn min_east_west_m(&self, from: Point) -> f64 {
        // Meridians are closest together at the edge nearer to a pole.
        let latitude = self.north_east.latitude.max(-self.south_west.latitude);
        let edge = Point { longitude: self.nearest_longitude(from.longitude), latitude };
        edge.distance_m(Point { latitude, ..from }) - SLACK_M
    }

    pub fn extent(&self) -> Extent {
        let corner = |point: Point| [point.longitude, point.latitude];
        Extent { min: corner(self.south_west), max: corner(self.north_east) }
    }

    fn nearest_longitude(&self, longitude: f64) -> f64 {
        let west = self.south_west.longitude;
        let east = self.north_east.longitude;
        let gap_to = |edge: f64| {
            let one_way = (edge - longitude).abs();
            one_way.min(360.0 - one_way)
        };
        if (west..=east).contains(&longitude) {
            longitude
        } else if gap_to(west) <= gap_to(east) {
            west
        } else {
            east
        }
    }
}
