use super::{Plan, plan, unless_cut};
use crate::api::search_request::{Center, Shape};
use crate::api::*;
use crate::redis::Value;
use crate::redis::fault::{Fault, Result, SYNTAX};
use crate::redis::words::{self, Words, choose};
use crate::structures::geo::{LATITUDE_LIMIT, LONGITUDE_LIMIT};

fn position(words: &mut Words) -> Result<Position> {
    position_up_to(LATITUDE_LIMIT, words)
}

fn position_up_to(latitude_limit: f64, words: &mut Words) -> Result<Position> {
    let longitude = words.float()?;
    let latitude = words.float()?;
    if longitude.abs() > LONGITUDE_LIMIT || latitude.abs() > latitude_limit {
        return Err(Fault::not_a_position(longitude, latitude));
    }
    Ok(Position { longitude: Some(longitude), latitude: Some(latitude) })
}

fn unit(words: &mut Words) -> Result<i32> {
    let units = [
        ("M", DistanceUnit::Meters),
        ("KM", DistanceUnit::Kilometers),
        ("FT", DistanceUnit::Feet),
        ("MI", DistanceUnit::Miles),
    ];
    words.choice_or("unsupported unit provided", &units).map(Into::into)
}

/// `sides` is how Redis speaks of it if it is negative.
fn length(words: &mut Words, side: &str, sides: &str) -> Result<f64> {
    let word = words.bytes()?;
    match words::float(word).or_else(|_| words::float_or(&format!("need numeric {side}"), word))? {
        length if length >= 0.0 => Ok(length),
        length => Err(Fault::phrased(
            format_args!("{sides} cannot be negative"),
            format_args!("the {side} is {length}"),
        )),
    }
}

fn position_value(position: Option<Position>) -> Value {
    position.map_or(Value::NilArray, |it| Value::array([it.longitude, it.latitude]))
}

/// Redis rounds after scaling, which can differ from rounding the exact number.
fn distance_text(distance: f64) -> String {
    format!("{:.4}", (distance * 1e4).round_ties_even() / 1e4)
}

