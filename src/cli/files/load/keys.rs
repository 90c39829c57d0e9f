//! The key that a row goes to.

use anyhow::{Context, Result, bail, ensure};
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;

use super::times::Times;
use super::values;
use crate::cli::files::read::{Column, Row};
use crate::engine::NAME_BYTES_MAX;

/// A key with placeholders, such as "signins:{day}".
#[derive(Clone)]
pub struct Template {
    pub text: String,
    parts: Vec<Part>,
}

#[derive(Clone)]
enum Part {
    Text(String),
    /// A format for strftime.
    Date(String),
    Column(String),
}

impl Part {
    fn of(placeholder: &str) -> Result<Self> {
        let format = match placeholder {
            "year" => "%Y",
            "month" => "%Y-%m",
            "week" => "%G-W%V",
            "day" => "%Y-%m-%d",
            "hour" => "%Y-%m-%dT%H",
            format if format.starts_with('%') => format,
            other => {
                return other.strip_prefix("column:").map(|it| Self::Column(it.into())).context(
                    "a placeholder is {year}, {month}, {week}, {day}, {hour}, a format such as \
                     {%Y%m%d}, or {column:NAME}. For a brace itself, write it twice",
                );
            }
        };
        BrokenDownTime::from(DateTime::default()).to_string(format)?;
        Ok(Self::Date(format.into()))
    }
}

impl Template {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some(at) = rest.find(['{', '}']) {
            let (brace, after) = rest[at..].split_at(1);
            parts.push(Part::Text(rest[..at].into()));
            if let Some(after) = after.strip_prefix(brace) {
                parts.push(Part::Text(brace.into()));
                rest = after;
            } else if let ("{", Some((placeholder, after))) = (brace, after.split_once('}')) {
                parts.push(Part::of(placeholder)?);
                rest = after;
            } else {
                bail!("a brace has no partner. For a brace itself, write it twice");
            }
        }
        parts.push(Part::Text(rest.into()));
        ensure!(text.len() <= NAME_BYTES_MAX, "a key has at most {NAME_BYTES_MAX} bytes");
        Ok(Self { text: text.into(), parts })
    }

    /// The key, if every row has the same.
    pub fn fixed(&self) -> Option<String> {
        let text =
            |part: &Part| if let Part::Text(text) = part { Some(text.clone()) } else { None };
        self.parts.iter().map(text).collect()
    }

    pub fn has_date(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Date(_)))
    }

    /// Puts the row's key into `key`.
    pub fn fill(&self, row: &Row, date: Column, times: &Times, key: &mut String) -> Result<()> {
        key.clear();
        for part in &self.parts {
            match part {
                Part::Text(text) => key.push_str(text),
                Part::Date(format) => {
                    let time = row.required(date, |cell| times.for_key(cell))?;
                    BrokenDownTime::from(time).format(format, &mut *key)?;
                }
                Part::Column(name) => {
                    let column = Column::given("{column:NAME}", name);
                    *key += &row.required(column, values::name(row, NAME_BYTES_MAX))?;
                }
            }
        }
        if key.len() > NAME_BYTES_MAX {
            return Err(row.fault(format_args!("its key has over {NAME_BYTES_MAX} bytes")));
        }
        Ok(())
    }
}
