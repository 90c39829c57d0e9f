//! Putting keys such as `visits:2026-05-12` in the order of their days.

use itertools::Itertools;
use jiff::civil::Date;

/// A chart has the latest of this many.
pub const DAYS_MAX: usize = 366;

#[derive(Debug, PartialEq)]
pub struct Day {
    pub label: String,
    /// `None` for a date between two keys.
    pub key: Option<String>,
}

pub struct Days {
    pub days: Vec<Day>,
    /// Whether each is the date after the one before. Otherwise they are just keys, by name.
    pub are_dates: bool,
}

/// The runs of digits in a name.
pub fn numbers(key: &str) -> Vec<&str> {
    key.split(|char: char| !char.is_ascii_digit()).filter(|it| !it.is_empty()).collect()
}

/// The last date in a name, as 2026-05-12, 2026/5/12 or 20260512.
fn date(key: &str) -> Option<Date> {
    let numbers = numbers(key);
    (1..=numbers.len()).rev().find_map(|end| {
        let (year, month, day) = match numbers[..end] {
            [.., digits] if digits.len() == 8 => (&digits[..4], &digits[4..6], &digits[6..]),
            [.., year, month, day] if year.len() == 4 => (year, month, day),
            _ => return None,
        };
        let year = year.parse().ok().filter(|year| (1970..2200).contains(year))?;
        Date::new(year, month.parse().ok()?, day.parse().ok()?).ok()
    })
}

pub fn arrange(mut keys: Vec<String>) -> Days {
    let dates: Option<Vec<Date>> = keys.iter().map(|key| date(key)).collect();
    if let Some(dates) = dates.filter(|dates| dates.iter().all_unique())
        && let Some((&first, &last)) = dates.iter().minmax().into_option()
    {
        let latest = last.series(jiff::Span::new().days(-1)).take_while(|&it| it >= first);
        let day = |date: Date| Day {
            label: date.to_string(),
            key: dates.iter().position(|&it| it == date).map(|place| keys[place].clone()),
        };
        let mut days = Vec::from_iter(latest.take(DAYS_MAX).map(day));
        days.reverse();
        return Days { days, are_dates: true };
    }
    keys.sort_by_cached_key(|key| natural_order(key));
    let keys = keys.split_off(keys.len().saturating_sub(DAYS_MAX));
    let shared = shared_words_len(&keys);
    let day = |key: String| Day { label: key[shared..].into(), key: Some(key) };
    Days { days: keys.into_iter().map(day).collect(), are_dates: false }
}

/// Puts "week9" before "week10".
fn natural_order(key: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = key.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.into())).collect()
}

/// The length of the longest prefix of all keys that ends in punctuation, and is not a whole key.
fn shared_words_len(keys: &[String]) -> usize {
    let first = keys.first().map_or("", String::as_str);
    let ends = first.rmatch_indices(|char: char| char.is_ascii_punctuation()).map(|it| it.0 + 1);
    let is_shared =
        |&end: &usize| keys.iter().all(|it| it.len() > end && it.starts_with(&first[..end]));
    { ends }.find(is_shared).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arranged(keys: &[&str]) -> String {
        let days = arrange(keys.iter().map(|&it| it.into()).collect()).days;
        days.iter().map(|it| format!("{}={}", it.label, it.key.as_deref().unwrap_or(""))).join(" ")
    }

    #[test]
    fn dates_come_in_order_with_their_gaps() {
        assert_eq!(
            arranged(&["a7:2026-10-1", "a7:20260929:eu"]),
            "2026-09-29=a7:20260929:eu 2026-09-30= 2026-10-01=a7:2026-10-1"
        );
        assert_eq!(arrange(vec!["19700101".into(), "20260101".into()]).days.len(), DAYS_MAX);
    }

    #[test]
    fn other_keys_go_by_their_numbers() {
        assert_eq!(arranged(&["uv:w10", "uv:w9"]), "w9=uv:w9 w10=uv:w10");
        assert_eq!(
            arranged(&["b:20260101", "a:20260101"]),
            "a:20260101=a:20260101 b:20260101=b:20260101"
        );
        assert_eq!(arranged(&[]), "");
    }
}