pub fn geoadd(words: &mut Words) -> Result<Plan> {
    let mut request = GeoServiceAddRequest { key: words.name()?, ..Default::default() };
    let mut counts_changes = false;
    words.options(|option, _| {
        match option {
            "NX" => choose(&mut request.only_if, Presence::Absent.into(), "NX and XX")?,
            "XX" => choose(&mut request.only_if, Presence::Present.into(), "NX and XX")?,
            "CH" => counts_changes = true,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    if words.is_empty() || !words.len().is_multiple_of(3) {
        return Err(Fault::syntax("give a longitude, a latitude and a name for each member"));
    }
    request.members = words.all(|it| {
        Ok(NewMember { position: Some(position(it)?), name: it.name()?, ..Default::default() })
    })?;
    plan(request, move |it| if counts_changes { it.changed } else { it.added })
}

fn locate(words: &mut Words, describe: fn(Location) -> Value) -> Result<Plan> {
    let key = words.name()?;
    let names = words.all(Words::name)?;
    plan(GetRequest { key, names, with_attributes: false }, move |it| {
        Value::array(it.locations.into_iter().map(describe))
    })
}

pub fn geopos(words: &mut Words) -> Result<Plan> {
    locate(words, |location| position_value(location.position))
}

pub fn zmscore(words: &mut Words) -> Result<Plan> {
    locate(words, |location| location.score.into())
}

pub fn geohash(words: &mut Words) -> Result<Plan> {
    locate(words, |location| location.score.map(|_| location.geohash).into())
}

pub fn geodist(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let from_member = words.name()?;
    let to_member = words.name()?;
    if words.len() > 1 {
        return Err(Fault::syntax("only a unit may follow the members"));
    }
    let unit = words.optional(unit)?.unwrap_or_default();
    plan(DistanceRequest { key, from_member, to_member, unit, ..Default::default() }, |it| {
        it.distance.map(distance_text)
    })
}

/// What the seven search commands share.
#[derive(Default)]
struct Search {
    request: SearchRequest,
    with_distance: bool,
    destination: Option<String>,
    store_distances: bool,
}

impl Search {
    fn of(key: String) -> Self {
        Self { request: SearchRequest { key, ..Default::default() }, ..Self::default() }
    }

    fn take_radius(&mut self, words: &mut Words) -> Result<()> {
        self.request.shape = Some(Shape::Radius(length(words.need(2)?, "radius", "radius")?));
        self.request.unit = unit(words)?;
        Ok(())
    }

    /// Takes an option that every form has.
    fn take(&mut self, option: &str, words: &mut Words) -> Result<bool> {
        match option {
            "WITHDIST" => self.with_distance = true,
            "WITHHASH" => self.request.with_score = true,
            "WITHCOORD" => self.request.with_position = true,
            "ANY" => self.request.any = true,
            "ASC" => self.request.set_order(SearchOrder::NearestFirst),
            "DESC" => self.request.set_order(SearchOrder::FarthestFirst),
            "COUNT" => self.request.limit = words.at_least(1, "COUNT must be > 0")?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Takes GEOSEARCH's center or shape. Each may be given again, but not in its other form.
    fn take_area(&mut self, option: &str, words: &mut Words) -> Result<bool> {
        let request = &mut self.request;
        match (option, &request.center, &request.shape) {
            ("FROMMEMBER", None | Some(Center::FromMember(_)), _) => {
                request.center = Some(Center::FromMember(words.name()?));
            }
            ("FROMLONLAT", None | Some(Center::FromPosition(_)), _) => {
                request.center = Some(Center::FromPosition(position(words.need(2)?)?));
            }
            ("BYRADIUS", _, None | Some(Shape::Radius(_))) => self.take_radius(words)?,
            ("BYBOX", _, None | Some(Shape::Box(_))) => {
                let width = length(words.need(3)?, "width", "height or width")?;
                let height = length(words, "height", "height or width")?;
                request.shape = Some(Shape::Box(BoxSize { width, height }));
                request.unit = unit(words)?;
            }
            ("BYPOLYGON", _, None) => {
                let count = words.at_least(3, "a polygon has too few corners")?;
                let outer = Some(Ring {
                    positions: (0..count)
                        .map(|_| position_up_to(90.0, words))
                        .collect::<Result<_>>()?,
                });
                request.shape = Some(Shape::Polygon(Polygon { outer, holes: Vec::new() }));
            }
            _ => return self.take(option, words),
        }
        Ok(true)
    }

    fn plan(self, words: &Words) -> Result<Plan> {
        words.end()?;
        let Self { request, with_distance, destination, store_distances } = self;
        let is_polygon = matches!(request.shape, Some(Shape::Polygon(_)));
        if request.center.is_some() == is_polygon || request.shape.is_none() {
            let phrase = match request.center {
                None if !is_polygon => "exactly one of FROMMEMBER or FROMLONLAT",
                Some(_) if is_polygon => SYNTAX,
                _ => "exactly one of BYRADIUS and BYBOX",
            };
            return Err(Fault::phrased(
                phrase,
                "give FROMMEMBER or FROMLONLAT with BYRADIUS or BYBOX, or BYPOLYGON alone",
            ));
        }
        let has_details = with_distance || request.with_score || request.with_position;
        if let Some(destination) = destination {
            if has_details {
                return Err(Fault::phrased(
                    "not compatible with WITHDIST, WITHHASH and WITHCOORD",
                    "a stored search keeps only names and scores",
                ));
            }
            let search = Some(request);
            let store =
                SearchStoreRequest { destination, search, store_distances, ..Default::default() };
            return plan(store, |it| it.stored);
        }
        let describe = move |found: Match| {
            if !has_details {
                return Value::from(found.name);
            }
            let details = [
                found.distance.filter(|_| with_distance).map(|it| distance_text(it).into()),
                found.score.map(|score| Value::Integer(score as i64)),
                found.position.map(|_| position_value(found.position)),
            ];
            Value::array([found.name.into()].into_iter().chain(details.into_iter().flatten()))
        };
        plan(request, move |it| {
            let matches = Value::array(it.matches.into_iter().map(describe));
            unless_cut(!it.next_page_token.is_empty(), matches)
        })
    }
}

pub fn geosearch(words: &mut Words) -> Result<Plan> {
    let mut search = Search::of(words.name()?);
    words.options(|option, words| search.take_area(option, words))?;
    search.plan(words)
}

pub fn geosearchstore(words: &mut Words) -> Result<Plan> {
    let destination = Some(words.name()?);
    let mut search = Search { destination, ..Search::of(words.name()?) };
    words.options(|option, words| {
        search.store_distances |= option == "STOREDIST";
        Ok(option == "STOREDIST" || search.take_area(option, words)?)
    })?;
    search.plan(words)
}

pub fn around_position(words: &mut Words) -> Result<Center> {
    position(words).map(Center::FromPosition)
}

pub fn around_member(words: &mut Words) -> Result<Center> {
    words.name().map(Center::FromMember)
}

pub fn georadius(
    words: &mut Words,
    center: fn(&mut Words) -> Result<Center>,
    may_store: bool,
) -> Result<Plan> {
    let mut search = Search::of(words.name()?);
    search.request.center = Some(center(words)?);
    search.take_radius(words)?;
    words.options(|option, words| match option {
        "STORE" | "STOREDIST" if may_store => {
            search.destination = Some(words.name()?);
            search.store_distances = option == "STOREDIST";
            Ok(true)
        }
        _ => search.take(option, words),
    })?;
    search.plan(words)
}
