//! An area with straight edges on the map of longitude and latitude.
//!
//! It is the union of its *parts*. A part holds a point that is on one of its rings, or inside an odd
//! number of them, so rings may touch and cross, and go in either direction.
//!
//! **Layout.** The rings, laid flat, each with an index of its edges. A point is shifted by whole
//! turns to meet them. If there are many, an R-tree of their boxes finds those near a point.
//!
//! **Invariants.** There is a ring. Those of one part are consecutive, the outer one first.
//!
//! **Costs.** Building takes O(edges log edges). A test takes O(log rings), and a test of
//! each ring whose box holds the point.

use std::ops::ControlFlow;

use ::geo::{LineString, Validation};
use libm::{atan2, cos, hypot, sincos};
use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{AABB, RTree};
use smallvec::SmallVec;

use super::point::{EARTH_RADIUS_M, Point};
use super::ring::{Corner, Extent, Ring};
use super::unroll;

/// Up to this many rings are quicker to look through than a tree.
const FEW_RINGS: usize = 8;

/// About what a ring takes besides its corners and their index, with its share of the tree.
const RING_BYTES: usize = 160;

#[derive(Debug)]
pub struct Polygon {
    /// Each with the number of its part.
    rings: Box<[(u32, Ring)]>,
    /// Places in `rings`.
    tree: Option<RTree<GeomWithData<Rectangle<Corner>, u32>>>,
    extent: Extent,
    /// Set if it is not the mean of the corners.
    middle: Option<Point>,
    overlap: usize,
}

/// How many degrees of longitude and of latitude make up a length, at a latitude.
pub(super) fn degrees_of(length_m: f64, latitude: f64) -> [f64; 2] {
    let height = (length_m / EARTH_RADIUS_M).to_degrees();
    [(height / cos(latitude.abs().min(90.0).to_radians())).min(360.0), height]
}

/// The most boxes that one meridian (axis 0) or one parallel (axis 1) meets.
fn most_overlapping(boxes: &[Extent], axis: usize) -> usize {
    let mut starts = Vec::from_iter(boxes.iter().map(|it| it.min[axis]));
    let mut ends = Vec::from_iter(boxes.iter().map(|it| it.max[axis]));
    starts.sort_unstable_by(f64::total_cmp);
    ends.sort_unstable_by(f64::total_cmp);
    let open_at =
        |(earlier, &start): (usize, &f64)| earlier + 1 - ends.partition_point(|&end| end < start);
    starts.iter().enumerate().map(open_at).max().unwrap_or(0)
}

impl Polygon {
    /// One part, whose edges take the shorter way round. An error is the reason why these rings
    /// make no area.
    pub fn new(outer: &[Corner], holes: &[Vec<Corner>]) -> Result<Self, String> {
        let outer = unroll::by_shorter_edges(outer, outer.first().map_or(0.0, |it| it[0]))?;
        let Extent { min, max } = Extent::of(&outer);
        let mut rings = vec![(0, Ring::new(outer))];
        for hole in holes {
            rings.push((0, Ring::new(unroll::by_shorter_edges(hole, (min[0] + max[0]) / 2.0)?)));
        }
        Ok(Self::of_rings(rings))
    }

    /// There must be a part, and no part or ring may be empty.
    pub fn from_geojson(parts: Vec<Vec<Vec<Corner>>>) -> Self {
        let mut rings = Vec::new();
        for (number, part) in (0..).zip(parts) {
            rings.extend(part.into_iter().map(|it| (number, Ring::new(unroll::as_geojson(it)))));
        }
        Self::of_rings(rings)
    }

    /// A box from its south-west corner eastwards to its north-east one.
    pub fn from_bounds([west, south]: Corner, [east, north]: Corner) -> Self {
        let side = |west, east| {
            Ring::new(Extent { min: [west, south], max: [east, north] }.corners().into())
        };
        let halfway = (west + east) / 2.0;
        let (rings, longitude) = if west <= east {
            (vec![(0, side(west, east))], halfway)
        } else {
            let sides = vec![(0, side(west, 180.0)), (1, side(-180.0, east))];
            (sides, halfway - 180_f64.copysign(halfway))
        };
        let middle = Some(Point { longitude, latitude: (south + north) / 2.0 });
        Self { middle, ..Self::of_rings(rings) }
    }

    fn of_rings(rings: Vec<(u32, Ring)>) -> Self {
        let extents = || rings.iter().map(|(_, ring)| ring.extent());
        let entry = |(place, Extent { min, max })| {
            GeomWithData::new(Rectangle::from_corners(min, max), place)
        };
        let tree = (rings.len() > FEW_RINGS)
            .then(|| RTree::bulk_load((0..).zip(extents()).map(entry).collect()));
        let extent = extents().fold(Extent::EMPTY, Extent::union);
        let mut leaves = Vec::new();
        rings.iter().for_each(|(_, ring)| ring.push_leaf_boxes(&mut leaves));
        let overlap = most_overlapping(&leaves, 0).min(most_overlapping(&leaves, 1));
        Self { rings: rings.into(), tree, extent, middle: None, overlap }
    }

