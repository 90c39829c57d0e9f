//! An area with straight edges on the map of longitude and latitude.
//!
//! Each edge takes the shorter way round. Longitudes are unrolled along the rings, past 180 if need
//! be, so a polygon across the antimeridian is an ordinary one in the plane, and a point is shifted
//! by whole turns to meet it. The predicates are exact, so every machine agrees on the border.

use ::geo::{BoundingRect, Coord, Intersects, LineString, Rect, Validation};
use libm::{atan2, hypot, sincos};

use super::Point;

#[derive(Clone, Debug, PartialEq)]
pub struct Polygon {
    unrolled: ::geo::Polygon,
    bounds: Rect,
}

/// `longitude`, shifted by whole turns to be as near as can be to `near`.
fn nearest_turn(longitude: f64, near: f64) -> f64 {
    longitude + 360.0 * ((near - longitude) / 360.0).round()
}

fn unrolled(ring: &[Point], mut near: f64) -> Result<LineString, String> {
    let mut unroll = |point: &Point| {
        near = nearest_turn(point.longitude, near);
        Coord { x: near, y: point.latitude }
    };
    let line = LineString::from_iter(ring.iter().chain(ring.first()).map(&mut unroll));
    if line.is_closed() { Ok(line) } else { Err("a ring goes round a pole".into()) }
}

impl Polygon {
    /// An error is the reason why these rings make no area.
    pub fn new(outer: &[Point], holes: &[Vec<Point>]) -> Result<Self, String> {
        let outer = unrolled(outer, outer.first().map_or(0.0, |it| it.longitude))?;
        let bounds = outer.bounding_rect().ok_or("the outer ring is empty")?;
        if bounds.width() >= 360.0 {
            return Err("the outer ring wraps round the Earth".into());
        }
        let holes =
            holes.iter().map(|hole| unrolled(hole, bounds.center().x)).collect::<Result<_, _>>()?;
        Ok(Self { unrolled: ::geo::Polygon::new(outer, holes), bounds })
    }

    /// Finds rings that cross or stray, in O(n log n). The other methods take any rings.
    pub fn validate(&self) -> Result<(), String> {
        self.unrolled.check_validation().map_err(|fault| fault.to_string())
    }

    /// The border is part of it.
    pub fn contains(&self, point: Point) -> bool {
        let at =
            Coord { x: nearest_turn(point.longitude, self.bounds.center().x), y: point.latitude };
        self.bounds.intersects(&at) && self.unrolled.intersects(&at)
    }

    /// The mean of the outer ring's positions, as directions from the Earth's centre.
    pub fn middle(&self) -> Point {
        let mut sum = [0.0; 3];
        let mut corners = self.unrolled.exterior().0.clone();
        corners.dedup();
        for corner in corners.iter().skip(1) {
            let (east, front) = sincos(corner.x.to_radians());
            let (up, across) = sincos(corner.y.to_radians());
            sum = [sum[0] + across * front, sum[1] + across * east, sum[2] + up];
        }
        let longitude = atan2(sum[1], sum[0]);
        let latitude = atan2(sum[2], hypot(sum[0], sum[1]));
        Point { longitude: longitude.to_degrees(), latitude: latitude.to_degrees() }
    }

    /// The south-west and north-east corners. Longitudes may be past the antimeridian.
    pub(super) fn bounds(&self) -> ([f64; 2], [f64; 2]) {
        (self.bounds.min().into(), self.bounds.max().into())
    }
}
