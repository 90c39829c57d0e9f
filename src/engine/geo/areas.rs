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
    Ok((length * meters_per(unit)?).min(LENGTH_M_MAX))
}

fn ring(ring: &Ring) -> Result<Vec<Point>> {
    check::require(ring.positions.len() >= 3, "positions", "needs at least three")?;
    let point =
        |(at, &position): (usize, &Position)| point(&format!("positions[{at}]"), Some(position));
    ring.positions.iter().enumerate().map(point).collect()
}

fn no_area(reason: String) -> Error {
    Error::invalid("polygon", format!("is not a valid area: {reason}"))
}

impl Polygon {
    pub(super) fn built(&self) -> Result<geo::Polygon> {
        let positions: usize =
            self.outer.iter().chain(&self.holes).map(|it| it.positions.len()).sum();
        if positions > POSITIONS_MAX {
            return Err(Error::too_large(
                "polygon",
                format!("{positions} positions"),
                POSITIONS_MAX,
            ));
        } else if self.holes.len() > HOLES_MAX {
            return Err(Error::too_large(
                "polygon",
                format!("{} holes", self.holes.len()),
                HOLES_MAX,
            ));
        }
        let outer = ring(check::required("polygon.outer", self.outer.as_ref())?);
        let holes = check::each("polygon.holes", &self.holes, ring)?;
        geo::Polygon::new(&outer.map_err(|error| error.within("polygon.outer"))?, &holes)
            .map_err(no_area)
    }

    /// Only admission pays for this.
    pub(super) fn check(&self) -> Result<()> {
        self.built()?.validate().map_err(no_area)
    }
}
