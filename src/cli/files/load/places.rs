//! The name and the position of a member or a fence.

use anyhow::{Context, Result, bail, ensure};
use serde_json::value::RawValue;

use super::values;
use crate::api::{Position, Quoted};
use crate::cli::files::read::{Cell, Column, Object, Row};
use crate::engine::NAME_BYTES_MAX;

#[derive(clap::Args)]
pub struct Place {
    /// The column of names. A Feature's own ID is the column "id" [default: name]
    #[arg(long, value_name = "COLUMN")]
    name: Option<String>,

    /// [default: longitude, lon, lng or long]
    #[arg(long, alias = "lon", value_name = "COLUMN")]
    longitude: Option<String>,

    /// [default: latitude or lat]
    #[arg(long, alias = "lat", value_name = "COLUMN")]
    latitude: Option<String>,

    /// A column of GeoJSON geometries [default: geometry]
    #[arg(long, value_name = "COLUMN", conflicts_with_all = ["longitude", "latitude"])]
    geometry: Option<String>,
}

impl Place {
    pub fn name(&self, row: &Row) -> Result<String> {
        row.required(
            Column::new("--name", &self.name, &["name"]),
            values::name(row, NAME_BYTES_MAX),
        )
    }

    /// The column that says where the row is, unless two coordinates do.
    pub fn geometry(&self, row: &Row) -> Option<Column<'_>> {
        let column = Column::new("--geometry", &self.geometry, &["geometry"]);
        let has_coordinates = row.has(self.longitude());
        let is_chosen = self.geometry.is_some()
            || self.longitude.is_none()
                && self.latitude.is_none()
                // GIS tools save CSV with both, and their geometry is then not GeoJSON.
                && row.find(column).ok().flatten().is_some_and(|it| !has_coordinates || it.cell.text.starts_with('{'));
        is_chosen.then_some(column)
    }

    pub fn position(&self, row: &Row) -> Result<Position> {
        if let Some(column) = self.geometry(row) {
            return row.required(column, point);
        }
        let latitude = Column::new("--latitude", &self.latitude, &["latitude", "lat"]);
        Ok(Position {
            longitude: Some(row.required(self.longitude(), |it| values::longitude(&it.text))?),
            latitude: Some(row.required(latitude, |it| values::latitude(&it.text))?),
        })
    }

    fn longitude(&self) -> Column<'_> {
        Column::new("--longitude", &self.longitude, &["longitude", "lon", "lng", "long"])
    }
}

pub fn geometry(cell: &Cell) -> Result<Object<'_>> {
    serde_json::from_str(&cell.text).ok().context("is not a GeoJSON geometry")
}

fn point(cell: &Cell) -> Result<Position> {
    let geometry = geometry(cell)?;
    ensure!(geometry.has_type("Point"), "is not a Point. Areas are for `load fences`");
    let coordinates = geometry.get("coordinates").map_or("", RawValue::get);
    let coordinates: Vec<&RawValue> = serde_json::from_str(coordinates).unwrap_or_default();
    let [longitude, latitude, ..] = coordinates[..] else { bail!("lacks its two coordinates") };
    let read = |number: &RawValue, degrees: fn(&str) -> Result<f64>| {
        degrees(number.get()).with_context(|| format!("has {}", Quoted(number.get()))).map(Some)
    };
    Ok(Position {
        longitude: read(longitude, values::longitude)?,
        latitude: read(latitude, values::latitude)?,
    })
}
