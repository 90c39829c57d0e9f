//! Reading the areas out of GeoJSON (RFC 7946).
//!
//! Records and stored fences hold the text, so this runs at apply and load too, and what it makes of
//! a text must never change. Numbers are rounded correctly, which leaves a library no choice.
//!
//! **Costs.** One pass, which keeps only the rings. Other members are skipped without being built.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::api::{Error, Quoted, Result};
use crate::structures::geo::Corner;

/// A coordinate that is past its limit by at most this many degrees, or about a metre, is rounding.
const ROUNDING: f64 = 1e-5;

/// The parser's own messages can quote the text at any length.
const MESSAGE_BYTES_MAX: usize = 400;

/// Polygons, each a list of rings.
pub type Parts = Vec<Vec<Vec<Corner>>>;

/// Gives at least one part. Rings of under three positions enclose nothing, and are left out.
pub fn read(text: &str, positions_max: usize) -> Result<Parts> {
    let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let mut reader = Reader { positions_max, ..Reader::default() };
    let outcome = Object(&mut reader).deserialize(&mut json).and_then(|()| json.end());
    let fault = match outcome {
        Ok(()) if reader.parts.is_empty() => "has no ring of three positions or more".into(),
        Ok(()) => return Ok(reader.parts),
        Err(_) if reader.positions > positions_max => {
            return Err(Error::too_large("geojson", "too many positions", positions_max));
        }
        Err(error) if !error.is_data() => format!("is not JSON: {error}"),
        Err(error) if error.to_string().len() > MESSAGE_BYTES_MAX => format!(
            "is not an area: a string is out of place at line {} column {}",
            error.line(),
            error.column()
        ),
        Err(error) => format!("is not an area: {error}"),
    };
    Err(Error::invalid("geojson", fault))
}

#[derive(Default)]
struct Reader {
    parts: Parts,
    /// The part and the ring that are being read.
    rings: Vec<Vec<Corner>>,
    corners: Vec<Corner>,
    positions: usize,
    positions_max: usize,
}

impl Reader {
    fn add_position(&mut self, [x, y]: Corner) -> Result<(), String> {
        let is_on_earth =
            |x: f64, y: f64| x.abs() <= 180.0 + ROUNDING && y.abs() <= 90.0 + ROUNDING;
        if !is_on_earth(x, y) {
            let advice = if is_on_earth(y, x) {
                "the longitude must come first"
            } else if is_on_earth(x / 3.0, y) {
                "longitudes end at 180, so cut the area in two at the antimeridian"
            } else {
                "it looks projected, so save the file in WGS 84 (EPSG:4326)"
            };
            return Err(format!("[{x:?}, {y:?}] is not a longitude and a latitude: {advice},"));
        }
        self.positions += 1;
        if self.positions > self.positions_max {
            return Err("too many positions".into());
        }
        self.corners.push([x.clamp(-180.0, 180.0), y.clamp(-90.0, 90.0)]);
        Ok(())
    }

    fn end_ring(&mut self) {
        if self.corners.len() >= 3 {
            self.rings.push(self.corners.to_vec());
        }
        self.corners.clear();
    }

    fn end_part(&mut self) {
        if !self.rings.is_empty() {
            self.parts.push(self.rings.drain(..).collect());
        }
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Name {
    Type,
    Coordinates,
    Geometry,
    Geometries,
    Features,
    #[serde(other)]
    Other,
}

/// What an object was found to hold. Its type may come after that.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    /// With the depth of the numbers, if there are any.
    Coordinates(Option<u8>),
    Geometry,
    Geometries,
    Features,
}

const POSITION_DEPTH: u8 = 1;
const RING_DEPTH: u8 = 2;
const POLYGON_DEPTH: u8 = 3;
const MULTIPOLYGON_DEPTH: u8 = 4;

fn check_type(kind: &str, content: Option<Content>) -> Result<(), String> {
    let (expected, needs) = match kind {
        "Polygon" => {
            (Content::Coordinates(Some(POLYGON_DEPTH)), "\"coordinates\" that are a list of rings")
        }
        "MultiPolygon" => (
            Content::Coordinates(Some(MULTIPOLYGON_DEPTH)),
            "\"coordinates\" that are a list of polygons, each a list of rings",
        ),
        "Feature" => (Content::Geometry, "a \"geometry\""),
        "GeometryCollection" => (Content::Geometries, "\"geometries\""),
        "FeatureCollection" => (Content::Features, "\"features\""),
        "Point" | "MultiPoint" | "LineString" | "MultiLineString" => {
            return Err(format!("a {kind} has no inside, so give a Polygon or a MultiPolygon,"));
        }
        "Topology" => return Err("this is TopoJSON, so convert it to GeoJSON,".into()),
        _ => return Err(format!("{} is not a GeoJSON type", Quoted(kind))),
    };
    match (content, expected) {
        (Some(Content::Coordinates(None)), Content::Coordinates(_)) => Ok(()),
        _ if content == Some(expected) => Ok(()),
        _ => Err(format!("a {kind} needs {needs}")),
    }
}

/// A geometry, a feature or a collection. It may be null, as the geometry of a feature with no place is.
struct Object<'a>(&'a mut Reader);

