//! The columns in which an export puts what plain ones cannot hold, and the JSON in their cells.

use anyhow::{Context, Result, bail};
use base64::prelude::*;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::read::Object;
use crate::api::attribute_filter::Test;
use crate::api::*;

/// 0 for a bit that is clear. It gives a string the length that its set bits do not.
pub const BIT: &str = "_bit";
/// A whole HyperLogLog, in base64.
pub const SKETCH: &str = "_sketch";
/// A member's score, if its position does not give it back.
pub const SCORE: &str = "_score";
pub const ATTRIBUTE_PREFIX: &str = "attributes.";
/// The unit of a circle's radius, if it is not the metre.
pub const UNIT: &str = "_unit";
/// A fence's `polygon`, whose edges go the short way round as GeoJSON's do not.
pub const POLYGON: &str = "_polygon";
pub const BOUNDS: &str = "_bounds";
pub const WHERE: &str = "_where";
pub const ENTRY_ID: &str = "_id";
/// All of an entry's fields, as pairs of a name and a value.
pub const FIELDS: &str = "_fields";

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).context("is not as an export writes it")
}

pub fn fields_to_json(fields: &Fields) -> Value {
    let pair = |field: Field| match field.value {
        FieldValue::Text(text) => json!([field.name, text]),
        FieldValue::Binary(bytes) => json!([field.name, {"base64": BASE64_STANDARD.encode(bytes)}]),
    };
    fields.iter().map(pair).collect()
}

pub fn fields_from_json(json: &str) -> Result<Fields> {
    let mut fields = Fields::default();
    for (name, value) in parse::<Vec<(String, Value)>>(json)? {
        match (value.as_str(), value["base64"].as_str()) {
            (Some(text), _) => fields.push(Field::text(&name, text)),
            (_, Some(encoded)) => {
                let bytes = BASE64_STANDARD.decode(encoded).context("has bad base64")?;
                fields.push(Field { name: &name, value: FieldValue::Binary(&bytes) });
            }
            _ => bail!("has a value that is neither text nor {{\"base64\": …}}"),
        }
    }
    Ok(fields)
}

/// The rings, the outer one first.
pub fn rings(polygon: &Polygon) -> Vec<Vec<[f64; 2]>> {
    let pairs =
        |ring: &Ring| ring.positions.iter().map(|it| [it.longitude(), it.latitude()]).collect();
    polygon.outer.iter().chain(&polygon.holes).map(pairs).collect()
}

pub fn polygon_from_json(json: &str) -> Result<Polygon> {
    let position = |[longitude, latitude]: [Option<f64>; 2]| Position { longitude, latitude };
    let ring = |pairs: Vec<_>| Ring { positions: pairs.into_iter().map(position).collect() };
    let mut rings = parse::<Vec<_>>(json)?.into_iter().map(ring);
    Ok(Polygon { outer: rings.next(), holes: rings.collect() })
}

pub fn bounds_to_json(bounds: &Bounds) -> Value {
    json!([bounds.west, bounds.south, bounds.east, bounds.north])
}

pub fn bounds_from_json(json: &str) -> Result<Bounds> {
    let [west, south, east, north] = parse(json)?;
    Ok(Bounds { west, south, east, north })
}

/// As in the JSON form of the API.
pub fn filters_to_json(filters: &[AttributeFilter]) -> Value {
    let end = |end: Option<f64>| match end {
        Some(end) if end.is_infinite() => json!(end.to_string()),
        end => json!(end),
    };
    let filter = |AttributeFilter { attribute, test }: &AttributeFilter| match test {
        None => json!({"attribute": attribute}),
        Some(Test::Equals(value)) => json!({"attribute": attribute, "equals": value}),
        Some(Test::OneOf(it)) => json!({"attribute": attribute, "one_of": {"values": it.values}}),
        Some(Test::Range(it)) => json!({"attribute": attribute, "range": {
            "min": end(it.min),
            "max": end(it.max),
            "exclude_min": it.exclude_min,
            "exclude_max": it.exclude_max,
        }}),
    };
    filters.iter().map(filter).collect()
}

pub fn filters_from_json(json: &str) -> Result<Vec<AttributeFilter>> {
    parse::<Vec<Object>>(json)?.into_iter().map(filter_from_json).collect()
}

fn filter_from_json(object: Object) -> Result<AttributeFilter> {
    let mut filter = AttributeFilter::default();
    for (name, value) in object.0 {
        match &*name {
            "attribute" => filter.attribute = parse(value.get())?,
            "equals" => filter.test = Some(Test::Equals(parse(value.get())?)),
            "one_of" => {
                let values =
                    parse::<Object>(value.get())?.get("values").context("has no values")?;
                filter.test = Some(Test::OneOf(AttributeValues { values: parse(values.get())? }));
            }
            "range" => filter.test = Some(Test::Range(range_from_json(parse(value.get())?)?)),
            _ => bail!("has {}, which is no part of a filter", Quoted(&name)),
        }
    }
    Ok(filter)
}

fn range_from_json(object: Object) -> Result<NumberRange> {
    let end = |value: &RawValue| match value.get() {
        "null" => Ok(None),
        text => text.trim_matches('"').parse().map(Some).context("has an end that is no number"),
    };
    let mut range = NumberRange::default();
    for (name, value) in object.0 {
        match &*name {
            "min" => range.min = end(value)?,
            "max" => range.max = end(value)?,
            "exclude_min" => range.exclude_min = parse(value.get())?,
            "exclude_max" => range.exclude_max = parse(value.get())?,
            _ => bail!("has {}, which is no part of a range", Quoted(&name)),
        }
    }
    Ok(range)
}
