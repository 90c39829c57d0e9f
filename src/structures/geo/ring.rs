//! A closed line in the plane, with an index of its edges.
//!
//! **Layout.** The corners, and a binary tree over runs of consecutive edges. A leaf has up to 16 edges.
//! Each run has a *hull*: the part of its bounding box that is in a strip along its longest edge. The
//! hulls are in preorder, so the tree needs no pointers.
//!
//! **Invariants.** The last corner repeats the first. A hull is convex and holds its run. The predicates
//! on edges are exact, so no answer depends on the machine or on the hulls.
//!
//! **Costs.** Building takes O(edges log edges), and 24 bytes for each. A test opens only the runs whose
//! hulls hold the point, which is O(log edges) on an outline. It nears O(edges) only on a ring that
//! winds round the point or crosses itself there again and again.

use ::geo::kernels::RobustKernel;
use ::geo::{Kernel, Orientation};

use super::strip::Strip;

/// A longitude and a latitude. The longitude may be past the antimeridian.
pub type Corner = [f64; 2];

const LEAF_EDGES: usize = 16;

#[cfg(test)]
thread_local! {
    /// How many hulls and edges this thread has looked at.
    pub(super) static VISITS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

fn count_visit() {
    #[cfg(test)]
    VISITS.set(VISITS.get() + 1);
}

/// A box with its border.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Extent {
    pub min: Corner,
    pub max: Corner,
}

impl Extent {
    pub const EMPTY: Self = Self { min: [f64::INFINITY; 2], max: [f64::NEG_INFINITY; 2] };

    pub fn at(corner: Corner) -> Self {
        Self { min: corner, max: corner }
    }

    pub fn of(corners: &[Corner]) -> Self {
        corners.iter().copied().map(Self::at).fold(Self::EMPTY, Self::union)
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            min: [self.min[0].min(other.min[0]), self.min[1].min(other.min[1])],
            max: [self.max[0].max(other.max[0]), self.max[1].max(other.max[1])],
        }
    }

    pub fn width(self) -> f64 {
        self.max[0] - self.min[0]
    }

    pub fn meets(self, other: Self) -> bool {
        self.min[0] <= other.max[0]
            && other.min[0] <= self.max[0]
            && self.min[1] <= other.max[1]
            && other.min[1] <= self.max[1]
    }

    pub fn widened(self, [across, up]: [f64; 2]) -> Self {
        Self {
            min: [self.min[0] - across, self.min[1] - up],
            max: [self.max[0] + across, self.max[1] + up],
        }
    }

    pub fn turned(self, turns: i32) -> Self {
        let shift = 360.0 * f64::from(turns);
        Self { min: [self.min[0] + shift, self.min[1]], max: [self.max[0] + shift, self.max[1]] }
    }

    pub fn corners(self) -> [Corner; 4] {
        [self.min, [self.max[0], self.min[1]], self.max, [self.min[0], self.max[1]]]
    }
}

#[derive(Clone, Copy, Debug)]
struct Hull {
    extent: Extent,
    strip: Strip,
}

impl Hull {
    fn may_meet(&self, query: Extent) -> bool {
        self.extent.meets(query) && self.strip.may_meet(query.min, query.max)
    }
}

#[derive(Debug)]
pub(super) struct Ring {
    corners: Box<[Corner]>,
    hulls: Box<[Hull]>,
}

/// A node of the tree: some consecutive edges, and the hulls of its subtree, its own first.
#[derive(Clone, Copy)]
struct Run<'a> {
    corners: &'a [Corner],
    hulls: &'a [Hull],
}

fn leaves(corners: &[Corner]) -> usize {
    (corners.len() - 1).div_ceil(LEAF_EDGES)
}

/// The two halves share a corner. A leaf has none.
fn halves(corners: &[Corner]) -> Option<(&[Corner], &[Corner])> {
    let middle = leaves(corners) / 2 * LEAF_EDGES;
    (middle > 0).then(|| (&corners[..=middle], &corners[middle..]))
}

/// Returns the run's box, and its longest edge as a step.
fn push_hulls(corners: &[Corner], hulls: &mut Vec<Hull>) -> (Extent, [f64; 2]) {
    let length = |[x, y]: [f64; 2]| x * x + y * y;
    let longer = |a, b| if length(a) >= length(b) { a } else { b };
    let own = hulls.len();
    hulls.push(Hull { extent: Extent::EMPTY, strip: Strip::default() });
    let (extent, longest) = if let Some((first, second)) = halves(corners) {
        let first = push_hulls(first, hulls);
        let second = push_hulls(second, hulls);
        (first.0.union(second.0), longer(first.1, second.1))
    } else {
        let steps = corners.windows(2).map(|it| [it[1][0] - it[0][0], it[1][1] - it[0][1]]);
        (Extent::of(corners), steps.fold([0.0; 2], longer))
    };
    hulls[own] = Hull { extent, strip: Strip::along(longest, corners) };
    (extent, longest)
}

fn side(from: Corner, to: Corner, point: Corner) -> Orientation {
    RobustKernel::orient2d(from.into(), to.into(), point.into())
}

