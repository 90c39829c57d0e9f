//! The fences of a geo set as records.

use anyhow::{Context, Result, ensure};
use prost::Message;
use serde_json::json;

use super::members::point;
use super::record::{Key, Record, Source, Value, Visit, survey};
use crate::api::fence::Area;
use crate::api::*;
use crate::cli::files::own_columns::*;
use crate::cli::files::read::{Object, compact};

pub struct Fences<'a>(pub &'a Key);

impl Fences<'_> {
    /// Fetches a fence that is too large for a page.
    fn whole(&self, name: &str) -> Result<Fence> {
        let mut encoded = Vec::new();
        let mut checksum = 0;
        let mut next = Some(0);
        while let Some(start) = next {
            let piece = self.0.call(GetFenceRequest {
                key: self.0.name.clone(),
                name: name.into(),
                start,
            })?;
            checksum = piece.checksum();
            next = piece.next_start;
            encoded.extend(piece.data);
        }
        ensure!(
            crc32fast::hash(&encoded) == checksum,
            "the fence {} was replaced meanwhile",
            Quoted(name)
        );
        Ok(Fence::decode(&encoded[..])?)
    }
}

impl Source for Fences<'_> {
    fn read(&self, visit: Visit) -> Result<()> {
        let mut next = Some(String::new());
        while let Some(start) = next {
            let page = self.0.call(ListFencesRequest { key: self.0.name.clone(), start })?;
            for fence in page.fences {
                let fence = if fence.omitted_bytes > 0 { self.whole(&fence.name)? } else { fence };
                visit(record(fence)?)?;
            }
            next = page.next_name;
        }
        Ok(())
    }

    fn header(&mut self) -> Result<Vec<String>> {
        survey(self, &["name", "stream_key", "geometry"])
    }
}

fn record(fence: Fence) -> Result<Record> {
    let mut record: Record = vec![
        ("name".into(), Value::name(fence.name)),
        ("stream_key".into(), Value::name(fence.stream_key)),
    ];
    let mut add = |name: &'static str, value| record.push((name.into(), value));
    match fence.area.context("a fence has an area that this version does not know")? {
        Area::Geojson(text) => add("geometry", Value::Json(geometry_of(&text)?)),
        Area::Circle(circle) => {
            add("geometry", Value::json(point(circle.center.unwrap_or_default())));
            add("radius", Value::amount(circle.radius));
            if circle.unit() != DistanceUnit::Unspecified {
                let unit = circle.unit().as_str_name().trim_start_matches("DISTANCE_UNIT_");
                add(UNIT, Value::Text(unit.to_lowercase()));
            }
        }
        Area::Polygon(polygon) => {
            let rings = rings(&polygon);
            add(POLYGON, Value::json(json!(rings)));
            add("geometry", drawing(rings));
        }
        Area::Bounds(bounds) => {
            add(BOUNDS, Value::json(bounds_to_json(&bounds)));
            let Bounds { west, south, east, north } = bounds;
            // Maps draw a longitude past 180 on the far side of the antimeridian.
            let east = if west > east { east + 360.0 } else { east };
            let corners = vec![[west, south], [east, south], [east, north], [west, north]];
            add("geometry", drawing(vec![corners]));
        }
    }
    if fence.margin != 0.0 {
        add("margin", Value::amount(fence.margin));
    }
    if let Some(dwell) = fence.dwell {
        add("dwell", Value::Text(humantime::format_duration(dwell.try_into()?).to_string()));
    }
    if !fence.r#where.is_empty() {
        add(WHERE, Value::json(filters_to_json(&fence.r#where)));
    }
    Ok(record)
}

/// A Polygon for maps to show. A load takes the area from the fence's own column.
fn drawing(mut rings: Vec<Vec<[f64; 2]>>) -> Value {
    for ring in rings.iter_mut().filter(|ring| ring.first() != ring.last()) {
        ring.push(ring[0]);
    }
    Value::json(json!({"type": "Polygon", "coordinates": rings}))
}

/// The geometry of a Feature, or of a collection of them, since a Feature cannot hold another.
fn geometry_of(geojson: &str) -> Result<String> {
    let object: Object = serde_json::from_str(geojson.trim_start_matches('\u{feff}'))?;
    if object.has_type("Feature") {
        return Ok(compact(object.get("geometry").map_or("null", |it| it.get())));
    }
    let Some(features) = object.get("features").filter(|_| object.has_type("FeatureCollection"))
    else {
        return Ok(compact(geojson.trim_start_matches('\u{feff}')));
    };
    let features: Vec<Object> = serde_json::from_str(features.get())?;
    let geometries =
        features.iter().filter_map(|it| it.get("geometry")).map(|it| compact(it.get()));
    let geometries = Vec::from_iter(geometries.filter(|it| it != "null")).join(",");
    Ok(format!(r#"{{"type":"GeometryCollection","geometries":[{geometries}]}}"#))
}
