//! The members of a geo set as records.

use anyhow::{Context, Result};
use itertools::Itertools;
use serde_json::json;

use super::record::{Key, Record, Source, Value, Visit, survey};
use crate::api::{GeoServiceScanRequest, Member, Position, time};
use crate::cli::files::own_columns::{ATTRIBUTE_PREFIX, SCORE};
use crate::structures::geo::Point;

const PAGE_MEMBERS: u64 = 4096;

pub struct Members<'a> {
    pub key: &'a Key,
    /// Whether a position is a GeoJSON Point, and not two columns.
    pub has_geometry: bool,
}

pub fn point(position: Position) -> serde_json::Value {
    json!({"type": "Point", "coordinates": [position.longitude(), position.latitude()]})
}

fn instant(timestamp: prost_types::Timestamp) -> Result<Value> {
    let instant =
        time::timestamp_ms(timestamp).and_then(|it| jiff::Timestamp::from_millisecond(it).ok());
    Ok(Value::Text(instant.context("a member has a time at the end of the year 9999")?.to_string()))
}

impl Members<'_> {
    fn record(&self, member: Member) -> Result<Record> {
        let position = member.position.unwrap_or_default();
        let score = member.score();
        let mut record = vec![("name".into(), Value::name(member.name))];
        if self.has_geometry {
            record.push(("geometry".into(), Value::json(point(position))));
        } else {
            record.push(("longitude".into(), Value::number(position.longitude())));
            record.push(("latitude".into(), Value::number(position.latitude())));
        }
        for (name, time) in
            [("observed_time", member.observed_time), ("expire_time", member.expire_time)]
        {
            record.extend(time.map(instant).transpose()?.map(|it| (name.into(), it)));
        }
        for (name, value) in member.attributes.into_iter().sorted() {
            record.push((format!("{ATTRIBUTE_PREFIX}{name}").into(), Value::Text(value)));
        }
        if Point::from_score(score).score() != score {
            // JSON has no number for an infinity.
            let value = if score.is_finite() { Value::Number } else { Value::Text };
            record.push((SCORE.into(), value(score.to_string())));
        }
        Ok(record)
    }
}

impl Source for Members<'_> {
    /// A scan meets a member once even if it moves meanwhile, as a listing would not.
    fn read(&self, visit: Visit) -> Result<()> {
        let mut next = Some(0);
        while let Some(cursor) = next {
            let page = self.key.call(GeoServiceScanRequest {
                key: self.key.name.clone(),
                cursor,
                limit: PAGE_MEMBERS,
                with_details: true,
                ..Default::default()
            })?;
            for member in page.members {
                visit(self.record(member)?)?;
            }
            next = page.cursor;
        }
        Ok(())
    }

    fn header(&mut self) -> Result<Vec<String>> {
        survey(self, &["name", "longitude", "latitude"])
    }
}
