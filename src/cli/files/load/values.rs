//! Cells as names and numbers. Each error goes on from the cell's text: "is not a number".

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::cli::files::escapes::{is_digits, unescape_name};
use crate::cli::files::read::{Cell, Kind, Row};
use crate::structures::geo::{LATITUDE_LIMIT, LONGITUDE_LIMIT};

#[derive(Clone, Copy, Eq, PartialEq, clap::ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

/// Reads a name or an ID of this row, of up to `bytes_max`.
pub fn name(row: &Row, bytes_max: usize) -> impl Fn(&Cell) -> Result<String> {
    let is_verbatim = row.is_verbatim;
    move |cell| {
        let name = match cell.kind {
            _ if is_verbatim => &cell.text,
            Kind::Json => bail!("is not text or a number"),
            Kind::Number if cell.text.contains(['.', 'e', 'E']) => bail!(
                "is a floating-point number, which rounds long IDs. Export the ID as text, or give \
                 --verbatim if it is right"
            ),
            _ => unescape_name(cell.trimmed())
                .map_err(|cause| anyhow!("{cause}. If it is right as it is, give --verbatim"))?,
        };
        ensure!(name.len() <= bytes_max, "has {} bytes, over the limit of {bytes_max}", name.len());
        Ok(name.into())
    }
}

pub fn offset(cell: &Cell) -> Result<u64> {
    let text = cell.text.trim();
    // With three zeros, the point could be a thousands separator.
    let whole = [".0", ".00", ",0", ",00"].iter().find_map(|it| text.strip_suffix(it));
    let digits = whole.unwrap_or(text);
    if !is_digits(digits) {
        unescape_name(text).map_err(|cause| anyhow!(cause))?;
        bail!("is not an offset, which is digits alone. For other IDs, give --id-map");
    }
    let offset = digits.parse::<u32>().ok();
    Ok(offset.context("is past the last offset, 4294967295. For such IDs, give --id-map")?.into())
}

pub fn bit(cell: &Cell) -> Result<bool> {
    match &*cell.text.trim().to_ascii_lowercase() {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => bail!("is not 0, 1, true or false"),
    }
}

/// Takes a comma for the decimal sign, and typography's minus.
fn number(text: &str) -> Result<f64> {
    let text = text.trim();
    let number = text.parse().or_else(|_| text.replace(',', ".").replace('−', "-").parse());
    number.ok().filter(|it: &f64| it.is_finite()).context("is not a plain decimal number")
}

/// No coordinate is in the thousands, so "48,857" has only one meaning.
pub fn longitude(text: &str) -> Result<f64> {
    let degrees = number(text)?;
    ensure!(
        degrees.abs() <= LONGITUDE_LIMIT,
        "is not a longitude, from -180 to 180. Coordinates must be degrees of WGS 84"
    );
    Ok(degrees)
}

pub fn latitude(text: &str) -> Result<f64> {
    let degrees = number(text)?;
    ensure!(
        degrees.abs() <= LATITUDE_LIMIT,
        "is not a latitude, from -{LATITUDE_LIMIT} to {LATITUDE_LIMIT}. Are the coordinates swapped?"
    );
    Ok(degrees)
}

/// A number that may be in the thousands, and is not negative.
pub fn amount(cell: &Cell, decimal: Option<Decimal>) -> Result<f64> {
    let text = cell.text.trim();
    let is_grouped_by = |separator: char| {
        let whole = text.split(if separator == '.' { ',' } else { '.' }).next().unwrap_or_default();
        whole.split_once(separator).is_some_and(|(first, rest)| {
            first.len() <= 3
                && !first.starts_with('0')
                && is_digits(first)
                && rest.split(separator).all(|group| group.len() == 3)
        })
    };
    let amount = match decimal {
        _ if cell.kind == Kind::Number => number(text)?,
        None if is_grouped_by('.') || is_grouped_by(',') => {
            bail!("may have a thousands separator or a decimal sign. Give --decimal point or comma")
        }
        Some(Decimal::Point) if is_grouped_by(',') => number(&text.replace(',', ""))?,
        Some(Decimal::Comma) if is_grouped_by('.') => number(&text.replace('.', ""))?,
        Some(Decimal::Point) if text.contains(',') => bail!("has a comma, with --decimal point"),
        Some(Decimal::Comma) if text.contains('.') => bail!("has a point, with --decimal comma"),
        _ => number(text)?,
    };
    ensure!(amount >= 0.0, "is negative");
    Ok(amount)
}

/// Seconds, or a number with its unit.
pub fn span(cell: &Cell, decimal: Option<Decimal>) -> Result<prost_types::Duration> {
    let text = cell.text.trim();
    if text.ends_with(char::is_alphabetic) {
        return duration(text).ok().context("is not a time such as 90s or 5m");
    }
    let span = Duration::try_from_secs_f64(amount(cell, decimal)?).ok();
    span.and_then(|it| it.try_into().ok()).context("is too long a time")
}

pub fn duration(text: &str) -> Result<prost_types::Duration> {
    Ok(humantime::parse_duration(text)?.try_into()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_with_two_meanings_needs_its_decimal_sign() {
        let read = |text: &str| {
            let cell = Cell { text: text.into(), kind: Kind::Bare };
            [None, Some(Decimal::Point), Some(Decimal::Comma)].map(|it| amount(&cell, it).ok())
        };
        assert_eq!(read("1.500"), [None, Some(1.5), Some(1500.0)]);
        assert_eq!(read("1,500"), [None, Some(1500.0), Some(1.5)]);
        assert_eq!(read("1.500,25"), [None, None, Some(1500.25)]);
        assert_eq!(read("1,5"), [Some(1.5), None, Some(1.5)]);
        assert_eq!(read("0.125"), [Some(0.125), Some(0.125), None]);
        assert_eq!(read("NaN"), [None; 3]);
    }
}
