//! Lengths and polygons, as requests give them.

use super::{meters_per, point};
use crate::api::*;
use crate::engine::check;
use crate::structures::geo::{self, Point};

/// Anything larger covers the Earth all the same, and this keeps infinity out of the arithmetic.
const LENGTH_M_MAX: f64 = 1e12;

const POSITIONS_MAX: usize = 16_384;

/// Holes are checked against each other in pairs.
const HOLES_MAX: usize = 64;

pub(super) fn meters(field: &str, length: f64, unit: i32) -> Result<f64> {
    check::require(length >= 0.0, field, format_args!("is {length:?}, and must be 0 or more"))?;
    admitted_meters(length, unit)
}

pub(super) fn admitted_meters(length: f64, unit: i32) -> Result<f64> {
    Ok((length * meters_per(unit)?).min(LENGTH_M_MAX))
}

pub(super) fn admitted_point(position: Position) -> Point {
    Point { longitude: position.longitude(), latitude: position.latitude() }
}

fn check_ring(ring: &Ring) -> Result<()> {
    check::require(ring.positions.len() >= 3, "positions", "needs at least three")?;
    for (at, &position) in ring.positions.iter().enumerate() {
        point(&format!("positions[{at}]"), Some(position))?;
    }
    Ok(())
}

fn no_area(reason: String) -> Error {
    Error::invalid("polygon", format!("is not a valid area: {reason}"))
}

impl Polygon {
    pub(super) fn check(&self) -> Result<()> {
        let positions: usize =
            self.outer.iter().chain(&self.holes).map(|it| it.positions.len()).sum();
        if positions > POSITIONS_MAX {
            return Err(Error::too_large(
                "polygon",
                format!("{positions} positions"),
                POSITIONS_MAX,
            ));
        }
        if self.holes.len() > HOLES_MAX {
            return Err(Error::too_large(
                "polygon",
                format!("{} holes", self.holes.len()),
                HOLES_MAX,
            ));
        }
        let outer = check::required("polygon.outer", self.outer.as_ref())?;
        check_ring(outer).map_err(|error| error.within("polygon.outer"))?;
        check::each("polygon.holes", &self.holes, check_ring)?;
        self.built()?.validate().map_err(no_area)
    }

    /// It fails only for rings that enclose nothing.
    pub(super) fn built(&self) -> Result<geo::Polygon> {
        let points =
            |ring: &Ring| Vec::from_iter(ring.positions.iter().copied().map(admitted_point));
        let outer = self.outer.as_ref().map(points).unwrap_or_default();
        let holes = Vec::from_iter(self.holes.iter().map(points));
        geo::Polygon::new(&outer, &holes).map_err(no_area)
    }
}
