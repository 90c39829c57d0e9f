//! The rings of `Polygon` messages: which way their edges go, and where a command has them.
//!
//! In a record, every edge takes the shorter way, so one from -180 to 180 has no length. In a request,
//! such an edge spans the world. Admission turns the one into the other by adding positions.

use itertools::Itertools;

use super::command::Request;
use super::{Command, Polygon, Position, Ring, SearchRequest};
use super::{count_cells_request, fence, search_request};

/// Where positions are added to an edge that spans the world, as fractions of it.
const STOPS: [f64; 3] = [0.25, 0.5, 0.75];

fn is_world_wide(from: &Position, to: &Position) -> bool {
    from.longitude().abs() == 180.0 && to.longitude() == -from.longitude()
}

impl Ring {
    /// Longitudes and latitudes.
    pub fn corners(&self) -> Vec<[f64; 2]> {
        self.positions.iter().map(|it| [it.longitude(), it.latitude()]).collect()
    }

    /// Each position with the next, and the last with the first.
    pub fn edges(&self) -> impl Iterator<Item = (&Position, &Position)> {
        self.positions.iter().circular_tuple_windows()
    }

    /// How many positions `span_world` adds. It adds none if the ring would then fail to close, as
    /// when both 180 and -180 are given to cross the antimeridian once.
    pub fn positions_to_add(&self) -> usize {
        let mut spans = 0;
        let mut turns = 0;
        for (from, to) in self.edges() {
            if is_world_wide(from, to) {
                spans += 1;
            } else if (from.longitude() - to.longitude()).abs() > 180.0 {
                turns += from.longitude().signum() as i32;
            }
        }
        if turns == 0 { spans * STOPS.len() } else { 0 }
    }

    fn span_world(&mut self) {
        let added = self.positions_to_add();
        if added == 0 {
            return;
        }
        let mut positions = Vec::with_capacity(self.positions.len() + added);
        for (from, to) in self.edges() {
            positions.push(*from);
            if is_world_wide(from, to) {
                positions.extend(STOPS.map(|part| Position {
                    longitude: Some(from.longitude() + part * (to.longitude() - from.longitude())),
                    latitude: Some(from.latitude() + part * (to.latitude() - from.latitude())),
                }));
            }
        }
        self.positions = positions;
    }
}

impl Polygon {
    pub fn rings(&self) -> impl Iterator<Item = &Ring> {
        self.outer.iter().chain(&self.holes)
    }

    /// Adds positions along the edges that span the world.
    pub fn span_world(&mut self) {
        self.outer.iter_mut().chain(&mut self.holes).for_each(Ring::span_world);
    }
}

impl SearchRequest {
    fn polygon_mut(&mut self) -> Option<&mut Polygon> {
        match &mut self.shape {
            Some(search_request::Shape::Polygon(polygon)) => Some(polygon),
            _ => None,
        }
    }
}

impl Command {
    pub fn polygons_mut(&mut self) -> Vec<&mut Polygon> {
        match &mut self.request {
            Some(Request::GeoSearch(search)) => Vec::from_iter(search.polygon_mut()),
            Some(Request::GeoSearchStore(store)) => {
                Vec::from_iter(store.search.as_mut().and_then(SearchRequest::polygon_mut))
            }
            Some(Request::GeoCountCells(count)) => match &mut count.area {
                Some(count_cells_request::Area::Polygon(polygon)) => vec![polygon],
                _ => Vec::new(),
            },
            Some(Request::GeoSetFences(request)) => {
                let polygons = request.fences.iter_mut().filter_map(|it| match &mut it.area {
                    Some(fence::Area::Polygon(polygon)) => Some(polygon),
                    _ => None,
                });
                polygons.collect()
            }
            _ => Vec::new(),
        }
    }
}
