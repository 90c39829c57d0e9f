//! The bitmaps and sketches that match a pattern, as one series of days.

pub mod days;
mod retention;

use std::time::Duration;

use itertools::Itertools;
use maud::{Markup, html};

use self::days::{DAYS_MAX, Days};
use super::keys::scan;
use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::view::chart::{Bar, bar_chart};
use crate::cli::console::view::numbers::exact;
use crate::cli::console::view::*;
use crate::grpc::Remote;

const SEARCH_TIME: Duration = Duration::from_secs(20);
const KEYS_MAX: usize = 10_000;

pub async fn page(remote: &Remote, link: &Link) -> Result<Page> {
    let pattern = link.text("pattern").trim();
    let body = html! {
        form.row.card action=(Link::to("trends")) {
            (input(link, "pattern", "Keys, one for each day", "signins:2026-*"))
            button.primary { "Chart" }
        }
        @if pattern.is_empty() {
            section.card {
                (empty("Give a pattern that matches a bitmap or a HyperLogLog for each day.",
                    "Keys go by the dates in their names, or else by name."))
            }
        } @else {
            (charts(remote, pattern, SEARCH_TIME).await?)
        }
    };
    Ok(Page::new(Section::Trends, "Trends", body))
}

/// The page for the keys that differ from this one only in their final date or number.
pub fn of_like_keys(key: &str) -> Option<Link> {
    let stem = key.trim_end_matches(|char: char| char.is_ascii_digit() || char == '-');
    let is_plain = !stem.is_empty() && !stem.contains(['*', '?', '[', '\\']);
    (is_plain && stem != key).then(|| Link::to("trends").with("pattern", format!("{stem}*")))
}

pub async fn charts(remote: &Remote, pattern: &str, search_time: Duration) -> Result<Markup> {
    let request = KeyServiceScanRequest {
        pattern: scan::pattern(pattern),
        r#type: KeyType::String.into(),
        ..Default::default()
    };
    let found = scan::search(remote, request, KEYS_MAX, search_time).await?;
    // A part of the keys would make a chart with holes that are not in the data.
    if found.cursor.is_some() {
        let cause = if found.keys.len() >= KEYS_MAX {
            format!("Over {} keys match. Give a narrower pattern.", exact(KEYS_MAX as u64))
        } else {
            format!("The search did not get through all keys in {} s.", search_time.as_secs())
        };
        return Ok(html! { section.card { (empty("There is no chart.", cause)) } });
    }
    let (sketches, bitmaps): (Vec<_>, Vec<_>) =
        found.keys.into_iter().partition(|it| it.1.hyperloglog);
    let arrange = |keys: Vec<(String, _)>| days::arrange(keys.into_iter().map(|it| it.0).collect());
    let (sketches, bitmaps) = (arrange(sketches), arrange(bitmaps));
    Ok(html! {
        @if !bitmaps.days.is_empty() { (bitmap_charts(remote, &bitmaps).await?) }
        @if !sketches.days.is_empty() { (sketch_charts(remote, &sketches).await?) }
        @if bitmaps.days.len().max(sketches.days.len()) == DAYS_MAX { p.quiet { "A chart has the last " (DAYS_MAX) " at most." } }
        @if bitmaps.days.is_empty() && sketches.days.is_empty() {
            section.card { (empty("No bitmap or HyperLogLog matches.", "In a pattern, * stands for any text.")) }
        }
    })
}

async fn bitmap_charts(remote: &Remote, days: &Days) -> Result<Markup> {
    let mut bars = Vec::new();
    for day in &days.days {
        let count = match day.key.clone() {
            Some(key) => remote.call(BitmapServiceCountRequest { key, range: None }).await?.count,
            None => None,
        };
        bars.push(Bar { label: readable(&day.label), count, bounds: None });
    }
    let counts = bars.iter().map(|bar| bar.count).collect_vec();
    Ok(html! { (bar_chart("Set bits", &bars)) (retention::view(remote, days, &counts).await?) })
}

async fn sketch_charts(remote: &Remote, days: &Days) -> Result<Markup> {
    let keys = days.days.iter().filter_map(|day| day.key.clone()).collect_vec();
    let union = remote.call(HyperLogLogServiceCountRequest { keys: keys.clone() }).await?;
    let counts = remote.call(CountEachRequest { keys }).await?.counts;
    let bars = days.days.iter().map(|day| {
        let count = counts.iter().find(|it| Some(&it.key) == day.key.as_ref());
        Bar {
            label: readable(&day.label),
            count: count.map(KeyCount::count),
            bounds: count.map(|it| (it.lower(), it.upper())),
        }
    });
    Ok(html! {
        (bar_chart("Distinct elements, with 95% bounds", &bars.collect_vec()))
        dl.figures.card { (estimate(&format!("Distinct in all {} keys together", counts.len()), &union)) }
    })
}

pub fn estimate(label: &str, count: &HyperLogLogServiceCountResponse) -> Markup {
    let bounds = format!("{} to {}, 95% of the time", exact(count.lower()), exact(count.upper()));
    noted_figure(label, exact(count.count()), Tone::Plain, bounds)
}

/// A link from `of_like_keys`, among a key's figures.
pub fn offer(like: &Link) -> Markup {
    html! { div.offer { dt { "Trends" } dd.note { a href=(like) { "Chart " (name(like.text("pattern"))) } } } }
}
