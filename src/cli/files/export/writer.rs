//! Records as the text of a file.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::Write;

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::record::{Record, Value};
use crate::api::Quoted;
use crate::cli::files::escapes::escape_formula;
use crate::cli::files::format::Format;

pub struct Writer<W> {
    out: W,
    format: Format,
    is_terminal: bool,
    /// The place of each column of a CSV file.
    columns: HashMap<String, usize>,
    pub rows: u64,
}

/// Whether a terminal would act on it, or reorder the text around it.
fn is_command(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells such characters as JSON does. Within a JSON string, that leaves the meaning as it is.
fn escape_commands(text: &str) -> Cow<'_, str> {
    if !text.contains(is_command) {
        return text.into();
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if is_command(character) {
            _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

fn json_object(record: &Record) -> Result<String> {
    let mut members = Vec::new();
    for (name, value) in record {
        let value: Cow<str> = match value {
            Value::Text(text) => serde_json::to_string(text)?.into(),
            Value::Number(json) | Value::Json(json) => json.into(),
        };
        members.push(format!("{}:{value}", serde_json::to_string(name)?));
    }
    Ok(format!("{{{}}}", members.join(",")))
}

impl<W: Write> Writer<W> {
    /// `header` is for CSV alone.
    pub fn start(out: W, format: Format, header: Vec<String>, is_terminal: bool) -> Result<Self> {
        let mut writer = Self { out, format, is_terminal, columns: HashMap::default(), rows: 0 };
        match format {
            Format::Csv => {
                let names = Vec::from_iter(header.iter().map(|name| writer.cell(name, false)));
                writeln!(writer.out, "{}", names.join(","))?;
                writer.columns = header.into_iter().zip(0..).collect();
            }
            Format::Jsonl => {}
            Format::Json => write!(writer.out, "[")?,
            Format::Geojson => write!(writer.out, r#"{{"type":"FeatureCollection","features":["#)?,
        }
        Ok(writer)
    }

    pub fn write(&mut self, mut record: Record) -> Result<()> {
        let comma = if self.rows > 0 { "," } else { "" };
        self.rows += 1;
        match self.format {
            Format::Csv => self.write_csv(&record)?,
            Format::Jsonl => writeln!(self.out, "{}", escape_commands(&json_object(&record)?))?,
            Format::Json => {
                write!(self.out, "{comma}\n{}", escape_commands(&json_object(&record)?))?
            }
            Format::Geojson => {
                let mut feature = vec![("type".into(), Value::Text("Feature".into()))];
                let geometry = Vec::from_iter(record.extract_if(.., |it| it.0 == "geometry"));
                feature.push(("properties".into(), Value::Json(json_object(&record)?)));
                feature.extend(geometry);
                write!(self.out, "{comma}\n{}", escape_commands(&json_object(&feature)?))?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        match self.format {
            Format::Csv | Format::Jsonl => {}
            Format::Json => writeln!(self.out, "\n]")?,
            Format::Geojson => writeln!(self.out, "\n]}}")?,
        }
        Ok(self.out.flush()?)
    }

    fn write_csv(&mut self, record: &Record) -> Result<()> {
        let mut cells = vec![Cow::Borrowed(""); self.columns.len()];
        for (name, Value::Text(text) | Value::Number(text) | Value::Json(text)) in record {
            let place = self.columns.get(&**name).with_context(|| {
                format!(
                    "the key got the column {} meanwhile. Try again, or give --format jsonl",
                    Quoted(name)
                )
            })?;
            // Without quotes, a load would take these for no value, and for a second header.
            let needs_quotes = text.is_empty() || text.trim_start_matches('\u{feff}') == name;
            cells[*place] = self.cell(text, needs_quotes);
        }
        Ok(writeln!(self.out, "{}", cells.join(","))?)
    }

    fn cell<'a>(&self, text: &'a str, needs_quotes: bool) -> Cow<'a, str> {
        let mut cell = escape_formula(text);
        if self.is_terminal {
            cell = escape_commands(&cell).into_owned().into();
        }
        // A spreadsheet may split at any of these delimiters, and a load trims what has no quotes.
        if needs_quotes
            || cell.contains([',', ';', '\t', '|', '"', '\r', '\n'])
            || text.trim() != text
        {
            cell = format!("\"{}\"", cell.replace('"', "\"\"")).into();
        }
        cell
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_no_commands() {
        let written = |format, is_terminal| {
            let mut out = Vec::new();
            let mut writer =
                Writer::start(&mut out, format, vec!["a".into()], is_terminal).unwrap();
            writer.write(vec![("a".into(), Value::Text("\x1b[2J\u{9b}\u{202e}".into()))]).unwrap();
            writer.finish().unwrap();
            String::from_utf8(out).unwrap()
        };
        assert_eq!(written(Format::Csv, true), "a\n\\u001b[2J\\u009b\\u202e\n");
        assert_eq!(written(Format::Csv, false), "a\n\x1b[2J\u{9b}\u{202e}\n");
        assert_eq!(written(Format::Jsonl, true), "{\"a\":\"\\u001b[2J\\u009b\\u202e\"}\n");
    }
}
