//! Commands on strings: by bit, by field, by byte, and several at once. Also the ID maps that name bits.

mod bits;
mod bytes;
mod combine;
mod counters;
mod fields;
mod id_maps;
mod list;
mod operands;
mod ranges;

pub use list::page_of_ids;

use std::fmt::Display;
use std::ops::Range;

use itertools::Itertools;

use super::effort::Effort;
use super::value::Value;
use super::{Context, check};
use crate::api::{Error, Result};

const PAGE_BYTES: u64 = 8192;

/// A write that clears bits at more places has memory set aside.
const FEW_PLACES: usize = 128;

pub(super) fn bit_offset(field: impl Display, offset: u64) -> Result<u32> {
    let fault = || format!("is {offset}, past the last bit offset, {}", u32::MAX);
    offset.try_into().map_err(|_| Error::invalid(field, fault()))
}

fn bit_offsets(offsets: &[u64]) -> impl Iterator<Item = Result<u32>> {
    let offsets = offsets.iter().enumerate();
    offsets.map(|(index, &offset)| bit_offset(format_args!("offsets[{index}]"), offset))
}

/// `len` is where a range with no end stops.
fn bit_range(start: u64, end: Option<u64>, len: u64) -> Result<Range<u64>> {
    bit_offset("start", start)?;
    let Some(end) = end else { return Ok(start..len) };
    bit_offset("end", end)?;
    check::require(start <= end, "end", "is before start").map(|()| start..end + 1)
}

/// Redis's reading of two inclusive ends within `len` units. A negative end counts back, and one
/// that is still before the start stands for the first unit.
fn resolve_ends(start: i64, end: i64, len: u64) -> Range<u64> {
    let place = |at: i64| u64::try_from(at).unwrap_or(len.saturating_add_signed(at));
    place(start).min(len)..(place(end) + 1).min(len)
}

/// As `resolve_ends`, but crossed negative ends are empty even when both are before the start.
fn resolve_ordered_ends(start: i64, end: i64, len: u64) -> Range<u64> {
    if end < start && start < 0 { 0..0 } else { resolve_ends(start, end, len) }
}

/// How many pages these strings span.
fn pages<'a>(context: &Context, keys: impl IntoIterator<Item = &'a String>) -> u64 {
    let pages = |key: &String| match context.value(key) {
        Some(Value::Bitmap(bitmap)) => bitmap.len().div_ceil(PAGE_BYTES),
        _ => 2,
    };
    keys.into_iter().map(pages).sum()
}

/// For work that reads only each page's count of bits.
fn effort_to_skim<'a>(context: &Context, keys: impl IntoIterator<Item = &'a String>) -> Effort {
    Effort(pages(context, keys) / 32)
}

/// A page of all ones takes no memory, until one of its bits is cleared.
fn make_room_to_clear(
    context: &Context,
    key: &str,
    offsets: impl IntoIterator<Item = u64>,
) -> Result<()> {
    context.take_slack(|| {
        let Some(Value::Bitmap(bitmap)) = context.value(key) else { return 0 };
        let pages = offsets.into_iter().map(|offset| offset / (8 * PAGE_BYTES)).dedup();
        let bits = |page: u64| page * 8 * PAGE_BYTES..(page + 1) * 8 * PAGE_BYTES;
        let full = pages.filter(|&page| bitmap.count(bits(page)) == 8 * PAGE_BYTES);
        full.unique().count() as u64 * PAGE_BYTES
    })
}

/// What clearing bits at so many places can take.
fn growth_by_clearing(context: &Context, key: &String, places: usize) -> u64 {
    pages(context, [key]).min(places as u64) * PAGE_BYTES
}
