//! Rows as the members of a geo set.

use anyhow::{Context, Result};
use prost_types::Duration;

use super::family::{Family, Marked, Notation, validate};
use super::item::Item;
use super::places::Place;
use super::values;
use crate::api::{GeoServiceAddRequest, NewMember, time};
use crate::cli::files::own_columns::{ATTRIBUTE_PREFIX, SCORE};
use crate::cli::files::read::{Cell, Column, Row};

#[derive(clap::Args)]
pub struct Members {
    #[command(flatten)]
    place: Place,

    /// Columns to keep as attributes [default: those named attributes.NAME]
    #[arg(long, alias = "attribute", value_name = "COLUMN,…", value_delimiter = ',')]
    attributes: Vec<String>,

    /// The column of when each position was measured [default: observed_time]
    #[arg(long, value_name = "COLUMN")]
    observed_time: Option<String>,

    /// The column of when each member expires [default: expire_time]
    #[arg(long, value_name = "COLUMN", conflicts_with = "ttl_column")]
    expire_time: Option<String>,

    /// The column of how long each member lasts, in seconds or such as 5m
    #[arg(long, value_name = "COLUMN")]
    ttl_column: Option<String>,

    /// How long a member lasts if its row does not say
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    ttl: Option<Duration>,
}

fn score(cell: &Cell) -> Result<f64> {
    cell.text.trim().parse().ok().filter(|it: &f64| !it.is_nan()).context("is not a score")
}

impl Members {
    fn observed_time(&self) -> Column<'_> {
        Column::new("--observed-time", &self.observed_time, &["observed_time"])
    }

    fn expire_time(&self) -> Column<'_> {
        Column::new("--expire-time", &self.expire_time, &["expire_time"])
    }

    fn ttl_column(&self) -> Column<'_> {
        Column::new("--ttl-column", &self.ttl_column, &[])
    }

    fn attributes(&self, row: &Row) -> Result<Vec<(String, String)>> {
        let mut cells = Vec::new();
        for name in &self.attributes {
            let found = row.find(Column::given("--attributes", name))?;
            cells.extend(found.filter(|it| !it.cell.is_blank()).map(|it| (&**name, it)));
        }
        if self.attributes.is_empty() {
            for (index, name) in row.names.iter().enumerate() {
                cells.extend(name.strip_prefix(ATTRIBUTE_PREFIX).map(|it| (it, row.at(index))));
            }
        }
        cells.retain(|(_, found)| !found.cell.is_absent());
        Ok(cells.iter().map(|&(name, ref it)| (name.into(), it.cell.trimmed().into())).collect())
    }
}

impl Family for Members {
    fn item(&self, key: &str, row: &Row, notation: &Notation) -> Result<Item> {
        let milliseconds = |cell: &Cell| Ok(notation.times.instant(cell)?.as_millisecond());
        let own_ttl = row.optional(self.ttl_column(), |it| values::span(it, notation.decimal))?;
        let member = NewMember {
            name: self.place.name(row)?,
            position: Some(self.place.position(row)?),
            ttl: own_ttl.or(self.ttl),
            observed_time: row.optional(self.observed_time(), milliseconds)?.map(time::timestamp),
            attributes: self.attributes(row)?.into_iter().collect(),
        };
        let members = vec![member.clone()];
        validate(row, GeoServiceAddRequest { key: key.into(), members, ..Default::default() })?;
        let expires_ms = row.optional(self.expire_time(), milliseconds)?;
        Ok(Item::Member {
            member,
            expires_ms: expires_ms.filter(|_| own_ttl.is_none()),
            score: row.parse_some(row.own(SCORE), score)?,
        })
    }

    fn optional_columns(&self) -> Vec<Column<'_>> {
        let attributes = self.attributes.iter().map(|name| Column::given("--attributes", name));
        attributes.chain([self.observed_time(), self.expire_time(), self.ttl_column()]).collect()
    }

    fn marked(&self) -> Option<Marked> {
        Some(Marked::Members)
    }
}
