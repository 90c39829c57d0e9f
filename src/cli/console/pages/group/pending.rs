//! A group's pending entries: those in work, or those that wait their turn.

use maud::{Markup, html};

use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::view::numbers::{relative, rough};
use crate::cli::console::view::*;
use crate::grpc::Remote;

/// The server lists both kinds together, so one page of ours reads up to this many of its pages.
const PAGES_MAX: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    InWork,
    HeldBack,
}

pub async fn view(remote: &Remote, link: &Link, wanted: Wanted) -> Result<Markup> {
    let key = link.text("key");
    let (entries, next) = read(remote, link, wanted).await?;
    let rows = html! {
        @for entry in &entries {
            tr {
                td.id { a href=(Link::to_entry(key, &entry.id)) { (entry.id) } }
                td { (stage(entry.stage())) }
                td { @if let Some(consumer) = &entry.consumer { a href=(link.base().with("consumer", consumer)) { (name(consumer)) } } }
                td.number { (rough(entry.idle)) }
                td.number { (entry.deliveries()) }
                td.number { (entry.failures) }
                td.number { (relative(entry.due_time, "–")) }
                td { @if !entry.reason.is_empty() { (name(&entry.reason)) } }
            }
        }
    };
    let headings =
        ["Entry", "Stage", "Consumer", "#Idle", "#Deliveries", "#Failures", "#Due", "Last reason"];
    Ok(html! {
        @if let Some(consumer) = link.get("consumer") {
            p { "Only those that " b { (name(consumer)) } " holds. " a href=(link.base()) { "Show all" } }
        }
        @if !entries.is_empty() {
            (table(&headings, rows))
        } @else if let Some(next) = &next {
            (empty("None so far.", html! { a href=(link.with("start", next)) data-follow { "The search goes on…" } }))
        } @else if wanted == Wanted::HeldBack {
            (empty("Nothing is held back.", "With a policy that orders by a field, an entry waits here for the earlier ones with its value."))
        } @else {
            (empty("Nothing is pending.", "An entry is pending from its delivery until it is acknowledged."))
        }
        (pager(link, next))
    })
}

async fn read(
    remote: &Remote,
    link: &Link,
    wanted: Wanted,
) -> Result<(Vec<PendingEntry>, Option<String>)> {
    let mut request = ListPendingRequest {
        key: link.text("key").into(),
        group: link.text("group").into(),
        consumer: link.get("consumer").map(String::from),
        start: link.text("start").into(),
        limit: 4 * PAGE_ROWS as u64,
        ..Default::default()
    };
    let is_wanted =
        |it: &PendingEntry| (it.stage() == PendingStage::HeldBack) == (wanted == Wanted::HeldBack);
    let mut entries = Vec::new();
    for _ in 0..PAGES_MAX {
        let page = remote.call(request.clone()).await?;
        entries.extend(page.entries.into_iter().filter(is_wanted));
        if let Some(next) = entries.get(PAGE_ROWS).map(|it| it.id.clone()) {
            entries.truncate(PAGE_ROWS);
            return Ok((entries, Some(next)));
        }
        if page.next_id.is_empty() {
            return Ok((entries, None));
        }
        request.start = page.next_id;
        request.limit *= 2;
    }
    Ok((entries, Some(request.start)))
}

fn stage(stage: PendingStage) -> Markup {
    match stage {
        PendingStage::Delivered => badge(Tone::Good, "delivered"),
        PendingStage::Nacked => badge(Tone::Warning, "waits for a claim"),
        PendingStage::Resting => badge(Tone::Warning, "backing off"),
        PendingStage::Ready => badge(Tone::Plain, "waits for a consumer"),
        PendingStage::HeldBack => badge(Tone::Plain, "held back"),
        PendingStage::Doomed => badge(Tone::Bad, "waits for the dead-letter stream"),
        PendingStage::Unspecified => badge(Tone::Plain, "unknown"),
    }
}
