//! A stream: its entries, its groups and its delayed entries.

mod delayed;
pub mod entries;
mod groups;

use itertools::Itertools;
use maud::{Markup, html};

pub use self::entries::entry_page;
use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::view::numbers::{bytes, counted, exact, id_ms, relative_ms, rough};
use crate::cli::console::view::*;
use crate::grpc::Remote;

pub async fn view(remote: &Remote, link: &Link) -> Result<Markup> {
    let key = link.text("key").to_string();
    let info = remote.call(InfoRequest { key, ..Default::default() }).await?;
    let view = link.get("view").unwrap_or("entries");
    let body = match view {
        "groups" => groups::view(remote, link).await?,
        "delayed" => delayed::view(remote, link).await?,
        _ => entries::view(remote, link).await?,
    };
    let views = [
        ("entries", "Entries", None),
        ("groups", "Groups", info.groups),
        ("delayed", "Delayed", info.delayed),
    ];
    let end = |label, entry: &Option<Entry>| match entry {
        Some(entry) => noted_figure(
            label,
            html! { @if let Some(ms) = id_ms(&entry.id) { (relative_ms(ms)) } },
            Tone::Plain,
            entry.id.as_str(),
        ),
        None => figure(label, "–"),
    };
    Ok(html! {
        div #summary .stack data-live {
            dl.figures.card {
                (noted_figure("Entries", exact(info.length()), Tone::Plain, format!("of {} ever added", exact(info.entries_added()))))
                (noted_figure("Size", bytes(info.bytes()), Tone::Plain, "before compression"))
                (end("Oldest", &info.first_entry))
                (end("Newest", &info.last_entry))
                (retention(&info.retention.unwrap_or_default()))
            }
            (tabs(link, view, &views))
        }
        section.card { (body) }
    })
}

fn retention(retention: &Retention) -> Markup {
    let limits = [
        retention.max_age.map(|age| rough(Some(age))),
        retention.max_length.map(|length| counted(length, "entry", "entries")),
        retention.max_bytes.map(bytes),
    ];
    let rules = [
        retention.only_acknowledged.then_some("removes only what is acknowledged"),
        retention.refuse_when_full.then_some("refuses appends when full"),
    ];
    let limits = limits.into_iter().flatten().join(", ");
    let limits = if limits.is_empty() { "No limit" } else { &limits };
    noted_figure("Retention", limits, Tone::Plain, rules.into_iter().flatten().join(", "))
}
