//! A bitmap with a bit for each day, as a year's calendar with its streaks.

use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use maud::{Markup, html};

use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::pages::trends::days::numbers;
use crate::cli::console::view::numbers::counted;
use crate::cli::console::view::*;
use crate::grpc::Remote;

const DAY_SIDE: i64 = 20;
/// Room for the names of the weekdays and the months.
const LEFT: i64 = 34;
const TOP: i64 = 20;
const YEARS: std::ops::RangeInclusive<i16> = 1970..=2199;

/// Whether the key looks like one user's year or month.
pub fn suits(key: &str, bits: u64) -> bool {
    bits <= 368 && named_period(key).is_some()
}

/// The first day of the year or month with which a name's numbers end: 2026, 2026-05 or 202605.
fn named_period(key: &str) -> Option<Date> {
    let (year, month) = match numbers(key)[..] {
        [.., year] if year.len() == 4 => (year, "1"),
        [.., digits] if digits.len() == 6 => digits.split_at(4),
        [.., year, month] if year.len() == 4 && month.len() <= 2 => (year, month),
        _ => return None,
    };
    Date::new(year.parse().ok().filter(|year| YEARS.contains(year))?, month.parse().ok()?, 1).ok()
}

pub async fn view(remote: &Remote, link: &Link) -> Result<Markup> {
    let key = link.text("key");
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    let first_day = link.parse("first_day")?.or(named_period(key)).unwrap_or(today.first_of_year());
    let year = link.parse("year")?.unwrap_or(first_day.year());
    if !YEARS.contains(&year) || !YEARS.contains(&first_day.year()) {
        return Err(Error::invalid("the year", "must be from 1970 to 2199"));
    }
    let offset = |day: Date| u64::try_from((day - first_day).get_days()).ok();
    let request = ListBitsRequest {
        source: Some(list_bits_request::Source::Key(key.into())),
        start: offset(date(year, 1, 1)).unwrap_or(0),
        end: Some(offset(date(year, 12, 31)).unwrap_or(0)),
        ..Default::default()
    };
    let set = remote.call(request).await?.offsets;
    let is_set = |day: Date| offset(day).map(|offset| set.binary_search(&offset).is_ok());
    let longest = runs(remote, key, None).await?.longest.unwrap_or_default();
    let current = current_streak(remote, key, offset(today)).await?;
    let days = date(year, 1, 1).series(Span::new().days(1)).take_while(|day| day.year() == year);
    let count = days.clone().filter(|&day| is_set(day) == Some(true)).count();
    let in_year = |year: i16| link.with("first_day", first_day).with("year", year);
    Ok(html! {
        form.row method="post" action=(link.base()) {
            label { span { "Bit 0 is the day" } input type="date" name="first_day" value=(first_day) required; }
            button { "Show" }
            span.spacer {}
            @if year > first_day.year() { a.button rel="prev" href=(in_year(year - 1)) { "‹ " (year - 1) } }
            a.button rel="next" href=(in_year(year + 1)) { (year + 1) " ›" }
        }
        dl.figures {
            (figure(&format!("Days set in {year}"), count))
            (streak("Longest streak", longest, first_day))
            (streak("Current streak", current, first_day))
        }
        svg.calendar viewBox={ "0 0 " (LEFT + 54 * DAY_SIDE) " " (TOP + 7 * DAY_SIDE) } role="img"
            aria-label={ "The days of " (year) } {
            @for (row, weekday) in [(0, "Mon"), (2, "Wed"), (4, "Fri"), (6, "Sun")] {
                text x="0" y=(TOP + row * DAY_SIDE + 13) { (weekday) }
            }
            @for day in days {
                @let is_longest = offset(day).is_some_and(|it| (longest.start()..longest.start() + longest.length()).contains(&it));
                (draw(day, is_set(day), is_longest, day == today))
            }
        }
        p.caption {
            span { "Days are in UTC. Today has a border." }
            span.shades { i.shade4 {} "set" i.shade7 {} "the longest streak" }
        }
    })
}

async fn runs(remote: &Remote, key: &str, end: Option<u64>) -> Result<RunsResponse> {
    remote.call(RunsRequest { key: key.into(), start: 0, end }).await
}

/// A streak up to yesterday still stands, since today may yet be set.
async fn current_streak(remote: &Remote, key: &str, today: Option<u64>) -> Result<Run> {
    for end in today.into_iter().chain(today.and_then(|today| today.checked_sub(1))) {
        if let Some(run) = runs(remote, key, Some(end)).await?.current.filter(|it| it.length() > 0)
        {
            return Ok(run);
        }
    }
    Ok(Run::default())
}

fn streak(label: &str, run: Run, first_day: Date) -> Markup {
    let day = |offset: u64| first_day.checked_add(Span::new().try_days(offset as i64).ok()?).ok();
    let dates = run.start.and_then(|start| Some((day(start)?, day(start + run.length() - 1)?)));
    let note = dates.map(|(first, last)| format!("{first} to {last}")).unwrap_or_default();
    noted_figure(label, counted(run.length(), "day", "days"), Tone::Plain, note)
}

/// `is_set` is `None` before the first day.
fn draw(day: Date, is_set: Option<bool>, is_longest: bool, is_today: bool) -> Markup {
    let weekday = |day: Date| i64::from(day.weekday().to_monday_zero_offset());
    let week = (i64::from(day.day_of_year()) - 1 + weekday(day.first_of_year())) / 7;
    let x = LEFT + week * DAY_SIDE;
    let (class, word) = match is_set {
        None => ("absent", "before bit 0"),
        Some(false) => ("shade0", "clear"),
        Some(true) => (if is_longest { "shade7" } else { "shade4" }, "set"),
    };
    html! {
        @if day.day() == 1 { text x=(x) y="12" { (day.strftime("%b")) } }
        rect.(class).today[is_today] x=(x) y=(TOP + weekday(day) * DAY_SIDE) width=(DAY_SIDE - 3) height=(DAY_SIDE - 3) rx="3" {
            title { (day.strftime("%a %F")) ": " (word) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_say_when_its_bits_begin() {
        let first_day = |key| named_period(key).map(|it| it.to_string()).unwrap_or_default();
        let keys =
            ["u:42:2026", "u:1999:202605", "u:42:2026-5", "u:42", "u:9000", "all:2026-05-12"];
        assert_eq!(keys.map(first_day), ["2026-01-01", "2026-05-01", "2026-05-01", "", "", ""]);
    }
}
