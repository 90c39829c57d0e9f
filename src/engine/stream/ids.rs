//! Entry IDs as requests spell them.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::api::{Error, Quoted, Result};
use crate::engine::check;
use crate::structures::stream::{EntryId, IdChoice};

/// "ms-seq", or "ms" for "ms-0".
pub fn exact(field: impl Display, text: &str) -> Result<EntryId> {
    EntryId::parse(text, 0).ok_or_else(|| not_an_id(field, text))
}

/// Empty gives `None`.
pub fn optional(field: &str, text: &str) -> Result<Option<EntryId>> {
    (!text.is_empty()).then(|| exact(field, text)).transpose()
}

pub fn list(texts: &[String]) -> Result<Vec<EntryId>> {
    let parse = |(at, text): (usize, &String)| exact(format_args!("ids[{at}]"), text);
    texts.iter().enumerate().map(parse).collect()
}

pub fn check_list(texts: &[String]) -> Result<()> {
    check::not_empty("ids", texts)?;
    list(texts).map(drop)
}

/// A group's cursor. `None` is "$", the stream's last ID.
pub fn group_start(text: &str) -> Result<Option<EntryId>> {
    optional("start", if text == "$" { "" } else { text })
}

pub fn choice(text: &str) -> Result<IdChoice> {
    if matches!(text, "" | "*") {
        return Ok(IdChoice::Automatic);
    }
    if let Some(ms) = text.strip_suffix("-*") {
        return ms.parse().map(IdChoice::InMillisecond).map_err(|_| not_an_id("id", text));
    }
    let id = exact("id", text)?;
    check::require(id != EntryId::MIN, "id", "must be greater than 0-0")?;
    Ok(IdChoice::Exact(id))
}

pub fn range(start: &str, end: &str) -> Result<RangeInclusive<EntryId>> {
    Ok(range_start(start)?..=bound("end", end, EntryId::MAX, EntryId::previous)?)
}

pub fn range_start(text: &str) -> Result<EntryId> {
    bound("start", text, EntryId::MIN, EntryId::next)
}

/// One end of a range. `widest` is its default, and lends its sequence number to a bare "ms".
fn bound(
    field: &str,
    text: &str,
    widest: EntryId,
    inwards: fn(EntryId) -> Option<EntryId>,
) -> Result<EntryId> {
    let parse = |id| EntryId::parse(id, widest.seq).ok_or_else(|| not_an_id(field, text));
    match (text, text.strip_prefix('(')) {
        ("", _) => Ok(widest),
        ("-", _) => Ok(EntryId::MIN),
        ("+", _) => Ok(EntryId::MAX),
        (_, None) => parse(text),
        (_, Some(excluded)) => inwards(parse(excluded)?)
            .ok_or_else(|| Error::invalid(field, "excludes the only ID that it could include")),
    }
}

fn not_an_id(field: impl Display, text: &str) -> Error {
    let text = Quoted(text);
    Error::invalid(field, format!("is {text}, an invalid stream ID: write \"ms-seq\" or \"ms\""))
}
