//! Geo commands, and the sorted-set commands that they rest on.

mod areas;
mod attributes;
mod cells;
mod combine;
mod events;
mod fences;
mod geojson;
mod list;
mod list_fences;
mod members;
mod page_token;
mod ranks;
mod search;
mod set_attributes;
#[cfg(test)]
mod tests;
mod timers;
mod writes;

pub(super) use attributes::objection;
pub(super) use events::check_stream;
pub use geojson::read as read_geojson;
pub(super) use timers::{expire_members, run_timers};
pub(super) use writes::effort_to_move;

use super::check;
use crate::api::{DistanceUnit, EarthModel, Error, Position, Result};
use crate::structures::geo::{LATITUDE_LIMIT, LONGITUDE_LIMIT, Point};

/// At least what a reply spends on a member besides its name.
const MEMBER_BYTES: usize = 48;

fn point(field: &str, position: Option<Position>) -> Result<Point> {
    point_up_to(LATITUDE_LIMIT, field, position)
}

fn point_up_to(latitude_limit: f64, field: &str, position: Option<Position>) -> Result<Point> {
    let position = check::required(field, position)?;
    let degrees = |name: &str, value: Option<f64>, limit: f64| match value {
        Some(value) if (-limit..=limit).contains(&value) => Ok(value),
        Some(value) => {
            Err(Error::invalid(name, format!("is {value:?}, and must be from -{limit} to {limit}"))
                .within(field))
        }
        None => Err(Error::invalid(name, "is required").within(field)),
    };
    Ok(Point {
        longitude: degrees("longitude", position.longitude, LONGITUDE_LIMIT)?,
        latitude: degrees("latitude", position.latitude, latitude_limit)?,
    })
}

fn position(score: f64) -> Position {
    let point = Point::from_score(score);
    Position { longitude: Some(point.longitude), latitude: Some(point.latitude) }
}

pub fn meters_per(unit: i32) -> Result<f64> {
    Ok(match check::known("unit", unit)? {
        DistanceUnit::Unspecified | DistanceUnit::Meters => 1.0,
        DistanceUnit::Kilometers => 1000.0,
        // Redis's mile is 4 mm short.
        DistanceUnit::Miles => 1609.34,
        DistanceUnit::Feet => 0.3048,
    })
}

fn is_on_ellipsoid(model: i32) -> Result<bool> {
    Ok(check::known::<EarthModel>("model", model)? == EarthModel::Wgs84)
}
