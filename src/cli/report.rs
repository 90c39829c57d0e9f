//! Records of named values, printed as a table or as JSON.

use std::io::{self, Write};

use base64::prelude::*;
use bytesize::ByteSize;
use itertools::Itertools;
use prost_types::{Duration, Timestamp};
use serde_json::json;

use super::table::{cut, name, prose, table};
use super::times::{format_age, format_duration};
use crate::api::{FieldValue, Fields, GroupInfo, time};

const TEXT_COLUMNS: usize = 60;

#[derive(Clone)]
pub enum Value {
    Missing,
    Count(u64),
    /// A count that may be too low.
    AtLeast(u64),
    Bytes(u64),
    Flag(bool),
    Name(String),
    /// A table cuts it short.
    Text(String),
    /// A setting, which is shown in full.
    Span(Option<Duration>),
    Age(Option<Duration>),
    Time(Timestamp),
    Fields(Fields),
}

/// Names are as in flags. JSON has them with underscores, and with "_ms" after a duration's.
pub type Record = Vec<(&'static str, Value)>;

impl From<u64> for Value {
    fn from(count: u64) -> Self {
        Self::Count(count)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl From<String> for Value {
    fn from(name: String) -> Self {
        Self::Name(name)
    }
}

impl From<Timestamp> for Value {
    fn from(time: Timestamp) -> Self {
        Self::Time(time)
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Missing, Into::into)
    }
}

impl Value {
    pub fn waiting_dead_letters(group: &GroupInfo) -> Self {
        let count =
            if group.waiting_dead_letters_is_lower_bound { Self::AtLeast } else { Self::Count };
        group.waiting_dead_letters.map_or(Self::Missing, count)
    }

    fn is_missing(&self) -> bool {
        matches!(self, Self::Missing | Self::Span(None) | Self::Age(None))
    }

    fn is_number(&self) -> bool {
        matches!(self, Self::Count(_) | Self::AtLeast(_) | Self::Bytes(_) | Self::Age(_))
    }

    pub fn text(&self) -> String {
        match self {
            Self::Missing | Self::Span(None) | Self::Age(None) => "-".into(),
            Self::Count(count) => count.to_string(),
            Self::AtLeast(count) => format!("{count}+"),
            Self::Bytes(bytes) => ByteSize(*bytes).to_string(),
            Self::Flag(flag) => if *flag { "yes" } else { "no" }.into(),
            Self::Name(text) => name(text),
            Self::Text(text) => prose(text),
            Self::Span(Some(span)) => format_duration(*span),
            Self::Age(Some(age)) => format_age(*age),
            Self::Time(time) => Timestamp { nanos: 0, ..*time }.to_string(),
            Self::Fields(fields) => {
                let pairs = fields.iter().map(|field| match field.value {
                    FieldValue::Text(text) => format!("{}={}", prose(field.name), prose(text)),
                    FieldValue::Binary(it) => {
                        format!("{}=0x{}", prose(field.name), hex::encode(it))
                    }
                });
                pairs.format(" ").to_string()
            }
        }
    }

    fn json(&self) -> serde_json::Value {
        match self {
            Self::Missing => json!(null),
            Self::Count(count) | Self::AtLeast(count) | Self::Bytes(count) => json!(count),
            Self::Flag(flag) => json!(flag),
            Self::Name(text) | Self::Text(text) => json!(text),
            Self::Span(span) | Self::Age(span) => json!(span.and_then(time::duration_ms)),
            Self::Time(time) => json!(time.to_string()),
            // Names can repeat, so this is no object.
            Self::Fields(fields) => fields
                .iter()
                .map(|field| match field.value {
                    FieldValue::Text(text) => json!([field.name, text]),
                    FieldValue::Binary(it) => {
                        json!([field.name, {"base64": BASE64_STANDARD.encode(it)}])
                    }
                })
                .collect(),
        }
    }
}

fn json_line(record: &Record) -> String {
    let mut members = Vec::new();
    for (name, value) in record {
        let name = name.replace('-', "_");
        let unit = if matches!(value, Value::Span(_) | Value::Age(_)) { "_ms" } else { "" };
        members.push(format!("\"{name}{unit}\":{}", value.json()));
        if matches!(value, Value::AtLeast(_)) {
            members.push(format!("\"{name}_is_lower_bound\":true"));
        }
    }
    let mut line = String::from('{');
    for letter in members.join(",").chars() {
        // JSON needs no escape for the controls above ASCII, but some terminals obey them.
        match letter.is_control() {
            true => line += &format!("\\u{:04x}", u32::from(letter)),
            false => line.push(letter),
        }
    }
    line + "}"
}

#[derive(Clone, Copy, clap::Args)]
pub struct Report {
    /// Print a JSON object on each line
    #[arg(long, global = true)]
    json: bool,

    /// Do not cut long reasons and fields short
    #[arg(long, global = true)]
    wide: bool,
}

impl Report {
    /// The records must have the same names. With none, people are told `if_empty`.
    pub fn list(self, records: &[Record], if_empty: &str) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if self.json {
            return records.iter().try_for_each(|record| writeln!(out, "{}", json_line(record)));
        }
        let Some(first) = records.first() else { return writeln!(out, "{if_empty}") };
        let header = first.iter().map(|(name, _)| name.to_uppercase()).collect_vec();
        let is_number = |at: usize| records.iter().any(|record| record[at].1.is_number());
        let cell = |(_, value): &(_, Value)| match value {
            Value::Text(_) | Value::Fields(_) if !self.wide => cut(&value.text(), TEXT_COLUMNS),
            _ => value.text(),
        };
        writeln!(out, "{}", table(&header, is_number, records.iter().map(|it| it.iter().map(cell))))
    }

    /// A line for each value that is set, or else `if_empty`.
    pub fn one(self, record: &Record, if_empty: &str) -> io::Result<()> {
        let set = record.iter().filter(|(_, value)| !value.is_missing());
        let lines = set.map(|(name, value)| format!("{name} {}", value.text())).join("\n");
        self.outcome(record, if lines.is_empty() { if_empty } else { &lines })
    }

    /// What a change did, which people are told in a sentence.
    pub fn outcome(self, record: &Record, sentence: &str) -> io::Result<()> {
        let line = if self.json { json_line(record) } else { sentence.into() };
        writeln!(io::stdout(), "{line}")
    }
}
