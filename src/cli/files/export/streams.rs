//! The entries of a stream as records.
//!
//! A field is a column where that gives the entry back exactly. Any other entry has all its fields
//! in one cell.

use anyhow::Result;
use foldhash::HashMap;
use itertools::Itertools;

use super::record::{COLUMNS_MAX, Key, Record, Source, Value, Visit};
use crate::api::{Entry, Field, FieldValue, Fields, InfoRequest, RangeRequest};
use crate::cli::files::own_columns::{ENTRY_ID, FIELDS, fields_to_json};

const COLUMN_NAME_BYTES_MAX: usize = 1024;

pub struct Entries<'a> {
    key: &'a Key,
    /// Entries that are added during the export are left out, so that it ends.
    last_id: String,
    /// For CSV, if its entries differ in their fields: the place of each column.
    columns: Option<HashMap<String, usize>>,
}

/// Whether each field is text under a name of its own.
fn is_plain(fields: &Fields) -> bool {
    let is_plain = |field: Field| {
        matches!(field.value, FieldValue::Text(_))
            && ![ENTRY_ID, FIELDS, ""].contains(&field.name)
            && field.name.len() <= COLUMN_NAME_BYTES_MAX
            && !field.name.contains(char::is_control)
    };
    fields.iter().all(is_plain) && fields.iter().map(|it| it.name).all_unique()
}

/// Whether the columns have the fields in their order.
fn fits(fields: &Fields, columns: &HashMap<String, usize>) -> bool {
    let place = |field: Field| columns.get(field.name);
    fields.iter().all(|it| place(it).is_some()) && fields.iter().map(place).is_sorted()
}

impl<'a> Entries<'a> {
    pub fn new(key: &'a Key) -> Result<Self> {
        let info = key.call(InfoRequest { key: key.name.clone(), ..Default::default() })?;
        Ok(Self { key, last_id: info.last_id, columns: None })
    }

    fn each(&self, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let mut start = String::new();
        loop {
            let key = self.key.name.clone();
            let end = self.last_id.clone();
            let page = self.key.call(RangeRequest { key, start, end, ..Default::default() })?;
            page.entries.into_iter().try_for_each(&mut visit)?;
            if page.next_id.is_empty() {
                return Ok(());
            }
            start = page.next_id;
        }
    }

    fn record(&self, Entry { id, fields, .. }: Entry) -> Record {
        let mut record = vec![(ENTRY_ID.into(), Value::Text(id.into()))];
        if is_plain(&fields) && self.columns.as_ref().is_none_or(|it| fits(&fields, it)) {
            for Field { name, value } in fields.iter() {
                let text = String::from_utf8_lossy(value.as_bytes()).into();
                record.push((name.to_owned().into(), Value::Text(text)));
            }
        } else {
            record.push((FIELDS.into(), Value::json(fields_to_json(&fields))));
        }
        record
    }
}

impl Source for Entries<'_> {
    fn read(&self, visit: Visit) -> Result<()> {
        self.each(|entry| visit(self.record(entry)))
    }

    fn header(&mut self) -> Result<Vec<String>> {
        let mut names: Vec<String> = Vec::new();
        let mut columns = HashMap::default();
        let mut is_first = true;
        let mut are_alike = true;
        self.each(|Entry { fields, .. }| {
            let is_plain = is_plain(&fields);
            let known = names.len();
            for Field { name, .. } in fields.iter().filter(|_| is_plain) {
                if names.len() < COLUMNS_MAX && !columns.contains_key(name) {
                    columns.insert(name.to_owned(), names.len());
                    names.push(name.into());
                }
            }
            are_alike &= is_plain
                && (is_first || names.len() == known)
                && fields.iter().map(|it| it.name).eq(&names);
            is_first = false;
            Ok(())
        })?;
        names.insert(0, ENTRY_ID.into());
        if !are_alike {
            names.push(FIELDS.into());
            self.columns = Some(columns);
        }
        Ok(names)
    }
}
