//! Known answers from Redis, and seeded comparisons with plain models.

mod areas;
mod point;
mod polygon;
mod search;
mod set;

use super::Point;

fn at(longitude: f64, latitude: f64) -> Point {
    Point { longitude, latitude }
}