/// Whether a ray due east from the point crosses an edge. `None` is on the edge.
fn crosses(from: Corner, to: Corner, point: Corner) -> Option<bool> {
    let extent = Extent::at(from).union(Extent::at(to));
    let is_east = if extent.meets(Extent::at(point)) {
        match side(from, to, point) {
            Orientation::Collinear => return None,
            Orientation::CounterClockwise => from[1] < to[1],
            Orientation::Clockwise => from[1] > to[1],
        }
    } else {
        extent.min[0] > point[0]
    };
    Some(is_east && (from[1] > point[1]) != (to[1] > point[1]))
}

impl<'a> Run<'a> {
    fn halves(self) -> Option<[Self; 2]> {
        let (first, second) = halves(self.corners)?;
        let (first_hulls, second_hulls) = self.hulls[1..].split_at(2 * leaves(first) - 1);
        Some([
            Self { corners: first, hulls: first_hulls },
            Self { corners: second, hulls: second_hulls },
        ])
    }

    fn edges(self) -> impl Iterator<Item = (Corner, Corner)> + 'a {
        self.corners.windows(2).map(|ends| (ends[0], ends[1])).inspect(|_| count_visit())
    }

    fn crosses_oddly(self, point: Corner) -> Option<bool> {
        count_visit();
        if !self.hulls[0].may_meet(Extent::at(point)) {
            // The run and the line between its ends make a loop, and the point is outside that.
            return crosses(self.corners[0], self.corners[self.corners.len() - 1], point);
        }
        if let Some([first, second]) = self.halves() {
            return Some(first.crosses_oddly(point)? != second.crosses_oddly(point)?);
        }
        self.edges().try_fold(false, |is_odd, (from, to)| Some(is_odd != crosses(from, to, point)?))
    }

    /// Looks only in runs whose hulls pass `may_hold`.
    fn has_edge(
        self,
        may_hold: &impl Fn(&Hull) -> bool,
        is_wanted: &impl Fn(Corner, Corner) -> bool,
    ) -> bool {
        count_visit();
        may_hold(&self.hulls[0])
            && match self.halves() {
                Some(halves) => halves.iter().any(|half| half.has_edge(may_hold, is_wanted)),
                None => self.edges().any(|(from, to)| is_wanted(from, to)),
            }
    }

    fn push_leaf_boxes(self, found: &mut Vec<Extent>) {
        match self.halves() {
            Some(halves) => halves.iter().for_each(|half| half.push_leaf_boxes(found)),
            None => found.push(self.hulls[0].extent),
        }
    }
}

impl Ring {
    /// There must be a corner. The ring is closed here if it is open.
    pub fn new(mut corners: Vec<Corner>) -> Self {
        if corners.len() == 1 || corners.first() != corners.last() {
            corners.push(corners[0]);
        }
        let mut hulls = Vec::with_capacity(2 * leaves(&corners) - 1);
        push_hulls(&corners, &mut hulls);
        Self { corners: corners.into(), hulls: hulls.into() }
    }

    pub fn corners(&self) -> &[Corner] {
        &self.corners
    }

    pub fn extent(&self) -> Extent {
        self.hulls[0].extent
    }

    /// Whether a ray due east from the point crosses an odd number of edges. `None` is on an edge.
    pub fn crosses_oddly(&self, point: Corner) -> Option<bool> {
        self.root().crosses_oddly(point)
    }

    /// Whether an edge has a point in the box.
    pub fn meets(&self, cell: Extent) -> bool {
        let passes_through = |from, to| {
            if !cell.meets(Extent::of(&[from, to])) {
                return false;
            }
            let sides = cell.corners().map(|corner| side(from, to, corner));
            sides[0] == Orientation::Collinear || sides.iter().any(|&it| it != sides[0])
        };
        self.root().has_edge(&|hull| hull.may_meet(cell), &passes_through)
    }

    /// Whether an edge has a point in the ellipse with this centre and these radii.
    pub fn meets_ellipse(&self, center: Corner, radii: [f64; 2]) -> bool {
        // In these coordinates, the ellipse is the unit circle.
        let scaled = |[x, y]: Corner| [(x - center[0]) / radii[0], (y - center[1]) / radii[1]];
        let is_in_circle = |[x, y]: Corner| x * x + y * y <= 1.0;
        let around = Extent::at(center).widened(radii);
        let may_hold = |hull: &Hull| {
            let Extent { min, max } = hull.extent;
            let nearest = [0, 1].map(|axis| center[axis].clamp(min[axis], max[axis]));
            hull.may_meet(around) && is_in_circle(scaled(nearest))
        };
        let passes_through = |from, to| {
            let [x, y] = scaled(from);
            let [to_x, to_y] = scaled(to);
            let step = [to_x - x, to_y - y];
            let length_squared = step[0] * step[0] + step[1] * step[1];
            let nearest = -(x * step[0] + y * step[1]) / length_squared;
            let along = if length_squared > 0.0 { nearest.clamp(0.0, 1.0) } else { 0.0 };
            is_in_circle([x + along * step[0], y + along * step[1]])
        };
        self.root().has_edge(&may_hold, &passes_through)
    }

    pub fn push_leaf_boxes(&self, found: &mut Vec<Extent>) {
        self.root().push_leaf_boxes(found);
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.corners) + size_of_val(&*self.hulls)
    }

    fn root(&self) -> Run<'_> {
        Run { corners: &self.corners, hulls: &self.hulls }
    }
}