    /// Whether it is under a turn wide, no ring touches or crosses itself or crosses another, and the
    /// holes are in the outer ring. It is for one part, and compares the holes in pairs.
    pub fn is_simple(&self) -> bool {
        let line = |(_, ring): &(u32, Ring)| LineString::from(ring.corners().to_vec());
        let holes = self.rings[1..].iter().map(line).collect();
        self.extent.width() < 360.0 && ::geo::Polygon::new(line(&self.rings[0]), holes).is_valid()
    }

    /// The border is part of it.
    pub fn contains(&self, point: Point) -> bool {
        let mut parts_around = SmallVec::<[u32; 8]>::new();
        let at = Extent::at([point.longitude, point.latitude]);
        let is_on_border = self.any_ring_near(at, [0.0; 2], |part, ring, at| {
            let is_inside = ring.crosses_oddly(at.min);
            if is_inside == Some(true) {
                parts_around.push(part);
            }
            is_inside.is_none()
        });
        parts_around.sort_unstable();
        is_on_border || parts_around.chunk_by(u32::eq).any(|rings| rings.len() % 2 == 1)
    }

    /// Whether the border is at most this far away, on a map that is flat around the point.
    pub(super) fn has_border_within(&self, point: Point, margin_m: f64) -> bool {
        let radii = degrees_of(margin_m, point.latitude);
        let at = Extent::at([point.longitude, point.latitude]);
        self.any_ring_near(at, radii, |_, ring, at| ring.meets_ellipse(at.min, radii))
    }

    /// Whether it holds any point of the box.
    pub(super) fn meets(&self, cell: Extent) -> bool {
        // A box that no edge meets is wholly inside or wholly outside.
        let [longitude, latitude] = cell.min;
        self.any_ring_near(cell, [0.0; 2], |_, ring, cell| ring.meets(cell))
            || self.contains(Point { longitude, latitude })
    }

    /// Offers the rings whose boxes are within `reach` of `query`, until one passes. Each comes with
    /// its part, and with `query` in the turn where they meet.
    fn any_ring_near(
        &self,
        query: Extent,
        reach: [f64; 2],
        mut passes: impl FnMut(u32, &Ring, Extent) -> bool,
    ) -> bool {
        // A spare turn at each end covers rounding. The box test drops it.
        let around = query.widened(reach);
        let first = ((self.extent.min[0] - around.max[0]) / 360.0) as i32 - 1;
        let last = ((self.extent.max[0] - around.min[0]) / 360.0) as i32 + 1;
        (first..=last).any(|turn| {
            let query = query.turned(turn);
            let around = query.widened(reach);
            if !self.extent.meets(around) {
                return false;
            }
            let mut offer = |(part, ring): &(u32, Ring)| {
                ring.extent().meets(around) && passes(*part, ring, query)
            };
            let Some(tree) = &self.tree else { return self.rings.iter().any(offer) };
            let envelope = AABB::from_corners(around.min, around.max);
            let walk = tree.locate_in_envelope_intersecting_int(envelope, |entry| {
                match offer(&self.rings[entry.data as usize]) {
                    true => ControlFlow::Break(()),
                    false => ControlFlow::Continue(()),
                }
            });
            walk.is_break()
        })
    }

    /// The middle of bounds. Otherwise the mean of the outer rings' positions, as directions from the
    /// Earth's centre.
    pub fn middle(&self) -> Point {
        if let Some(middle) = self.middle {
            return middle;
        }
        let mut sum = [0.0; 3];
        for part in self.rings.chunk_by(|a, b| a.0 == b.0) {
            for edge in part[0].1.corners().windows(2).filter(|edge| edge[0] != edge[1]) {
                let (east, front) = sincos(edge[1][0].to_radians());
                let (up, across) = sincos(edge[1][1].to_radians());
                sum = [sum[0] + across * front, sum[1] + across * east, sum[2] + up];
            }
        }
        let longitude = atan2(sum[1], sum[0]);
        let latitude = atan2(sum[2], hypot(sum[0], sum[1]));
        Point { longitude: longitude.to_degrees(), latitude: latitude.to_degrees() }
    }

    /// Longitudes may be past the antimeridian.
    pub(super) fn extent(&self) -> Extent {
        self.extent
    }

    /// The most leaves of the edge index that the test of one point can open.
    pub(super) fn overlap(&self) -> usize {
        self.overlap
    }

    /// From the rings alone, so that every replica finds the same.
    pub fn heap_bytes(&self) -> usize {
        self.rings.iter().map(|(_, ring)| RING_BYTES + ring.heap_bytes()).sum()
    }
}
