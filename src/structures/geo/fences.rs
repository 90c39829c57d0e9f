//! Named areas that report who enters and leaves them.
//!
//! **Layout.** Fences by name, and an R-tree of their bounding boxes. One across the antimeridian has
//! a box on each side. A box covers the fence's margin too.
//!
//! **Invariants.** The tree's shape depends on history, so what it finds is sorted by name.
//!
//! **Costs.** A move takes two searches of the tree, and a test for each box that they find.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use compact_str::CompactString;
use libm::{asin, cos, sin};
use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{AABB, RTree};
use smallvec::SmallVec;

use super::point::EARTH_RADIUS_M;
use super::polygon::degrees_of;
use super::ring::Extent;
use super::{Filter, Point, Polygon, Shape};
use crate::structures::undo::{Journal, Undo};

const FENCE_BYTES: usize = 500;

/// Boxes are widened by this many degrees, so that rounding never hides a fence.
const SLACK: f64 = 1e-6;

#[derive(Debug)]
pub enum Area {
    Circle { center: Point, radius_m: f64 },
    Polygon(Polygon),
}

#[derive(Debug)]
pub struct Fence {
    pub name: CompactString,
    pub stream_key: CompactString,
    pub area: Area,
    pub filter: Filter,
    /// How far outside the area a member must go to exit.
    pub margin_m: f64,
    /// How long a member must stay to be reported.
    pub dwell_ms: Option<u64>,
    /// The fence as it was given, which is opaque here.
    pub definition: Bytes,
}

impl Area {
    pub fn as_search(&self) -> (Point, Shape<'_>) {
        match *self {
            Self::Circle { center, radius_m } => (center, Shape::Circle { radius_m }),
            Self::Polygon(ref polygon) => (polygon.middle(), Shape::Polygon(polygon)),
        }
    }

    /// Whether the point is inside, or at most `margin_m` from the border. For a polygon that is
    /// measured on a map which is flat around the point, so it suits margins of up to about 10 km.
    pub fn is_within(&self, point: Point, margin_m: f64) -> bool {
        match self {
            Self::Circle { center, radius_m } => center.distance_m(point) <= radius_m + margin_m,
            Self::Polygon(polygon) => {
                polygon.contains(point)
                    || margin_m > 0.0 && polygon.has_border_within(point, margin_m)
            }
        }
    }

    /// Boxes on the map that hold every point within the margin.
    pub(super) fn boxes(&self, margin_m: f64) -> impl Iterator<Item = Rectangle<[f64; 2]>> {
        let mut extent = match *self {
            Self::Polygon(ref polygon) => {
                let extent = polygon.extent();
                let [_, height] = degrees_of(margin_m, 0.0);
                let latitude = extent.max[1].max(-extent.min[1]) + height;
                extent.widened(degrees_of(margin_m, latitude))
            }
            Self::Circle { center: Point { longitude, latitude }, radius_m } => {
                let arc = (radius_m + margin_m) / EARTH_RADIUS_M;
                let holds_a_pole = arc.to_degrees() + latitude.abs() >= 89.9;
                let width = if holds_a_pole {
                    180.0
                } else {
                    asin(sin(arc) / cos(latitude.to_radians())).to_degrees()
                };
                Extent::at([longitude, latitude]).widened([width, arc.to_degrees()])
            }
        };
        let spans_world = extent.width() >= 360.0;
        if spans_world {
            extent.min[0] = -180.0;
            extent.max[0] = 180.0;
        }
        let turns = if spans_world { 0..=0 } else { -2..=2 };
        turns
            .map(move |turn| extent.turned(turn).widened([SLACK; 2]))
            .filter(|it| it.min[0] <= 180.0 && it.max[0] >= -180.0)
            .map(|it| Rectangle::from_corners(it.min, it.max))
    }
}

impl Fence {
    /// From the definition alone, so that every replica finds the same.
    pub fn heap_bytes(&self) -> usize {
        let area_bytes = match &self.area {
            Area::Circle { .. } => 0,
            Area::Polygon(polygon) => polygon.heap_bytes(),
        };
        FENCE_BYTES
            + self.name.len() * 2
            + self.definition.len()
            + area_bytes
            + self.filter.heap_bytes()
    }

    /// The most that testing a point takes, where a circle or a leaf of the edge index is 1.
    fn test_cost(&self) -> usize {
        let area_cost = match &self.area {
            Area::Circle { .. } => 1,
            Area::Polygon(polygon) => polygon.overlap(),
        };
        area_cost + self.filter.0.len()
    }
}

