//! Lengths and zones, as requests give them.

use super::{geojson, meters_per, point, point_up_to};
use crate::api::*;
use crate::engine::check;
use crate::engine::effort::Effort;
use crate::structures::geo::{self, Point};

/// Anything larger covers the Earth all the same, and this keeps infinity out of the arithmetic.
const LENGTH_M_MAX: f64 = 1e12;

const POSITIONS_MAX: usize = 250_000;
const HOLES_MAX: usize = 4096;

/// An edge whose ends are this many degrees apart could be meant to go either way round.
const AMBIGUOUS_DEGREES: std::ops::RangeInclusive<f64> = 180.0..=270.0;

pub(super) fn meters(field: &str, length: f64, unit: i32) -> Result<f64> {
    check::require(length >= 0.0, field, format_args!("is {length:?}, and must be 0 or more"))?;
    admitted_meters(length, unit)
}

fn admitted_meters(length: f64, unit: i32) -> Result<f64> {
    Ok((length * meters_per(unit)?).min(LENGTH_M_MAX))
}

fn admitted_point(position: Position) -> Point {
    Point { longitude: position.longitude(), latitude: position.latitude() }
}

/// An area that has a place of its own, and so needs no center.
///
/// A request that can have a `Polygon` must also be in `Command::polygons_mut`.
#[derive(Clone, Copy)]
pub(super) enum Zone<'a> {
    Polygon(&'a Polygon),
    Bounds(&'a Bounds),
    Geojson(&'a str),
}

impl Zone<'_> {
    pub fn check(self) -> Result<()> {
        match self {
            Self::Polygon(polygon) => check_polygon(polygon),
            Self::Bounds(bounds) => check_bounds(bounds).map_err(|error| error.within("bounds")),
            Self::Geojson(text) => {
                let parts = geojson::read(text, POSITIONS_MAX)?;
                check_holes("geojson", parts.iter().map(|rings| rings.len() - 1).sum())
            }
        }
    }

    /// It does not fail once `check` has passed.
    pub fn built(self) -> Result<geo::Polygon> {
        match self {
            Self::Polygon(polygon) => {
                let outer = polygon.outer.as_ref().map(Ring::corners).unwrap_or_default();
                let holes = Vec::from_iter(polygon.holes.iter().map(Ring::corners));
                geo::Polygon::new(&outer, &holes).map_err(|reason| {
                    Error::invalid("polygon", format!("is not a valid area: {reason}"))
                })
            }
            Self::Bounds(&Bounds { west, south, east, north }) => {
                Ok(geo::Polygon::from_bounds([west, south], [east, north]))
            }
            Self::Geojson(text) => geojson::read(text, usize::MAX).map(geo::Polygon::from_geojson),
        }
    }

    /// What `built` takes. At worst, testing a member takes a sixteenth of that.
    pub fn effort(self) -> Effort {
        Effort::of(match self {
            Self::Polygon(polygon) => polygon.rings().map(|it| it.positions.len() / 2).sum(),
            Self::Bounds(_) => 0,
            Self::Geojson(text) => text.len() / 16,
        })
    }
}

/// The area of a fence, or of a count.
#[derive(Clone, Copy)]
pub(super) enum Region<'a> {
    Circle(&'a Circle),
    Zone(Zone<'a>),
}

impl<'a> Region<'a> {
    pub fn zone(self) -> Option<Zone<'a>> {
        if let Self::Zone(zone) = self { Some(zone) } else { None }
    }

    pub fn check(self) -> Result<()> {
        match self {
            Self::Zone(zone) => zone.check(),
            Self::Circle(circle) => {
                point("circle.center", circle.center)?;
                meters("circle.radius", circle.radius, circle.unit).map(drop)
            }
        }
    }

    pub fn built(self) -> Result<geo::Area> {
        Ok(match self {
            Self::Zone(zone) => geo::Area::Polygon(zone.built()?),
            Self::Circle(circle) => geo::Area::Circle {
                center: admitted_point(circle.center.unwrap_or_default()),
                radius_m: admitted_meters(circle.radius, circle.unit)?,
            },
        })
    }
}

fn check_bounds(&Bounds { west, south, east, north }: &Bounds) -> Result<()> {
    let wrap = "; across the antimeridian, give a west that is above the east";
    for (field, degrees, limit, advice) in [
        ("west", west, 180.0, wrap),
        ("south", south, 90.0, ""),
        ("east", east, 180.0, wrap),
        ("north", north, 90.0, ""),
    ] {
        let fault = format_args!("is {degrees:?}, and must be from -{limit} to {limit}{advice}");
        check::require(degrees.abs() <= limit, field, fault)?;
    }
    let fault = format_args!("is {south:?}, which is above the north of {north:?}");
    check::require(south <= north, "south", fault)
}

fn check_holes(field: &str, holes: usize) -> Result<()> {
    if holes > HOLES_MAX {
        return Err(Error::too_large(field, format!("{holes} holes"), HOLES_MAX));
    }
    Ok(())
}

fn check_polygon(polygon: &Polygon) -> Result<()> {
    let added: usize = polygon.rings().map(Ring::positions_to_add).sum();
    let positions = added + polygon.rings().map(|it| it.positions.len()).sum::<usize>();
    if positions > POSITIONS_MAX {
        return Err(Error::too_large("polygon", format!("{positions} positions"), POSITIONS_MAX));
    }
    check_holes("polygon", polygon.holes.len())?;
    let outer = check::required("polygon.outer", polygon.outer.as_ref())?;
    check_ring(outer).map_err(|error| error.within("polygon.outer"))?;
    check::each("polygon.holes", &polygon.holes, check_ring)?;
    let mut admitted = polygon.clone();
    admitted.span_world();
    Zone::Polygon(&admitted).built().map(drop)
}

fn check_ring(ring: &Ring) -> Result<()> {
    check::require(ring.positions.len() >= 3, "positions", "needs at least three")?;
    for (at, &position) in ring.positions.iter().enumerate() {
        // Naming each position would take longer than checking it.
        if point_up_to(90.0, "", Some(position)).is_err() {
            point_up_to(90.0, &format!("positions[{at}]"), Some(position))?;
        }
    }
    for (at, (from, to)) in ring.edges().enumerate() {
        let [from, to] = [from.longitude(), to.longitude()];
        if AMBIGUOUS_DEGREES.contains(&(to - from).abs()) {
            let fault = format!(
                "starts an edge from longitude {from} to {to}, which is ambiguous, since it could go \
                 either way round; add a position between them, or use bounds for a box"
            );
            return Err(Error::invalid(format!("positions[{at}]"), fault));
        }
    }
    Ok(())
}
