//! Rows as bits, and as the IDs of an ID map.

use anyhow::Result;

use super::family::{Family, Notation};
use super::item::Item;
use super::values;
use crate::cli::files::own_columns::BIT;
use crate::cli::files::read::{Column, Row};

/// The server's limit, checked here so that a refusal has a line.
const ID_BYTES_MAX: usize = 256;

#[derive(clap::Args)]
pub struct Bits {
    /// The column of offsets [default: offset]
    #[arg(long, value_name = "COLUMN", conflicts_with = "id_map")]
    offset: Option<String>,

    /// Go by ID, through this ID map. New IDs are added to it
    #[arg(long, value_name = "KEY")]
    id_map: Option<String>,

    /// The column of IDs [default: id]
    #[arg(long, value_name = "COLUMN", requires = "id_map")]
    id: Option<String>,

    /// A column that says whether to set the bit or clear it: 1, 0, true or false
    #[arg(long, value_name = "COLUMN")]
    bit: Option<String>,
}

impl Family for Bits {
    fn item(&self, _: &str, row: &Row, _: &Notation) -> Result<Item> {
        let value = match &self.bit {
            Some(name) => row.required(Column::given("--bit", name), values::bit)?,
            None => row.parse_some(row.own(BIT), values::bit)?.unwrap_or(true),
        };
        let Some(id_map) = self.id_map.clone() else {
            let column = Column::new("--offset, or --id-map and --id", &self.offset, &["offset"]);
            return Ok(Item::Bit { offset: row.required(column, values::offset)?, value });
        };
        Ok(Item::BitOfId { id_map, id: id(row, &self.id)?, value })
    }
}

fn id(row: &Row, given: &Option<String>) -> Result<String> {
    row.required(Column::new("--id", given, &["id"]), values::name(row, ID_BYTES_MAX))
}

#[derive(clap::Args)]
pub struct Ids {
    /// The column of IDs [default: id]
    #[arg(long, value_name = "COLUMN")]
    id: Option<String>,

    /// The offsets that the IDs must get [default: offset, if there is such a column]
    #[arg(long, value_name = "COLUMN")]
    offset: Option<String>,
}

impl Ids {
    fn offset(&self) -> Column<'_> {
        Column::new("--offset", &self.offset, &["offset"])
    }
}

impl Family for Ids {
    fn item(&self, _: &str, row: &Row, _: &Notation) -> Result<Item> {
        Ok(Item::Id {
            id: id(row, &self.id)?,
            offset: row.optional(self.offset(), values::offset)?,
        })
    }

    fn optional_columns(&self) -> Vec<Column<'_>> {
        vec![self.offset()]
    }
}