#[derive(Clone, Debug)]
struct Placed(Arc<Fence>);

impl PartialEq for Placed {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Fences {
    /// Each with the number of its row.
    by_name: BTreeMap<CompactString, (u64, Arc<Fence>)>,
    tree: RTree<GeomWithData<Rectangle<[f64; 2]>, Placed>>,
    /// How many fences each stream has.
    streams: BTreeMap<CompactString, usize>,
    next_number: u64,
    /// Definitions since the last checkpoint. `None` is a fence that was removed.
    changed: BTreeMap<u64, Option<Bytes>>,
    heap_bytes: usize,
    test_cost: usize,
    journal: Journal<CompactString, Option<Arc<Fence>>>,
}

impl Fences {
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn stream_keys(&self) -> impl Iterator<Item = &CompactString> {
        self.streams.keys()
    }

    /// The most that testing a point against every fence takes, where a circle is 1.
    pub fn test_cost(&self) -> usize {
        self.test_cost
    }

    /// The fences from this name on, by name.
    pub fn iter_from(&self, name: &str) -> impl Iterator<Item = &Fence> {
        self.by_name
            .range::<str, _>((Bound::Included(name), Bound::Unbounded))
            .map(|(_, it)| &*it.1)
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Fence>> {
        Some(&self.by_name.get(name)?.1)
    }

    /// By name, every fence whose area or margin holds a point, and maybe others.
    pub(super) fn near(&self, point: Point) -> impl Iterator<Item = &Arc<Fence>> {
        let mut found = SmallVec::<[&Arc<Fence>; 4]>::new();
        let at = AABB::from_point([point.longitude, point.latitude]);
        _ = self.tree.locate_in_envelope_intersecting_int(at, |candidate| {
            found.push(&candidate.data.0);
            std::ops::ControlFlow::<()>::Continue(())
        });
        found.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        found.dedup_by(|a, b| Arc::ptr_eq(a, b));
        found.into_iter()
    }

    /// Gives the name this fence, or none. Returns the one that it had.
    pub(super) fn put(&mut self, name: &str, fence: Option<Arc<Fence>>) -> Option<Arc<Fence>> {
        let old = self.remove(name);
        self.journal.note(name, || old.clone());
        if let Some(fence) = fence {
            self.changed.insert(self.next_number, Some(fence.definition.clone()));
            self.restore(self.next_number, fence);
        }
        old
    }

    fn remove(&mut self, name: &str) -> Option<Arc<Fence>> {
        let (number, fence) = self.by_name.remove(name)?;
        for bounds in fence.area.boxes(fence.margin_m) {
            self.tree.remove(&GeomWithData::new(bounds, Placed(fence.clone())));
        }
        self.streams.entry(fence.stream_key.clone()).and_modify(|count| *count -= 1);
        self.streams.retain(|_, count| *count > 0);
        self.heap_bytes -= fence.heap_bytes();
        self.test_cost -= fence.test_cost();
        self.changed.insert(number, None);
        Some(fence)
    }

    /// Puts back a saved fence. They must come in order of number.
    pub fn restore(&mut self, number: u64, fence: Arc<Fence>) {
        for bounds in fence.area.boxes(fence.margin_m) {
            self.tree.insert(GeomWithData::new(bounds, Placed(fence.clone())));
        }
        *self.streams.entry(fence.stream_key.clone()).or_default() += 1;
        self.heap_bytes += fence.heap_bytes();
        self.test_cost += fence.test_cost();
        self.next_number = number + 1;
        self.by_name.insert(fence.name.clone(), (number, fence));
    }

    pub(super) fn take_dirty(&mut self) -> BTreeMap<u64, Option<Bytes>> {
        std::mem::take(&mut self.changed)
    }

    pub(super) fn mark_all_dirty(&mut self) {
        self.changed = self
            .by_name
            .values()
            .map(|(number, it)| (*number, Some(it.definition.clone())))
            .collect();
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }
}

impl Undo for Fences {
    type Mark = ();

    fn begin(&mut self) {
        self.journal.open();
    }

    fn keep(&mut self) {
        self.journal.close();
    }

    fn undo(&mut self, (): ()) {
        self.journal.close().into_iter().for_each(|(name, fence)| _ = self.put(&name, fence));
    }
}
