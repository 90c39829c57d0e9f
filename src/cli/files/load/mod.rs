//! `fourfold load`: fills keys from a file.
//!
//! A row becomes a key and an `Item`, and items are sent in batches. A file is read twice: first to
//! check every row, so that a bad file writes nothing. A pipe is checked as it is loaded.
//!
//! Bits, IDs and elements are harmless to repeat, so a second run sends them all again. Members,
//! fences and entries are not, and `marks` has a second run go on where the first stopped.

mod batch;
mod bitmaps;
mod family;
mod fences;
mod flags;
mod history;
mod item;
mod keys;
mod marks;
mod members;
mod places;
mod sender;
mod sketches;
mod streams;
mod times;
mod values;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::read::{Column, Input, Row};
use crate::api::Quoted;
use family::{Family, Marked};
pub use flags::Flags;
use flags::Route;
use history::History;
use item::Item;
use sender::{Destination, Differs, Sender, Totals};

const ROWS_PER_REDRAW: u64 = 4096;

struct Load<'a> {
    flags: &'a Flags,
    route: &'a Route,
    family: &'a dyn Family,
    input: Input<'a>,
}

#[derive(Default)]
struct Counts {
    good: u64,
    bad: u64,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Pass {
    Check,
    Load,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let (route, family) = flags.action.parts();
    ensure!(
        route.date.is_none() || route.template.has_date(),
        "--date needs a key with a place for it, such as 'signins:{{day}}'"
    );
    let load =
        Load { flags: &flags, route, family, input: Input::open(&route.file, &flags.input)? };
    if flags.check {
        let counts = load.read(Pass::Check, |_, _, _| Ok(()))?;
        println!("{} checked{}", rows(counts.good), note(counts.bad, "bad"));
        return Ok(ExitCode::SUCCESS);
    }

    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let remote = runtime.block_on(flags.target.connect())?;
    let is_file = load.input.bytes().is_some();
    if is_file {
        load.read(Pass::Check, |_, _, _| Ok(()))
            .inspect_err(|_| eprintln!("nothing was loaded"))?;
    }
    let destination = Destination {
        runtime: &runtime,
        remote: &remote,
        template: &route.template,
        marked: family.marked(),
        flags: &flags.sender,
    };
    let (totals, counts) = match load.send(&destination, flags.again) {
        // Positions and fences replace the old ones, so a changed file is simply a newer one.
        Err(error)
            if error.is::<Differs>() && is_file && family.marked() != Some(Marked::Stream) =>
        {
            load.send(&destination, true)?
        }
        sent => sent?,
    };
    println!(
        "{} loaded{}{}{}",
        rows(totals.loaded),
        note(totals.loaded_before, "loaded by an earlier run (--again repeats them)"),
        note(totals.expired, "expired already"),
        note(counts.bad, "bad and left out"),
    );
    Ok(ExitCode::SUCCESS)
}

fn rows(count: u64) -> String {
    format!("{count} {}", if count == 1 { "row" } else { "rows" })
}

fn note(count: u64, what: &str) -> String {
    if count == 0 { String::new() } else { format!(", {count} {what}") }
}

impl Load<'_> {
    fn send(&self, destination: &Destination, is_again: bool) -> Result<(Totals, Counts)> {
        let mut sender = Sender::new(destination, is_again)?;
        let read = self.read(Pass::Load, |key, line, item| sender.push(key, line, item));
        // The rows before a bad one are loaded, however the batches fell.
        let sent = sender.flush().and(read).and_then(|counts| {
            sender.check_has_reached_mark()?;
            Ok((sender.totals, counts))
        });
        let Totals { loaded, loaded_before, .. } = sender.totals;
        if sent.is_err() && loaded + loaded_before > 0 {
            let how = if self.flags.again { ", without --again" } else { "" };
            eprintln!(
                "stopped after {}. To go on, run the command again{how}",
                rows(loaded + loaded_before)
            );
        }
        sent
    }

    /// Gives `take` each row's key, line and item.
    fn read(
        &self,
        pass: Pass,
        mut take: impl FnMut(&str, u64, Item) -> Result<()>,
    ) -> Result<Counts> {
        let progress = self.progress(pass)?;
        let is_first_pass = pass == Pass::Check || self.input.bytes().is_none();
        let mut unseen = self.family.optional_columns();
        unseen.retain(|column| column.given.is_some());
        let date = Column::new("--date", &self.route.date, &["date", "day"]);
        let mut history = History::default();
        let mut counts = Counts::default();
        let mut key = String::new();

        let is_geo = matches!(self.family.marked(), Some(Marked::Members | Marked::Fences));
        self.input.read(is_geo, &progress, &mut |row: Result<&Row>| {
            if let Ok(row) = &row {
                unseen.retain(|&column| !row.has(column));
                if let Some(&column) = unseen.first().filter(|_| row.has_header) {
                    return Err(row.lacks(column));
                }
            }
            let item = row.and_then(|row| {
                self.route.template.fill(row, date, &self.flags.notation.times, &mut key)?;
                let item = self.family.item(&key, row, &self.flags.notation)?;
                history.check(&key, &item, row)?;
                Ok((row.line, item))
            });
            match item {
                Ok((line, item)) => {
                    counts.good += 1;
                    if counts.good % ROWS_PER_REDRAW == 0 {
                        progress.set_message(format!("{} rows", HumanCount(counts.good)));
                    }
                    take(&key, line, item)
                }
                Err(error) if counts.bad < self.flags.skip_bad => {
                    counts.bad += 1;
                    if is_first_pass {
                        progress.suspend(|| eprintln!("left out {error:#}"));
                    }
                    Ok(())
                }
                Err(error) => Err(error),
            }
        })?;

        ensure!(counts.good > 0 || counts.bad == 0, "every row is bad");
        if let Some(column) = unseen.first().filter(|_| counts.good > 0) {
            anyhow::bail!("no row has the column {} of {}", Quoted(column.name()), column.flag);
        }
        Ok(counts)
    }

    /// It is drawn only on a terminal.
    fn progress(&self, pass: Pass) -> Result<ProgressBar> {
        let (bar, template) = match self.input.bytes() {
            Some(bytes) => (ProgressBar::new(bytes), "{prefix} {wide_bar} {percent}% {msg} {eta}"),
            None => (ProgressBar::no_length(), "{prefix} {spinner} {bytes} {msg}"),
        };
        Ok(bar
            .with_style(ProgressStyle::with_template(template)?)
            .with_prefix(if pass == Pass::Check { "checking" } else { "loading" })
            .with_finish(ProgressFinish::AndClear))
    }
}
