//! Commands on strings: by bit, by field, by byte, and several at once.

mod bits;
mod bytes;
mod combine;
mod fields;
mod ranges;

use std::fmt::Display;
use std::ops::Range;

use crate::api::{Error, Result};
pub use combine::work_ahead;

fn bit_offset(field: impl Display, offset: u64) -> Result<u32> {
    let fault = || format!("is {offset}, past the last bit offset, {}", u32::MAX);
    offset.try_into().map_err(|_| Error::invalid(field, fault()))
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
