//! What differs between the families that a file can fill.

use anyhow::Result;

use super::item::Item;
use super::times::Times;
use super::values::Decimal;
use crate::api::Command;
use crate::cli::files::read::{Column, Row};

/// How the file writes its values.
#[derive(clap::Args)]
pub struct Notation {
    #[command(flatten)]
    pub times: Times,

    /// The decimal sign, for a number such as 1,500 that could be read both ways
    #[arg(long, global = true, value_name = "SIGN")]
    pub decimal: Option<Decimal>,
}

/// The families in which a row that is written twice does harm, and so need a progress mark.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Marked {
    Members,
    Fences,
    Stream,
}

pub trait Family {
    fn item(&self, key: &str, row: &Row, notation: &Notation) -> Result<Item>;

    /// The columns that a row may lack. One that a flag names must be somewhere in the file.
    fn optional_columns(&self) -> Vec<Column<'_>> {
        Vec::new()
    }

    fn marked(&self) -> Option<Marked> {
        None
    }
}

/// Makes the server's own checks of a request for one row, so that a refusal has a line.
pub fn validate(row: &Row, request: impl Into<Command>) -> Result<()> {
    crate::engine::validate(&request.into(), crate::grpc::REPLY_BYTES).map_err(|error| {
        // The user saw no list, such as the "members[0]" that the message starts with.
        row.fault(error.message.split_once("[0].").map_or(&*error.message, |it| it.1))
    })
}
