//! Rows as the entries of a stream.

use anyhow::{Result, anyhow, ensure};

use super::family::{Family, Marked, Notation, validate};
use super::item::Item;
use crate::api::{Field, Fields, NewEntry, StreamServiceAddRequest};
use crate::cli::files::escapes::unescape_name;
use crate::cli::files::own_columns::{ENTRY_ID, FIELDS, fields_from_json};
use crate::cli::files::read::{Cell, Column, HEADER_HINT, Kind, Row};
use crate::structures::stream::EntryId;

#[derive(clap::Args)]
pub struct Entries {
    /// The columns to keep as fields, in this order [default: all]
    #[arg(long, alias = "field", value_name = "COLUMN,…", value_delimiter = ',')]
    fields: Vec<String>,

    /// A column of rising entry IDs, as MS-SEQ, MS or MS-* [default: _id, or else new IDs]
    #[arg(long, value_name = "COLUMN")]
    id: Option<String>,

    /// Give the entries new IDs, although the file has an _id column
    #[arg(long, conflicts_with = "id")]
    new_ids: bool,
}

fn entry_id(cell: &Cell) -> Result<String> {
    let id = unescape_name(cell.text.trim()).map_err(|cause| anyhow!(cause))?;
    let parsed = EntryId::parse(id.strip_suffix("-*").unwrap_or(id), 0);
    ensure!(parsed.is_some(), "is not an entry ID, such as 1767225600000-0");
    Ok(id.into())
}

impl Entries {
    fn chosen_fields(&self, row: &Row) -> Result<Fields> {
        let mut fields = Fields::default();
        for column in self.optional_columns() {
            if let Some(found) = row.find(column)?.filter(|it| it.cell.kind != Kind::Null) {
                fields.push(Field::text(column.name(), &found.cell.text));
            }
        }
        Ok(fields)
    }
}

fn all_fields(row: &Row, id_index: Option<usize>) -> Result<Fields> {
    let own = row.own(FIELDS);
    // An export has that column once its entries differ, and an empty cell is then no field.
    let skips_empty = own.is_some();
    let is_export = row.own(ENTRY_ID).is_some();
    let mut fields = row.parse_some(own, |it| fields_from_json(&it.text))?.unwrap_or_default();
    for (index, (name, cell)) in row.names.iter().zip(&row.cells).enumerate() {
        let is_unnamed = row.has_header && name.is_empty();
        let is_absent = cell.kind == Kind::Null
            || skips_empty && cell.is_absent()
            || is_unnamed && cell.is_blank();
        if is_absent || Some(index) == id_index || name == FIELDS {
            continue;
        }
        if is_unnamed {
            let cause = "the header gives it no name. Choose columns with --fields";
            return Err(row.fault_at(index, format_args!("{cause}. {HEADER_HINT}")));
        }
        if row.has_header
            && !is_export
            && name.starts_with(|it: char| it.is_ascii_digit())
            && !name.contains(char::is_alphabetic)
        {
            let cause = "the header looks like a row of values. If it is right, give --fields";
            return Err(row.fault_at(index, format_args!("{cause}. {HEADER_HINT}")));
        }
        fields.push(Field::text(name, &cell.text));
    }
    Ok(fields)
}

impl Family for Entries {
    fn item(&self, key: &str, row: &Row, _: &Notation) -> Result<Item> {
        let found = match self.id.as_deref().map(|name| Column::given("--id", name)) {
            Some(column) => Some(row.find(column)?.ok_or_else(|| row.lacks(column))?),
            None => row.own(ENTRY_ID),
        };
        // An ID from within an object leaves the object as a field.
        let id_index =
            found.as_ref().map(|it| it.index).filter(|&it| row.cells[it].kind != Kind::Json);
        let id = found.filter(|_| !self.new_ids).map(|it| row.parse(it, entry_id)).transpose()?;
        let fields = if self.fields.is_empty() {
            all_fields(row, id_index)?
        } else {
            self.chosen_fields(row)?
        };
        let entry = NewEntry { id: id.unwrap_or_default(), fields };
        let entries = vec![entry.clone()];
        validate(row, StreamServiceAddRequest { key: key.into(), entries, ..Default::default() })?;
        Ok(Item::Entry(entry))
    }

    fn optional_columns(&self) -> Vec<Column<'_>> {
        self.fields.iter().map(|name| Column::given("--fields", name)).collect()
    }

    fn marked(&self) -> Option<Marked> {
        Some(Marked::Stream)
    }
}
