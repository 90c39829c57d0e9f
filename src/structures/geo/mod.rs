//! Geo sets: sorted sets whose scores are usually 52-bit geohashes.
//!
//! - `point`: positions, their scores and the distance between them.
//! - `set`: the members, found by name, by rank or by slot.
//! - `index`: the members in score order.
//! - `cell`, `shape` and `search`: which parts of that order a search must read.
//! - `polygon`, `ring` and `unroll`: areas with edges, their index, and how they lie on the map.
//! - `ellipsoid`: one more way to measure.
//! - `times` and `fences`: what only some sets have.

mod cell;
mod ellipsoid;
mod fences;
mod index;
mod member;
mod point;
mod polygon;
mod ring;
mod search;
mod set;
mod shape;
#[cfg(test)]
mod tests;
mod times;
mod unroll;

pub use fences::{Area, Fence, Fences};
pub use member::Member;
pub use point::{LATITUDE_LIMIT, LONGITUDE_LIMIT, Point};
pub use polygon::Polygon;
pub use ring::Corner;
pub use search::{Match, Order, Search};
pub use set::{GeoChanges, GeoSet};
pub use shape::Shape;
pub use times::{Times, TimesChunk, Timetable};
