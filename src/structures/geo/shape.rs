//! The area that a search covers.

use super::Polygon;
use super::cell::Cell;
use super::point::{Point, meridian_distance_m};

/// An area around a centre. Its border is part of it.
#[derive(Clone, Copy, Debug)]
pub enum Shape<'a> {
    Everywhere,
    Circle {
        radius_m: f64,
    },
    /// As in Redis, the width is measured at each member's own latitude.
    Box {
        width_m: f64,
        height_m: f64,
    },
    /// It has a place of its own, and the centre only gives the distances.
    Polygon(&'a Polygon),
}

impl Shape<'_> {
    /// The distance from `center` to `point`, if the shape holds the point.
    pub(super) fn distance_if_inside(&self, center: Point, point: Point) -> Option<f64> {
        match *self {
            Shape::Polygon(polygon) => polygon.contains(point).then(|| center.distance_m(point)),
            Shape::Everywhere => Some(center.distance_m(point)),
            Shape::Circle { radius_m } => {
                let distance_m = center.distance_m(point);
                (distance_m <= radius_m).then_some(distance_m)
            }
            Shape::Box { width_m, height_m } => {
                let abreast = Point { longitude: center.longitude, latitude: point.latitude };
                let is_inside = meridian_distance_m(point.latitude, center.latitude)
                    <= height_m / 2.0
                    && point.distance_m(abreast) <= width_m / 2.0;
                is_inside.then(|| center.distance_m(point))
            }
        }
    }

    pub(super) fn contains(&self, center: Point, point: Point) -> bool {
        match self {
            Shape::Everywhere => true,
            Shape::Polygon(polygon) => polygon.contains(point),
            _ => self.distance_if_inside(center, point).is_some(),
        }
    }

    /// False only if the shape holds no position of `cell`.
    pub(super) fn may_overlap(&self, center: Point, cell: &Cell) -> bool {
        match *self {
            Shape::Everywhere => true,
            Shape::Polygon(polygon) => polygon.meets(cell.extent()),
            Shape::Circle { radius_m } => cell.min_distance_m(center) <= radius_m,
            Shape::Box { width_m, height_m } => {
                cell.min_north_south_m(center) <= height_m / 2.0
                    && cell.min_east_west_m(center) <= width_m / 2.0
            }
        }
    }
}
