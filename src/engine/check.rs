//! Checks on arguments that several families share. Each error names its field.

use std::fmt::Display;

use itertools::Itertools;
use prost_types::{Duration, Timestamp};

use crate::api::{Comparison, Error, Presence, Quoted, Result, time, unescape};

/// The longest key, group, consumer or member name.
pub const NAME_BYTES_MAX: usize = 4096;

/// The end of the year 9999, the last moment that a `Timestamp` can show.
const TIME_MS_MAX: u64 = 253_402_300_799_999;

pub const SPAN_MS_MAX: u64 = 36_525 * 86_400_000;

pub fn name(field: impl Display, name: &str) -> Result<()> {
    if name.len() > NAME_BYTES_MAX {
        let form = if unescape(name).len() < name.len() { " once escaped" } else { "" };
        return Err(Error::too_large(field, format!("{} bytes{form}", name.len()), NAME_BYTES_MAX));
    }
    Ok(())
}

pub fn not_empty<T>(field: &str, items: &[T]) -> Result<()> {
    require(!items.is_empty(), field, "is empty, and needs at least one item")
}

pub fn require(holds: bool, field: impl Display, fault: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(field, fault)) }
}

pub fn required<T>(field: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::invalid(field, "is required"))
}

pub fn known<E: TryFrom<i32>>(field: &str, number: i32) -> Result<E> {
    E::try_from(number)
        .map_err(|_| Error::invalid(field, format!("is {number}, which is not a known value")))
}

/// Converts every item of a list. An error names the item, and then the field within it.
pub fn each<'a, T, U>(
    field: &str,
    items: &'a [T],
    mut convert: impl FnMut(&'a T) -> Result<U>,
) -> Result<Vec<U>> {
    let mut converted = Vec::with_capacity(items.len());
    for (index, item) in items.iter().enumerate() {
        converted.push(convert(item).map_err(|error| error.within(format!("{field}[{index}]")))?);
    }
    Ok(converted)
}

/// A duration that may be negative.
pub fn signed_ms(field: &str, duration: Duration) -> Result<i64> {
    time::duration_ms(duration).ok_or_else(|| Error::invalid(field, "is too long"))
}

pub fn duration_ms(field: &str, duration: Option<Duration>) -> Result<Option<u64>> {
    let unsigned =
        |it| u64::try_from(signed_ms(field, it)?).map_err(|_| Error::invalid(field, "is negative"));
    duration.map(unsigned).transpose()
}

/// The milliseconds of a duration that was checked when it was admitted.
pub fn admitted_ms(duration: Option<Duration>) -> Option<u64> {
    time::duration_ms(duration?)?.try_into().ok()
}

/// A positive duration that is stored or waited out.
pub fn span_ms(field: &str, duration: Option<Duration>) -> Result<Option<u64>> {
    let ms = duration_ms(field, duration)?;
    require(ms != Some(0), field, "must be positive")?;
    require(ms <= Some(SPAN_MS_MAX), field, "is over 100 years").map(|()| ms)
}

pub fn ttl_ms(ttl: Duration) -> Result<i64> {
    let ms = signed_ms("ttl", ttl)?;
    require(ms > 0, "ttl", "must be positive").map(|()| ms)
}

/// A time before 1970 counts as its start, and one after 9999 as its end.
pub fn timestamp_ms(field: &str, timestamp: Timestamp) -> Result<u64> {
    let ms =
        time::timestamp_ms(timestamp).ok_or_else(|| Error::invalid(field, "is out of range"))?;
    Ok(deadline_after(0, ms))
}

pub fn deadline_after(now_ms: u64, ttl_ms: i64) -> u64 {
    now_ms.saturating_add_signed(ttl_ms).min(TIME_MS_MAX)
}

/// In the API, a limit of 0 stands for a default.
pub fn limit_or(limit: u64, default: u64) -> u64 {
    if limit == 0 { default } else { limit }
}

/// A stored count stops at the most that Redis's protocol can carry.
pub fn count(field: &str, count: Option<u64>) -> Result<Option<u64>> {
    require(count <= Some(i64::MAX as u64), field, "is above 2^63 - 1").map(|()| count)
}

pub fn allows(only_if: Presence, is_present: bool) -> bool {
    match only_if {
        Presence::Unspecified => true,
        Presence::Absent => !is_present,
        Presence::Present => is_present,
    }
}

pub fn compares<T: PartialOrd>(only_when: Comparison, new: T, old: T) -> bool {
    match only_when {
        Comparison::Unspecified => true,
        Comparison::Greater => new > old,
        Comparison::Less => new < old,
    }
}

/// Checks a pair of conditions. What is absent cannot be compared with.
pub fn comparable(only_if: i32, only_when: i32) -> Result<()> {
    let is_absent = known::<Presence>("only_if", only_if)? == Presence::Absent;
    let compares = known::<Comparison>("only_when", only_when)? != Comparison::Unspecified;
    require(!(is_absent && compares), "only_when", "cannot go with PRESENCE_ABSENT")
}

pub fn distinct<'a>(field: &str, keys: impl Iterator<Item = &'a String>) -> Result<()> {
    let repeated = keys.duplicates().next();
    repeated.map_or(Ok(()), |key| Err(Error::invalid(field, format!("has {} twice", Quoted(key)))))
}
