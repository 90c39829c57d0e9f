//! Geo sets: sorted sets whose scores are usually 52-bit geohashes.
//!
//! - `point`: positions, their scores and the distance between them.
//! - `set`: the members, found by name, by rank or by slot.
//! - `index`: the members in score order.
//! - `cell`, `shape` and `search`: which parts of that order a search must read.

mod cell;
mod index;
mod member;
mod point;
mod search;
mod set;
mod shape;
#[cfg(test)]
mod tests;

pub use member::Member;
pub use point::{LATITUDE_LIMIT, LONGITUDE_LIMIT, Point};
pub use search::{Match, Order, Search};
pub use set::GeoSet;
pub use shape::Shape;
