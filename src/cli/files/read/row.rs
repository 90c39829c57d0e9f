//! A row of any format, its columns by name, and errors that say where they are.

use std::borrow::Cow;
use std::fmt::Display;

use anyhow::{Error, Result, anyhow};
use itertools::Itertools;

use super::cell::{Cell, Kind, Object};
use crate::api::Quoted;

/// Room for the largest fence, laid out with a line for each number.
pub const ROW_BYTES_MAX: usize = 64 << 20;
pub const COLUMNS_MAX: usize = 1 << 18;

pub const NOT_UTF8: &str =
    "the text is not UTF-8. Name its encoding, such as --encoding windows-1252";
pub const HEADER_HINT: &str =
    "If the header is further down, give --skip-lines. If there is none, give --columns";

/// Takes each row, or what is wrong with one that the reader can go past.
pub type Visit<'a> = &'a mut dyn FnMut(Result<&Row>) -> Result<()>;

#[derive(Default)]
pub struct Row {
    /// Where the row starts, from 1.
    pub line: u64,
    /// Its number in a JSON array, which may be all on one line.
    pub element: Option<u64>,
    /// Whether the names are a header's, and so the same in every row.
    pub has_header: bool,
    /// Whether names and IDs are to be taken as they are, however they look.
    pub is_verbatim: bool,
    pub names: Vec<String>,
    pub cells: Vec<Cell>,
}

/// How to find a column: by the name that its flag gave, or else by its usual names.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub flag: &'static str,
    pub given: Option<&'a str>,
    pub usual: &'a [&'a str],
}

impl<'a> Column<'a> {
    pub fn new(flag: &'static str, given: &'a Option<String>, usual: &'a [&'a str]) -> Self {
        Self { flag, given: given.as_deref(), usual }
    }

    pub fn given(flag: &'static str, name: &'a str) -> Self {
        Self { flag, given: Some(name), usual: &[] }
    }

    pub fn name(&self) -> &'a str {
        self.given.unwrap_or_else(|| self.usual[0])
    }
}

pub struct Found<'a> {
    pub index: usize,
    pub cell: Cow<'a, Cell>,
}

/// As "observed_time", "observedTime" and "Observed Time" are. A leading underscore counts.
fn are_same_words(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        let kept = name.bytes().enumerate().filter(|(at, byte)| *at == 0 || !b" _-".contains(byte));
        kept.map(|(_, byte)| byte.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}

impl Row {
    pub fn place(&self) -> String {
        match self.element {
            Some(element) => format!("line {}, element {element}", self.line),
            None => format!("line {}", self.line),
        }
    }

    pub fn fault(&self, cause: impl Display) -> Error {
        anyhow!("{}: {cause}", self.place())
    }

    pub fn fault_at(&self, index: usize, cause: impl Display) -> Error {
        let column = match self.names.get(index).map(|name| Quoted(name)) {
            Some(name) if self.has_header => format!("{} ({name})", index + 1),
            Some(name) => name.to_string(),
            None => (index + 1).to_string(),
        };
        anyhow!("{}, column {column}: {cause}", self.place())
    }

    pub fn lacks(&self, column: Column) -> Error {
        let names = self.names.iter().take(20).map(|name| Quoted(name)).join(", ");
        let hint = if self.has_header { format!(". {HEADER_HINT}") } else { String::new() };
        self.fault(format_args!(
            "there is no column {} among {names}. Name one with {}{hint}",
            Quoted(column.name()),
            column.flag,
        ))
    }

    pub fn has(&self, column: Column) -> bool {
        !matches!(self.find(column), Ok(None))
    }

    /// The cell of the column with exactly this name, for the columns that only an export writes.
    pub fn own(&self, name: &str) -> Option<Found<'_>> {
        self.names.iter().position(|it| it == name).map(|index| self.at(index))
    }

    pub fn at(&self, index: usize) -> Found<'_> {
        Found { index, cell: Cow::Borrowed(&self.cells[index]) }
    }

    pub fn find(&self, column: Column) -> Result<Option<Found<'_>>> {
        let names = if column.given.is_some() { column.given.as_slice() } else { column.usual };
        for name in names {
            if let Some(index) = self.index_of(name)? {
                return Ok(Some(self.at(index)));
            }
        }
        Ok(column.given.and_then(|path| self.nested(path)))
    }

    fn index_of(&self, name: &str) -> Result<Option<usize>> {
        for is_same in [<str as PartialEq>::eq, are_same_words] {
            let mut indexes = self.names.iter().positions(|it| is_same(it, name));
            match (indexes.next(), indexes.next()) {
                (None, _) => {}
                (only, None) => return Ok(only),
                (_, Some(second)) => {
                    return Err(self.fault_at(second, "an earlier column has the same name"));
                }
            }
        }
        Ok(None)
    }

    /// Follows a path such as "user.id" into a JSON object.
    fn nested(&self, path: &str) -> Option<Found<'_>> {
        let (first, rest) = path.split_once('.')?;
        let outer = self.own(first).filter(|it| it.cell.kind == Kind::Json)?;
        let mut value = serde_json::from_str(&outer.cell.text).ok()?;
        for step in rest.split('.') {
            value = Object::parse(value)?.get(step)?;
        }
        Some(Found { index: outer.index, cell: Cow::Owned(Cell::of_json(value).ok()?) })
    }

    /// `parse` gives errors that go on from the cell's text: "is not a number".
    pub fn parse<T>(&self, found: Found, parse: impl FnOnce(&Cell) -> Result<T>) -> Result<T> {
        parse(&found.cell).map_err(|cause| {
            self.fault_at(found.index, format_args!("{} {cause:#}", Quoted(&found.cell.text)))
        })
    }

    /// `None` if the cell is missing or empty.
    pub fn parse_some<T>(
        &self,
        found: Option<Found>,
        parse: impl FnOnce(&Cell) -> Result<T>,
    ) -> Result<Option<T>> {
        found.filter(|it| !it.cell.trimmed().is_empty()).map(|it| self.parse(it, parse)).transpose()
    }

    pub fn optional<T>(
        &self,
        column: Column,
        parse: impl FnOnce(&Cell) -> Result<T>,
    ) -> Result<Option<T>> {
        self.parse_some(self.find(column)?, parse)
    }

    pub fn required<T>(&self, column: Column, parse: impl FnOnce(&Cell) -> Result<T>) -> Result<T> {
        let found = self.find(column)?.ok_or_else(|| self.lacks(column))?;
        if found.cell.kind == Kind::Null || found.cell.trimmed().is_empty() {
            return Err(self.fault_at(found.index, "the value is missing"));
        }
        self.parse(found, parse)
    }
}
