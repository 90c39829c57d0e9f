//! The command line of `fourfold load`.

use std::path::PathBuf;

use super::bitmaps::{Bits, Ids};
use super::family::{Family, Notation};
use super::fences::Fences;
use super::keys::Template;
use super::members::Members;
use super::sender;
use super::sketches::Sketches;
use super::streams::Entries;
use crate::cli::files::read;
use crate::cli::target::Target;

#[derive(clap::Args)]
#[command(subcommand_value_name = "FAMILY", subcommand_help_heading = "Families")]
pub struct Flags {
    #[command(subcommand)]
    pub(super) action: Action,

    #[command(flatten, next_help_heading = "Reading")]
    pub(super) input: read::Reading,

    #[command(flatten)]
    pub(super) notation: Notation,

    /// Report up to this many bad rows and go on without them
    #[arg(long, global = true, value_name = "N", default_value_t = 0)]
    pub(super) skip_bad: u64,

    /// Check every row, and write nothing. It needs no server
    #[arg(long, global = true)]
    pub(super) check: bool,

    #[command(flatten, next_help_heading = "Writing")]
    pub(super) sender: sender::Writing,

    /// Write every row, even those that an earlier run wrote
    #[arg(long, global = true)]
    pub(super) again: bool,

    #[command(flatten, next_help_heading = "Server")]
    pub(super) target: Target,
}

#[derive(clap::Subcommand)]
pub enum Action {
    /// Set a bit for each row, by offset or by ID
    #[command(alias = "bitmap")]
    Bits(With<Bits>),
    /// Add each row's ID to an ID map
    Ids(With<Ids>),
    /// Count each row's element in a HyperLogLog
    #[command(alias = "hyperloglog")]
    Sketch(With<Sketches>),
    /// Add or move a member of a geo set for each row
    #[command(alias = "geo")]
    Members(With<Members>),
    /// Put a fence on a geo set for each row
    Fences(With<Fences>),
    /// Append an entry for each row, exactly once and in order
    Stream(With<Entries>),
}

#[derive(clap::Args)]
pub struct With<F: clap::Args> {
    #[command(flatten)]
    route: Route,

    #[command(flatten)]
    family: F,
}

#[derive(clap::Args)]
pub struct Route {
    /// The key. It may have {year}, {month}, {week}, {day}, {hour} or a format such as {%Y%m%d}
    /// for a row's date, and {column:NAME} for a cell
    #[arg(value_name = "KEY", value_parser = Template::parse)]
    pub template: Template,

    /// The file, or - for standard input
    #[arg(default_value = "-")]
    pub file: PathBuf,

    /// The column of the date that the key takes [default: date, or day]
    #[arg(long, value_name = "COLUMN")]
    pub date: Option<String>,
}

impl Action {
    pub fn parts(&self) -> (&Route, &dyn Family) {
        match self {
            Self::Bits(it) => (&it.route, &it.family),
            Self::Ids(it) => (&it.route, &it.family),
            Self::Sketch(it) => (&it.route, &it.family),
            Self::Members(it) => (&it.route, &it.family),
            Self::Fences(it) => (&it.route, &it.family),
            Self::Stream(it) => (&it.route, &it.family),
        }
    }
}
