//! Cells as dates and times.

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

use crate::cli::files::escapes::is_digits;
use crate::cli::files::read::Cell;

/// An earlier one comes of a year with two digits, read as if it had four.
const FIRST_YEAR: i16 = 1000;

#[derive(clap::Args)]
pub struct Times {
    /// How times are written: as for strftime, such as %d/%m/%Y, or unix, unix-ms, unix-us or
    /// unix-ns [default: ISO 8601]
    #[arg(long, global = true, value_name = "FORMAT")]
    time_format: Option<String>,

    /// The zone of times that give none, and of the days in keys
    #[arg(long, global = true, value_name = "ZONE", default_value = "UTC", value_parser = zone)]
    time_zone: TimeZone,

    /// The zone of the days in keys, if it is another
    #[arg(long, global = true, value_name = "ZONE", value_parser = zone)]
    key_time_zone: Option<TimeZone>,
}

fn zone(name: &str) -> Result<TimeZone> {
    TimeZone::get(name).ok().context("give a name such as Europe/Berlin or UTC")
}

enum Written {
    Day(Date),
    Local(DateTime),
    Instant(Timestamp),
}

impl Times {
    pub fn instant(&self, cell: &Cell) -> Result<Timestamp> {
        let instant = match self.parse(cell)? {
            Written::Day(date) => date.to_datetime(jiff::civil::Time::midnight()),
            Written::Local(time) => time,
            Written::Instant(instant) => return Ok(instant),
        };
        self.locate(instant)
    }

    /// What the calendar and the clock showed, in the zone of the keys.
    pub fn for_key(&self, cell: &Cell) -> Result<DateTime> {
        Ok(match (self.parse(cell)?, &self.key_time_zone) {
            (Written::Day(date), _) => date.into(),
            (Written::Local(time), None) => time,
            (Written::Local(time), Some(zone)) => zone.to_datetime(self.locate(time)?),
            (Written::Instant(instant), zone) => {
                zone.as_ref().unwrap_or(&self.time_zone).to_datetime(instant)
            }
        })
    }

    fn locate(&self, time: DateTime) -> Result<Timestamp> {
        let candidates = self.time_zone.to_ambiguous_timestamp(time);
        ensure!(
            !candidates.is_ambiguous(),
            "came twice or never in that --time-zone, as its clocks changed. Add its offset from UTC"
        );
        candidates.unambiguous().context("is out of range")
    }

    fn parse(&self, cell: &Cell) -> Result<Written> {
        let text = cell.text.trim();
        let written = match self.time_format.as_deref() {
            None => iso(text)?,
            Some("unix") => unix(text, 9)?,
            Some("unix-ms") => unix(text, 6)?,
            Some("unix-us") => unix(text, 3)?,
            Some("unix-ns") => unix(text, 0)?,
            Some(format) => formatted(text, format)
                .map_err(|cause| anyhow!("does not fit --time-format {format:?}: {cause}"))?,
        };
        let year = match written {
            Written::Day(date) => date.year(),
            Written::Local(time) => time.year(),
            Written::Instant(instant) => TimeZone::UTC.to_datetime(instant).year(),
        };
        ensure!(year >= FIRST_YEAR, "is in the year {year}. For a year with two digits, use %y");
        Ok(written)
    }
}

/// Also as databases print it: with slashes, or with a space before the offset or "UTC".
fn iso(text: &str) -> Result<Written> {
    if !matches!(text.as_bytes().get(4), Some(b'-' | b'/')) || !is_digits(&text[..4]) {
        if text.splitn(2, '.').all(is_digits) {
            bail!("is a number. Say what it counts with --time-format: unix, unix-ms or %Y%m%d");
        }
        bail!(
            "does not begin as 2026-01-31 does, and the order of day and month is never guessed. \
             Give --time-format, such as %d/%m/%Y or %m/%d/%Y"
        );
    }
    let tidied;
    let pieces = match Pieces::parse(text) {
        Ok(pieces) => pieces,
        Err(_) => {
            tidied = text
                .replacen('/', "-", 2)
                .replace(" UTC", "Z")
                .replace(" +", "+")
                .replace(" -", "-");
            Pieces::parse(&tidied).map_err(|cause| {
                anyhow!("is no time in ISO 8601 ({cause}). For another form, give --time-format")
            })?
        }
    };
    let Some(time) = pieces.time() else { return Ok(Written::Day(pieces.date())) };
    let time = pieces.date().to_datetime(time);
    match pieces.to_numeric_offset() {
        Some(offset) => Ok(Written::Instant(offset.to_timestamp(time).context("is out of range")?)),
        None if pieces.time_zone_annotation().is_some() => bail!("has a zone but no offset"),
        None => Ok(Written::Local(time)),
    }
}

/// A unit is 10 to the power of `places` nanoseconds.
fn unix(text: &str, places: usize) -> Result<Written> {
    ensure!(text.splitn(2, '.').all(is_digits), "is not a plain count of time since 1970");
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds = format!("{whole}{fraction:0<places$.places$}").parse().ok();
    let range = 0..=Timestamp::MAX.as_nanosecond();
    let nanoseconds = nanoseconds.filter(|it| range.contains(it));
    let nanoseconds = nanoseconds.context("is past the year 9999. Is it in a smaller unit?")?;
    Ok(Written::Instant(Timestamp::from_nanosecond(nanoseconds)?))
}

fn formatted(text: &str, format: &str) -> Result<Written, jiff::Error> {
    let parts = strtime::parse(format, text)?;
    Ok(if parts.offset().is_some() || parts.timestamp().is_some() {
        Written::Instant(parts.to_timestamp()?)
    } else if parts.iana_time_zone().is_some() {
        Written::Instant(parts.to_zoned_datetime()?.timestamp())
    } else if parts.hour().is_some() {
        Written::Local(parts.to_datetime()?)
    } else {
        Written::Day(parts.to_date()?)
    })
}
