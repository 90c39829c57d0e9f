//! Geo sets: sorted sets whose scores are usually 52-bit geohashes.
//!
//! - `point`: positions, their scores and the distance between them.
//! - `set`: the members, found by name, by rank or by slot.
//! - `index`: the members in score order.
//! - `cell`, `spans`, `shape`, `search` and `visit`: which parts of that order an area needs read.
//! - `polygon`, `ring`, `strip` and `unroll`: areas with edges, their index, and how they lie on the map.
//! - `ellipsoid`: one more way to measure.
//! - `times`, `tombstones`, `attributes` and `filter`: what only some sets have of their members.
//! - `fences`, `stays` and `presence`: areas, and who is inside them.
//! - `saving`: all of that in pieces, for a checkpoint.

mod attributes;
mod cell;
mod ellipsoid;
mod fences;
mod filter;
mod geohash;
mod index;
mod member;
mod point;
mod polygon;
mod presence;
mod ring;
mod saving;
mod search;
mod set;
mod shape;
mod spans;
mod stays;
mod strip;
#[cfg(test)]
mod tests;
mod times;
mod tombstones;
mod unroll;
mod visit;

use compact_str::CompactString;
use hashbrown::HashTable;

pub use attributes::{AttributeChunk, Attributes};
pub use fences::{Area, Fence, Fences};
pub use filter::{Filter, Test};
pub use geohash::Geohash;
pub use member::Member;
pub use point::{LATITUDE_LIMIT, LONGITUDE_LIMIT, Point};
pub use polygon::Polygon;
pub use presence::{Event, EventKind, Notice};
pub use ring::Corner;
pub use saving::{GeoChanges, GeoParts, MemberChunk};
pub use search::{Match, Order, Search};
pub use set::GeoSet;
pub use shape::Shape;
pub use stays::{Stay, Stays};
pub use times::{Times, TimesChunk, Timetable};
pub use tombstones::{TOMBSTONE_BYTES, Tombstone, Tombstones};

/// What a text takes outside its own 24 bytes.
fn heap_bytes(text: &CompactString) -> usize {
    if text.is_heap_allocated() { text.len() } else { 0 }
}

/// Whether adding or removing so many items may rebuild the table, in O(n).
fn may_rehash(table: &HashTable<u32>, changes: usize) -> bool {
    let capacity = table.capacity();
    table.len() + changes > capacity || table.len().saturating_sub(changes) < capacity / 8
}

fn shrink_if_sparse(table: &mut HashTable<u32>, hash_of: impl Fn(&u32) -> u64) {
    if table.len() < table.capacity() / 8 {
        table.shrink_to(2 * table.len(), hash_of);
    }
}