impl<'de> DeserializeSeed<'de> for Object<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Object<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object with a \"type\"")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut kind = None::<String>;
        let mut content = None;
        while let Some(name) = members.next_key()? {
            let found = match name {
                Name::Type => {
                    kind = Some(members.next_value()?);
                    continue;
                }
                Name::Other => {
                    members.next_value::<IgnoredAny>()?;
                    continue;
                }
                Name::Coordinates => {
                    Content::Coordinates(members.next_value_seed(Coordinates(self.0))?.depth())
                }
                Name::Geometry => {
                    members.next_value_seed(Object(self.0)).map(|()| Content::Geometry)?
                }
                Name::Geometries => {
                    members.next_value_seed(Objects(self.0)).map(|()| Content::Geometries)?
                }
                Name::Features => {
                    members.next_value_seed(Objects(self.0)).map(|()| Content::Features)?
                }
            };
            if content.replace(found).is_some() {
                return Err(de::Error::custom(
                    "an object has more than one of coordinates, geometry, geometries and features",
                ));
            }
        }
        let kind = kind.ok_or_else(|| de::Error::custom("an object has no \"type\""))?;
        check_type(&kind, content).map_err(de::Error::custom)
    }
}

struct Objects<'a>(&'a mut Reader);

impl<'de> DeserializeSeed<'de> for Objects<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Objects<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Object(self.0))?.is_some() {}
        Ok(())
    }
}

/// A number or a list within "coordinates". What a list is follows from how deep its numbers are.
struct Coordinates<'a>(&'a mut Reader);

enum Nested {
    Number(f64),
    /// With the depth of its numbers, if it has any.
    List(Option<u8>),
}

impl Nested {
    fn depth(&self) -> Option<u8> {
        match *self {
            Self::Number(_) => Some(0),
            Self::List(depth) => depth,
        }
    }
}

impl<'de> DeserializeSeed<'de> for Coordinates<'_> {
    type Value = Nested;

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<Nested, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Coordinates<'_> {
    type Value = Nested;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a number or a list in \"coordinates\"")
    }

    fn visit_f64<E>(self, number: f64) -> Result<Nested, E> {
        Ok(Nested::Number(number))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Nested, E> {
        Ok(Nested::Number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Nested, E> {
        Ok(Nested::Number(number as f64))
    }

    /// JavaScript writes NaN so, as in a height that is not known.
    fn visit_unit<E>(self) -> Result<Nested, E> {
        Ok(Nested::Number(f64::NAN))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Nested, A::Error> {
        let mut position = [None; 2];
        let mut depth = None;
        let mut index = 0;
        while let Some(item) = items.next_element_seed(Coordinates(self.0))? {
            if let (Nested::Number(number), Some(coordinate)) = (&item, position.get_mut(index)) {
                *coordinate = Some(*number).filter(|it| !it.is_nan());
            }
            index += 1;
            let Some(inner) = item.depth() else { continue };
            if depth.replace(inner + 1).is_some_and(|earlier| earlier != inner + 1) {
                return Err(de::Error::custom("\"coordinates\" are nested to uneven depths"));
            }
        }
        match (depth, position) {
            (Some(POSITION_DEPTH), [Some(x), Some(y)]) => {
                self.0.add_position([x, y]).map_err(de::Error::custom)?;
            }
            (Some(POSITION_DEPTH), _) => {
                return Err(de::Error::custom("a position needs a longitude and a latitude"));
            }
            (Some(RING_DEPTH), _) => self.0.end_ring(),
            (Some(POLYGON_DEPTH), _) => self.0.end_part(),
            _ => {}
        }
        Ok(Nested::List(depth))
    }
}
