//! Durations, times and places in a stream, as people type and read them. Nothing here prints.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use crate::api::SeekGroupRequest;
use crate::structures::stream::EntryId;

/// Where a group goes on from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Position {
    Start,
    End,
    After(EntryId),
    /// The entries that were added at this time or later.
    Time(SystemTime),
}

impl Position {
    pub fn seek_request(self, key: &str, group: &str) -> SeekGroupRequest {
        let (start, start_time) = match self {
            Self::Start => ("0".into(), None),
            Self::End => ("$".into(), None),
            Self::After(id) => (id.into(), None),
            Self::Time(time) => (String::new(), Some(time.into())),
        };
        SeekGroupRequest {
            key: key.into(),
            group: group.into(),
            start,
            start_time,
            ..Default::default()
        }
    }
}

#[expect(clippy::disallowed_methods, reason = "what a person types goes by their own clock")]
pub fn now() -> SystemTime {
    SystemTime::now()
}

/// Such as "30s", "1.5h" or "1h 30m". Only zero needs no unit.
pub fn parse_duration(text: &str) -> Result<prost_types::Duration> {
    span(text)?.try_into().ok().context("that is too long")
}

fn span(text: &str) -> Result<Duration> {
    let text = text.trim();
    // To the parser a capital M is a month, which someone who types "5M" hardly means.
    ensure!(
        !text.split(|it: char| !it.is_alphabetic()).any(|unit| unit == "M"),
        "write \"m\" for minutes, or \"months\""
    );
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    humantime::parse_duration(&text.to_lowercase()).map_err(|error| match error {
        humantime::DurationError::NumberOverflow => anyhow::anyhow!("that is too long"),
        _ => anyhow::anyhow!("give a number and a unit, such as 500ms, 30s, 5m, 2h or 7d"),
    })
}

/// "now", a span back such as "15m ago" or "15m", or a date with or without a time and an offset.
/// With no offset it is in UTC.
pub fn parse_time(text: &str, now: SystemTime) -> Result<SystemTime> {
    let text = text.trim();
    let time = if text.eq_ignore_ascii_case("now") {
        Some(now)
    } else if text.as_bytes().get(4) == Some(&b'-') {
        Some(date_and_time(text)?)
    } else {
        let back = text.strip_suffix("ago").or(text.strip_prefix('-')).unwrap_or(text);
        now.checked_sub(span(back).ok().context(
            "give a time such as \"15m ago\", 2026-05-12T09:00:00Z or \"2026-05-12 11:00+02:00\"",
        )?)
    };
    time.filter(|&time| time >= SystemTime::UNIX_EPOCH).context("that is before 1970")
}

fn date_and_time(text: &str) -> Result<SystemTime> {
    let tidied = text.replace(" UTC", "Z").replace(" +", "+").replace(" -", "-");
    let pieces = Pieces::parse(&tidied).context("that is no time such as 2026-05-12T09:00:00Z")?;
    let offset = match pieces.to_numeric_offset() {
        None if pieces.time_zone_annotation().is_some() => bail!("give the zone's offset too"),
        offset => offset.unwrap_or(Offset::UTC),
    };
    let time = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let nanos = u128::try_from(offset.to_timestamp(time)?.as_nanosecond());
    Ok(SystemTime::UNIX_EPOCH
        + Duration::from_nanos_u128(nanos.ok().context("that is before 1970")?))
}

/// "start", "end", an entry's ID or a time.
pub fn parse_position(text: &str, now: SystemTime) -> Result<Position> {
    let text = text.trim();
    Ok(match text.to_lowercase().as_str() {
        "start" | "0" => Position::Start,
        "end" | "$" => Position::End,
        // Taken for an ID, a time in seconds would replay the whole stream.
        _ if text.parse::<u64>().is_ok() => {
            bail!("give an ID in full, such as {text}-0, or a time such as \"15m ago\"")
        }
        // "2026-05" is no ID.
        _ => match EntryId::parse(text, 0).filter(|id| id.to_text() == text) {
            Some(id) => Position::After(id),
            None => Position::Time(parse_time(text, now)?),
        },
    })
}

pub fn parse_id(text: &str) -> Result<EntryId> {
    EntryId::parse(text.trim(), 0).context("an ID is two numbers, such as 1767225600000-0")
}

/// In full, so that `parse_duration` reads it back.
pub fn format_duration(duration: prost_types::Duration) -> String {
    let duration = Duration::try_from(duration).unwrap_or_default();
    // The library would write months and years, which have no whole number of days.
    let days = duration.as_secs() / 86_400;
    match (days, duration - Duration::from_secs(days * 86_400)) {
        (0, rest) => humantime::format_duration(rest).to_string(),
        (days, Duration::ZERO) => format!("{days}d"),
        (days, rest) => format!("{days}d {}", humantime::format_duration(rest)),
    }
}

/// In at most two units, and with no space.
pub fn format_age(age: prost_types::Duration) -> String {
    match age.seconds.max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2026-05-12T09:00:00Z, and so many seconds.
    fn at(seconds: i64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs((1_778_576_400 + seconds) as u64)
    }

    #[test]
    fn a_position_is_read_as_people_write_it() {
        let time = |seconds| Position::Time(at(seconds));
        for (text, expected) in [
            ("start", Position::Start),
            ("END", Position::End),
            ("1234-5", Position::After(EntryId::new(1234, 5))),
            ("now", time(0)),
            ("15m ago", time(-900)),
            ("-1h 30m", time(-5400)),
            (" 2 hours ", time(-7200)),
            ("2026-05-12T09:00:01Z", time(1)),
            ("2026-05-12 11:00 +02:00", time(0)),
            ("2026-05-12 09:01:00 UTC", time(60)),
            ("2026-05-12T09:02", time(120)),
            ("2026-05-12", time(-9 * 3600)),
        ] {
            assert_eq!(parse_position(text, at(0)).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for (text, advice) in [
            ("1778576400", "an ID in full"),
            ("2026-05", "no time such as"),
            ("2026-02-30", "no time such as"),
            ("12/05/2026", "give a time such as"),
            ("2026-05-12T09:00[Europe/Berlin]", "offset"),
            ("99 years ago", "before 1970"),
            ("", "give a time such as"),
        ] {
            let error = parse_position(text, at(0)).unwrap_err().to_string();
            assert!(error.contains(advice), "{text}: {error}");
        }
        for (text, advice) in [("30", "a unit"), ("5M", "minutes"), ("-1s", "a unit")] {
            assert!(parse_duration(text).unwrap_err().to_string().contains(advice), "{text}");
        }
    }

    #[test]
    fn a_duration_reads_back_as_it_is_written() {
        for text in ["0s", "250ms", "1m 30s", "7d", "90d 1h"] {
            assert_eq!(format_duration(parse_duration(text).unwrap()), text);
        }
        let age = |text| format_age(parse_duration(text).unwrap());
        assert_eq!(["59.9s", "61s", "1.5H", "49h"].map(age), ["59s", "1m01s", "1h30m", "2d01h"]);
    }
}
