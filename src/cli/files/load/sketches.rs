//! Rows as the elements of a HyperLogLog, or as whole ones.

use anyhow::{Context, Result};
use base64::prelude::*;

use super::family::{Family, Notation};
use super::item::Item;
use super::values;
use crate::cli::files::own_columns::SKETCH;
use crate::cli::files::read::{Cell, Column, Row};
use crate::structures::hyperloglog::Sketch;

const ELEMENT_BYTES_MAX: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Sketches {
    /// The column of what is counted [default: element, or id]
    #[arg(long, alias = "id", value_name = "COLUMN")]
    element: Option<String>,
}

fn sketch(cell: &Cell) -> Result<Item> {
    let bytes = BASE64_STANDARD.decode(cell.text.trim()).ok().context("is not base64")?;
    Sketch::from_bytes(&bytes).context("is not as an export writes it")?;
    Ok(Item::Sketch(bytes))
}

impl Family for Sketches {
    fn item(&self, _: &str, row: &Row, _: &Notation) -> Result<Item> {
        if let (None, Some(found)) = (&self.element, row.own(SKETCH)) {
            return row.parse(found, sketch);
        }
        let column = Column::new("--element", &self.element, &["element", "id"]);
        row.required(column, values::name(row, ELEMENT_BYTES_MAX)).map(Item::Element)
    }
}
