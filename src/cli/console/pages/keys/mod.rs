//! The list of keys.

pub mod scan;

use std::time::Duration;

use maud::{Markup, html};

use self::scan::Found;
use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::view::numbers::{bytes, counted, exact, relative};
use crate::cli::console::view::*;
use crate::grpc::Remote;

const SEARCH_TIME: Duration = Duration::from_millis(1500);

const TYPES: [(KeyType, &str); 5] = [
    (KeyType::Unspecified, "Any"),
    (KeyType::Stream, "Streams"),
    (KeyType::Geo, "Geo sets"),
    (KeyType::String, "Bitmaps and sketches"),
    (KeyType::IdMap, "ID maps"),
];

pub async fn page(remote: &Remote, link: &Link) -> Result<Page> {
    let view = link.get("view").unwrap_or("search");
    let list = match view {
        "largest" => largest(remote).await?,
        _ => search(remote, link).await?,
    };
    let body = html! {
        (tabs(link, view, &[("search", "Search", None), ("largest", "Largest", None)]))
        section.card { (list) }
    };
    // Only a token that may read every key may count them.
    let count = remote.call(KeyServiceCountRequest {}).await.ok();
    let tools = html! {
        @if let Some(count) = count {
            span.quiet { (counted(count.count(), "key", "keys")) ", " (exact(count.expiring())) " with an expiry" }
        }
    };
    Ok(Page { tools, ..Page::new(Section::Keys, "Keys", body) })
}

async fn search(remote: &Remote, link: &Link) -> Result<Markup> {
    let text = link.text("pattern").trim();
    let request = KeyServiceScanRequest {
        cursor: link.parse("start")?.unwrap_or(0),
        pattern: scan::pattern(text),
        r#type: link.parse("type")?.unwrap_or(0),
        limit: 0,
    };
    let wanted_type = request.r#type();
    let Found { mut keys, cursor } = scan::search(remote, request, PAGE_ROWS, SEARCH_TIME).await?;
    keys.sort_by(|a, b| a.0.cmp(&b.0));
    if !text.is_empty() {
        // The key of just this name comes first, wherever the scan would meet it.
        keys.retain(|(key, _)| key != text);
        if link.get("start").is_none() {
            let same = scan::describe(remote, vec![text.into()]).await.unwrap_or_default();
            let is_wanted =
                |it: &KeyDescription| [KeyType::Unspecified, it.r#type()].contains(&wanted_type);
            keys.splice(..0, same.into_iter().filter(|it| is_wanted(&it.1)));
        }
    }
    Ok(html! {
        form.row action=(Link::to("keys")) {
            (input(link, "pattern", "Name contains, or glob", "orders:*"))
            label {
                span { "Type" }
                select name="type" {
                    @for (kind, title) in TYPES { option value=(kind as i32) selected[kind == wanted_type] { (title) } }
                }
            }
            button.primary { "Search" }
            @if text.contains('*') {
                a.button href=(Link::to("trends").with("pattern", text)) { "Chart these keys" }
            }
        }
        @if !keys.is_empty() {
            (key_table(&keys))
        } @else if let Some(cursor) = cursor {
            (empty("No match so far.", html! {
                a href=(link.with("start", cursor)) data-follow { "The search goes on among the other keys…" }
            }))
        } @else if link.get("start").is_some() {
            (empty("No more keys match.", "The search has looked at every key."))
        } @else {
            (empty("No keys match.", "The search has looked at every key that the console's token may read."))
        }
        (pager(link, cursor))
    })
}

async fn largest(remote: &Remote) -> Result<Markup> {
    let request = OverviewRequest { keys: PAGE_ROWS as u32, ..Default::default() };
    let overview: OverviewResponse = remote.unary("AdminService/Overview", request).await?;
    let names = overview.keys.iter().map(|it| it.key.clone()).collect();
    let keys = match scan::describe(remote, names).await {
        // A token that may only monitor a key gets the sizes alone.
        Err(error) if error.reason == Reason::PermissionDenied => {
            overview.keys.into_iter().map(sizes).collect()
        }
        described => described?,
    };
    Ok(html! {
        @if keys.is_empty() {
            (empty("No keys.", "A key shows here if the console's token has monitor on it."))
        } @else {
            (key_table(&keys))
        }
        @if overview.keys_sampled { p.quiet { "These are the largest of about a million keys that were looked at." } }
    })
}

fn sizes(
    KeyOverview { key, r#type, memory_bytes, entry_bytes }: KeyOverview,
) -> (String, KeyDescription) {
    (key, KeyDescription { r#type, memory_bytes, entry_bytes, ..Default::default() })
}

fn key_table(keys: &[(String, KeyDescription)]) -> Markup {
    let rows = html! {
        @for (key, described) in keys {
            tr {
                td.wide { a href=(Link::to_key(key)) { (name(key)) } }
                td { (type_badge(described)) }
                td.number { @if described.length.is_some() { (length(described)) } }
                td.number { (bytes(described.memory_bytes())) }
                td.number { (described.entry_bytes.map(bytes).unwrap_or_default()) }
                td.number { @if described.length.is_some() { (relative(described.expire_time, "never")) } }
            }
        }
    };
    table(&["Key", "Type", "#Length", "#Memory", "#Entries on disk", "#Expires"], rows)
}

pub fn type_badge(key: &KeyDescription) -> Markup {
    let (class, word) = match key.r#type() {
        KeyType::String if key.length.is_none() => ("plain", "string"),
        KeyType::String if key.hyperloglog => ("sketch", "HyperLogLog"),
        KeyType::String => ("bitmap", "bitmap"),
        KeyType::Geo => ("geo", "geo set"),
        KeyType::Stream => ("stream", "stream"),
        KeyType::IdMap => ("plain", "ID map"),
        KeyType::Unspecified => ("plain", "unknown"),
    };
    html! { span class={ "badge " (class) } { (word) } }
}

fn length(key: &KeyDescription) -> String {
    match key.r#type() {
        KeyType::Geo => counted(key.length(), "member", "members"),
        KeyType::Stream => counted(key.length(), "entry", "entries"),
        KeyType::IdMap => counted(key.length(), "ID", "IDs"),
        KeyType::String | KeyType::Unspecified => bytes(key.length()),
    }
}
