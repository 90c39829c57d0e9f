//! A stream's entries, newest first or from a time on.

use maud::{Markup, html};

use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::typed;
use crate::cli::console::view::numbers::{format_time, id_ms};
use crate::cli::console::view::*;
use crate::grpc::Remote;

/// A list shows this much of a value, and the entry's own page shows all.
pub const LISTED_VALUE_BYTES: usize = 2048;

pub async fn view(remote: &Remote, link: &Link) -> Result<Markup> {
    let key = link.text("key");
    let since = link.parse_with("since", typed::first_id)?;
    let start = link.text("start").to_string();
    let is_live = since.is_none() && start.is_empty();
    let request = RangeRequest { key: key.into(), limit: PAGE_ROWS as u64, ..Default::default() };
    let request = match since {
        Some(since) => {
            RangeRequest { start: if start.is_empty() { since.into() } else { start }, ..request }
        }
        None => RangeRequest { end: start, reverse: true, ..request },
    };
    let order = if request.reverse { "Newest first" } else { "Oldest first" };
    let page = remote.call(request).await?;
    Ok(html! {
        form.row method="post" action=(link.base()) {
            (input(link, "since", "From a time or an ID", "10m ago, or 2026-05-12 09:00"))
            button { "Show" }
            @if !is_live { a.button href=(link.base()) { "Back to live" } }
            span.spacer {}
            span.quiet { (order) @if is_live { ", as they arrive" } ". Times are those in the IDs, in UTC." }
        }
        div #entries .stack data-live[is_live] {
            div {
                @for entry in &page.entries {
                    div.entry { (row(key, entry)) }
                }
            }
            @if page.entries.is_empty() && is_live {
                (empty("The stream is empty.", "New entries will show here as they arrive."))
            } @else if page.entries.is_empty() {
                (empty("No entries from there on.", ""))
            }
            (pager(link, Some(&page.next_id).filter(|it| !it.is_empty())))
        }
    })
}

/// One line, which opens to show the fields.
fn row(key: &str, entry: &Entry) -> Markup {
    html! {
        details {
            summary { (added(&entry.id)) span.id { (entry.id) } span.preview { (preview(&entry.fields)) } }
            (fields(&entry.fields, LISTED_VALUE_BYTES))
            p { a href=(Link::to_entry(key, &entry.id)) { "Open on its own page" } }
        }
    }
}

fn added(id: &str) -> Markup {
    html! { time { (id_ms(id).map(|ms| format_time(ms, "%F %T")).unwrap_or_default()) } }
}

pub async fn entry_page(remote: &Remote, link: &Link) -> Result<Page> {
    let (key, id) = (link.text("key"), link.text("id"));
    let request = RangeRequest {
        key: key.into(),
        start: id.into(),
        end: id.into(),
        limit: 1,
        reverse: false,
    };
    let missing = || Reason::NoSuchKey.error(format!("the stream has no entry {}", Quoted(id)));
    let entry = remote.call(request).await?.entries.pop().ok_or_else(missing)?;
    let body = html! { section.card { (fields(&entry.fields, usize::MAX)) } };
    let tools = html! { span.quiet { (added(&entry.id)) " UTC" } };
    Ok(Page { tools, ..Page::under_key(key, &entry.id, body) })
}
