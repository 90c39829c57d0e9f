//! Rows as the fences of a geo set.

use anyhow::{Context, Result, ensure};
use prost_types::Duration;

use super::family::{Family, Marked, Notation, validate};
use super::item::Item;
use super::places::{Place, geometry};
use super::values;
use crate::api::fence::Area;
use crate::api::{Circle, DistanceUnit, Fence, SetFencesRequest};
use crate::cli::files::own_columns::*;
use crate::cli::files::read::{Cell, Column, Row, compact};
use crate::engine::NAME_BYTES_MAX;

#[derive(clap::Args)]
pub struct Fences {
    #[command(flatten)]
    place: Place,

    /// The stream for the fences' events
    #[arg(long, value_name = "KEY")]
    stream_key: Option<String>,
    /// [default: stream_key]
    #[arg(long, value_name = "COLUMN")]
    stream_key_column: Option<String>,

    /// Makes a circle of each point
    #[arg(long, value_name = "METRES")]
    radius: Option<f64>,
    /// [default: radius]
    #[arg(long, value_name = "COLUMN")]
    radius_column: Option<String>,

    /// How far outside a fence a member must be to have left it
    #[arg(long, value_name = "METRES")]
    margin: Option<f64>,
    /// [default: margin]
    #[arg(long, value_name = "COLUMN")]
    margin_column: Option<String>,

    /// Report a member that has stayed for this long
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    dwell: Option<Duration>,
    /// [default: dwell]
    #[arg(long, value_name = "COLUMN")]
    dwell_column: Option<String>,

    /// Add an "enter" event for each member that is inside already
    #[arg(long)]
    report_present: bool,
}

/// A value that a flag gives for all rows holds against a column that no flag named.
fn setting<T>(
    row: &Row,
    column: Column,
    for_all: Option<T>,
    parse: impl FnOnce(&Cell) -> Result<T>,
) -> Result<Option<T>> {
    if for_all.is_some() && column.given.is_none() {
        return Ok(for_all);
    }
    Ok(row.optional(column, parse)?.or(for_all))
}

fn unit(cell: &Cell) -> Result<i32> {
    let name = format!("DISTANCE_UNIT_{}", cell.text.trim().to_uppercase());
    Ok(DistanceUnit::from_str_name(&name)
        .context("is not meters, kilometers, miles or feet")?
        .into())
}

/// `None` for a point.
fn outline(cell: &Cell) -> Result<Option<Area>> {
    let geometry = geometry(cell)?;
    ensure!(geometry.get("type").is_some(), "is not a GeoJSON geometry");
    Ok((!geometry.has_type("Point")).then(|| Area::Geojson(compact(&cell.text))))
}

impl Fences {
    /// Those of the stream's key, the radius, the margin and the dwell.
    fn columns(&self) -> [Column<'_>; 4] {
        [
            Column::new("--stream-key-column", &self.stream_key_column, &["stream_key"]),
            Column::new("--radius-column", &self.radius_column, &["radius"]),
            Column::new("--margin-column", &self.margin_column, &["margin"]),
            Column::new("--dwell-column", &self.dwell_column, &["dwell"]),
        ]
    }

    fn area(&self, row: &Row, radius: Column, notation: &Notation) -> Result<Area> {
        if let Some(polygon) = row.parse_some(row.own(POLYGON), |it| polygon_from_json(&it.text))? {
            return Ok(Area::Polygon(polygon));
        }
        if let Some(bounds) = row.parse_some(row.own(BOUNDS), |it| bounds_from_json(&it.text))? {
            return Ok(Area::Bounds(bounds));
        }
        if let Some(column) = self.place.geometry(row)
            && let Some(area) = row.required(column, outline)?
        {
            return Ok(area);
        }
        let center = Some(self.place.position(row)?);
        let radius = setting(row, radius, self.radius, |it| values::amount(it, notation.decimal))?;
        let no_radius = || row.fault("a point needs a radius. Give --radius or --radius-column");
        // The flag is in metres, whatever the file says.
        let is_flag = self.radius.is_some() && self.radius_column.is_none();
        let unit = row.parse_some(row.own(UNIT).filter(|_| !is_flag), unit)?.unwrap_or_default();
        Ok(Area::Circle(Circle { center, radius: radius.ok_or_else(no_radius)?, unit }))
    }
}

impl Family for Fences {
    fn item(&self, key: &str, row: &Row, notation: &Notation) -> Result<Item> {
        let [stream_key, radius, margin, dwell] = self.columns();
        let name = self.place.name(row)?;
        let stream_key =
            setting(row, stream_key, self.stream_key.clone(), values::name(row, NAME_BYTES_MAX))?;
        let no_stream = || row.fault("a fence needs a stream for its events. Give --stream-key");
        let margin = setting(row, margin, self.margin, |it| values::amount(it, notation.decimal))?;
        let filters = row.parse_some(row.own(WHERE), |it| filters_from_json(&it.text))?;
        let fence = Fence {
            name,
            area: Some(self.area(row, radius, notation)?),
            stream_key: stream_key.ok_or_else(no_stream)?,
            margin: margin.unwrap_or_default(),
            dwell: setting(row, dwell, self.dwell, |it| values::span(it, notation.decimal))?,
            r#where: filters.unwrap_or_default(),
            ..Default::default()
        };
        let fences = vec![fence.clone()];
        validate(row, SetFencesRequest { key: key.into(), fences, ..Default::default() })?;
        Ok(Item::Fence { fence, report_present: self.report_present })
    }

    fn optional_columns(&self) -> Vec<Column<'_>> {
        self.columns().into()
    }

    fn marked(&self) -> Option<Marked> {
        Some(Marked::Fences)
    }
}
