//! Numbers and times, for people.

use bytesize::ByteSize;
use itertools::Itertools;
use jiff::Timestamp;
use maud::{Markup, html};

use crate::api::time::{duration_ms, timestamp_ms};
use crate::cli::console::history::now_ms;

/// "1,234,567".
pub fn exact(count: u64) -> String {
    let digits = count.to_string();
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

/// "1 entry", "2 entries".
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", exact(count), if count == 1 { one } else { many })
}

/// "1.23M".
pub fn short(number: f64) -> String {
    scaled(number, &[(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")])
}

pub fn seconds(seconds: f64) -> String {
    scaled(seconds, &[(1.0, " s"), (1e-3, " ms"), (1e-6, " µs")])
}

pub fn meters(meters: f64) -> String {
    scaled(meters, &[(1e3, " km"), (1.0, " m")])
}

pub fn percent(share: f64) -> String {
    scaled(100.0 * share, &[(1.0, "%")])
}

/// About three digits, in the first unit that the number fills.
fn scaled(number: f64, units: &[(f64, &str)]) -> String {
    let (unit, suffix) = units.iter().find(|it| number >= it.0).unwrap_or(&units[units.len() - 1]);
    let number = number / unit;
    let decimals = if number > 0.0 { (2.0 - number.log10().floor()).clamp(0.0, 9.0) } else { 0.0 };
    let scale = 10_f64.powf(decimals);
    format!("{}{suffix}", (number * scale).round() / scale)
}

pub fn bytes(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// The two largest units: "3m 20s".
pub fn rough_ms(ms: u64) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let Some(first) = units.iter().position(|it| ms >= it.0) else { return format!("{ms}ms") };
    let mut rest = ms;
    let parts = units[first..].iter().take(2).filter_map(|(unit, suffix)| {
        let count = rest / unit;
        rest %= unit;
        (count > 0).then(|| format!("{count}{suffix}"))
    });
    parts.collect_vec().join(" ")
}

pub fn rough(duration: Option<prost_types::Duration>) -> String {
    duration.and_then(duration_ms).map_or("–".into(), |ms| rough_ms(ms.max(0) as u64))
}

/// In UTC. Empty for what is beyond the calendar, as an ID that a producer chose can be.
pub fn format_time(time_ms: i64, format: &str) -> String {
    Timestamp::from_millisecond(time_ms)
        .map(|it| it.strftime(format).to_string())
        .unwrap_or_default()
}

pub fn moment(time_ms: i64) -> String {
    format_time(time_ms, "%F %T UTC")
}

/// "in 5m" or "5m ago", with the time itself under the pointer.
pub fn relative_ms(time_ms: i64) -> Markup {
    let now_ms = now_ms();
    let distance = rough_ms(time_ms.abs_diff(now_ms));
    html! {
        time title=(moment(time_ms)) {
            @if time_ms > now_ms { "in " (distance) } @else { (distance) " ago" }
        }
    }
}

pub fn relative(time: Option<prost_types::Timestamp>, unset: &str) -> Markup {
    time.and_then(timestamp_ms).map_or_else(|| html! { span.quiet { (unset) } }, relative_ms)
}

/// The time in an entry's ID.
pub fn id_ms(id: &str) -> Option<i64> {
    id.split('-').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_leading_digits() {
        assert_eq!([0, 999, 1000, 1_234_567].map(exact), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!(
            [0.0, 0.5, 100.0, 1500.0, 1_234_567.0].map(short),
            ["0", "0.5", "100", "1.5k", "1.23M"]
        );
        assert_eq!([0.000_25, 0.0123, 2.0].map(seconds), ["250 µs", "12.3 ms", "2 s"]);
        assert_eq!([1e-7, 0.5].map(percent), ["0.00001%", "50%"]);
        assert_eq!([5, 1999, 200_000, 86_460_000].map(rough_ms), ["5ms", "1s", "3m 20s", "1d"]);
    }
}
