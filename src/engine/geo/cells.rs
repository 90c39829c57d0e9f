//! Counting an area's members by geohash cell, for heat maps.

use std::collections::BTreeMap;

use super::areas::{Region, Zone};
use super::attributes::{check_filters, filter};
use crate::api::count_cells_request::Area;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::Keys;
use crate::engine::{Context, check};
use crate::structures::geo::{GeoSet, Geohash, Point, Shape};

/// At least what a reply spends on a cell.
const CELL_BYTES: usize = 96;

impl CountCellsRequest {
    fn region(&self) -> Option<Region<'_>> {
        Some(match self.area.as_ref()? {
            Area::Circle(circle) => Region::Circle(circle),
            Area::Polygon(polygon) => Region::Zone(Zone::Polygon(polygon)),
            Area::Bounds(bounds) => Region::Zone(Zone::Bounds(bounds)),
            Area::Geojson(text) => Region::Zone(Zone::Geojson(text)),
        })
    }

    fn start(&self) -> Result<Geohash> {
        let fault = "is not a geohash with as many characters as precision";
        let text =
            if self.start.is_empty() { &"0".repeat(self.precision as usize) } else { &self.start };
        let start = Geohash::parse(text).filter(|_| text.len() == self.precision as usize);
        start.ok_or_else(|| Error::invalid("start", fault))
    }

    /// The first `limit` cells from `start` on that have any members.
    fn count(&self, set: &GeoSet, limit: usize) -> Result<BTreeMap<Geohash, u64>> {
        let area = self.region().map(Region::built).transpose()?;
        let everywhere = (Point { longitude: 0.0, latitude: 0.0 }, Shape::Everywhere);
        let (center, shape) = area.as_ref().map_or(everywhere, |area| area.as_search());
        let start = self.start()?;
        let mut counts = BTreeMap::new();
        set.visit(center, shape, &filter(&self.r#where), |_, point| {
            let cell = Geohash::of(point, self.precision);
            if cell >= start {
                *counts.entry(cell).or_default() += 1;
            }
            // A cell that is dropped never gets back in, since those below it stay.
            if counts.len() > limit {
                counts.pop_last();
            }
        });
        Ok(counts)
    }
}

impl Handler for CountCellsRequest {
    type Response = CountCellsResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        let fault = format_args!(
            "is {}, and must be from 1 to {}",
            self.precision,
            Geohash::CHARACTERS_MAX
        );
        check::require(
            (1..=Geohash::CHARACTERS_MAX).contains(&self.precision),
            "precision",
            fault,
        )?;
        self.start()?;
        check_filters(&self.r#where)?;
        self.region().map_or(Ok(()), Region::check)
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::LONG
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let Some(set) = context.geo(&self.key)? else {
            return ready(CountCellsResponse::default());
        };
        // Two more than surely fit: one may overflow the reply, and one shows that it was cut.
        let counts = self.count(set, context.reply_bytes_left() as usize / CELL_BYTES + 2)?;
        let (page, next) = context.page(counts.into_iter(), u64::MAX, |_| CELL_BYTES);
        let describe = |(cell, count): (Geohash, u64)| {
            let Point { longitude, latitude } = cell.center();
            let center = Position { longitude: Some(longitude), latitude: Some(latitude) };
            CellCount { geohash: cell.to_string(), count: Some(count), center: Some(center) }
        };
        ready(CountCellsResponse {
            cells: page.into_iter().map(describe).collect(),
            next_start: next.map(|(cell, _)| cell.to_string()),
        })
    }
}
