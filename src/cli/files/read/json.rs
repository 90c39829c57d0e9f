//! JSON objects as rows: one on each line, or the elements of an array or a FeatureCollection.

use std::cell::Cell as Shared;
use std::fmt;
use std::io::{self, BufRead, Read};

use anyhow::{Error, Result, anyhow};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::cell::{Cell, Object};
use super::lines::read_line;
use super::row::{COLUMNS_MAX, NOT_UTF8, ROW_BYTES_MAX, Row, Visit};

/// Starts each text of a GeoJSON sequence (RFC 8142).
const RECORD_SEPARATOR: u8 = 0x1e;

pub struct Reader<'a> {
    pub row: Row,
    /// Whether a Feature stands for its properties and its geometry.
    pub has_features: bool,
    pub visit: Visit<'a>,
}

fn syntax_error(error: &serde_json::Error, line: u64) -> Error {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |it| it.0);
    let cause = if cause == "invalid unicode code point" { NOT_UTF8 } else { cause };
    anyhow!("line {line}, column {}: {cause}", error.column().max(1))
}

impl Reader<'_> {
    /// `row.line` is the line at which `text` starts.
    pub fn read_lines(mut self, mut text: impl BufRead) -> Result<()> {
        let mut line = Vec::new();
        while read_line(&mut text, self.row.line, &mut line)? {
            // Files that were joined with `cat` have a byte-order mark each.
            let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii_end();
            match serde_json::from_slice(json) {
                Ok(object) => self.emit(object)?,
                Err(_) if json.is_empty() => {}
                Err(error) => {
                    let is_laid_out = json == b"{" || json.starts_with(b"[");
                    let hint =
                        if is_laid_out { ". For other JSON, give --format json" } else { "" };
                    let error = syntax_error(&error, self.row.line);
                    (self.visit)(Err(anyhow!("{error}. Each line must be a JSON object{hint}")))?;
                }
            }
            self.row.line += 1;
        }
        Ok(())
    }

    /// Reads any number of JSON values, and holds only one row of them at a time.
    pub fn read_documents(self, text: impl BufRead) -> Result<()> {
        let lines_before = self.row.line - 1;
        let position = Position { line: self.row.line.into(), row_bytes: 0.into() };
        let mut parser = serde_json::Deserializer::from_reader(Counted(text, &position));
        let mut documents = Documents { reader: self, position: &position, stop: None };
        loop {
            let parsed = match parser.end() {
                Ok(()) => return Ok(()),
                Err(error) if error.is_io() => Err(error),
                Err(_another_value) => documents.deserialize(&mut parser),
            };
            match (parsed, documents.stop.take()) {
                (Ok(()), _) => {}
                (Err(_), Some(stop)) => return Err(stop),
                (Err(error), None) if error.is_io() => {
                    return Err(anyhow!(
                        "line {}: {}",
                        position.line.get(),
                        io::Error::from(error)
                    ));
                }
                (Err(error), None) => {
                    return Err(syntax_error(&error, lines_before + error.line() as u64));
                }
            }
        }
    }

    fn emit(&mut self, object: Object) -> Result<()> {
        let filled = self.fill(object);
        (self.visit)(filled.map(|()| &self.row))
    }

    fn fill(&mut self, object: Object) -> Result<()> {
        let has_parts = || object.get("properties").and(object.get("geometry")).is_some();
        let is_feature = self.has_features && (object.has_type("Feature") || has_parts());
        let members = if is_feature { flatten(&object) } else { object.0 };
        let row = &mut self.row;
        if members.len() > COLUMNS_MAX {
            return Err(row.fault(format_args!("the object has over {COLUMNS_MAX} members")));
        }
        row.names.clear();
        row.cells.clear();
        for (index, (name, value)) in members.into_iter().enumerate() {
            row.names.push(name);
            let cell = Cell::of_json(value)
                .map_err(|_| row.fault_at(index, "a \\u escape is half of a surrogate pair"))?;
            row.cells.push(cell);
        }
        Ok(())
    }
}

/// A Feature's properties, with its ID and its geometry as two more.
fn flatten<'a>(feature: &Object<'a>) -> Vec<(String, &'a RawValue)> {
    let mut columns = feature.get("properties").and_then(Object::parse).map_or(vec![], |it| it.0);
    if columns.iter().all(|it| it.0 != "id") {
        columns.extend(feature.get("id").map(|id| ("id".into(), id)));
    }
    columns.retain(|it| it.0 != "geometry");
    columns.extend(feature.get("geometry").map(|geometry| ("geometry".into(), geometry)));
    columns
}

struct Position {
    line: Shared<u64>,
    row_bytes: Shared<usize>,
}

/// Follows the parser, which reads a byte at a time and tells its position only in errors.
struct Counted<'a, R>(R, &'a Position);

impl<R: BufRead> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        for byte in &mut buffer[..length] {
            match *byte {
                b'\n' => self.1.line.update(|line| line + 1),
                RECORD_SEPARATOR => *byte = b'\t',
                _ => {}
            }
        }
        self.1.row_bytes.update(|bytes| bytes + length);
        if self.1.row_bytes.get() > ROW_BYTES_MAX {
            return Err(io::Error::other(format!("an object has over {ROW_BYTES_MAX} bytes")));
        }
        Ok(length)
    }
}

struct Documents<'a, 'b> {
    reader: Reader<'a>,
    position: &'b Position,
    /// Why the visitor stopped, which the parser's own errors cannot carry.
    stop: Option<Error>,
}

impl Documents<'_, '_> {
    fn emit<E: de::Error>(&mut self, object: Option<Object>) -> Result<(), E> {
        self.position.row_bytes.set(0);
        let reader = &mut self.reader;
        let emitted = match object {
            Some(object) => reader.emit(object),
            None => (reader.visit)(Err(reader.row.fault("this is not an object"))),
        };
        self.stop = emitted.err();
        if self.stop.is_some() { Err(E::custom("stopped")) } else { Ok(()) }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Documents<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Documents<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object or an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        let mut number = 0;
        while let Some(element) = array.next_element::<Box<RawValue>>()? {
            number += 1;
            let lines = element.get().matches('\n').count() as u64;
            self.reader.row.line = self.position.line.get() - lines;
            self.reader.row.element = Some(number);
            self.emit(Object::parse(&element))?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        self.reader.row.line = self.position.line.get();
        self.reader.row.element = None;
        let mut members = Vec::new();
        let mut is_collection = false;
        while let Some(name) = map.next_key::<String>()? {
            if self.reader.has_features && name == "features" {
                map.next_value_seed(&mut *self)?;
                is_collection = true;
            } else {
                members.push((name, map.next_value::<Box<RawValue>>()?));
            }
        }
        if is_collection {
            return Ok(());
        }
        let members = members.iter().map(|(name, value)| (name.clone(), &**value));
        self.emit(Some(Object(members.collect())))
    }
}
