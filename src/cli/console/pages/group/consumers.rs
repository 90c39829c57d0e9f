//! A group's consumers, with those that hold most first.

use maud::{Markup, html};

use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::view::numbers::{exact, relative};
use crate::cli::console::view::*;
use crate::cli::lists;
use crate::grpc::Remote;

pub async fn view(remote: &Remote, link: &Link) -> Result<Markup> {
    let consumers = lists::consumers(remote, link.text("key"), link.text("group")).await?;
    let most = consumers.first().map_or(0, ConsumerInfo::pending).max(1);
    let start = link.parse("start")?.unwrap_or(0).min(consumers.len());
    let end = consumers.len().min(start + PAGE_ROWS);
    let rows = html! { @for consumer in &consumers[start..end] { (row(link, consumer, most)) } };
    Ok(html! {
        div #consumers .stack data-live {
            @if consumers.is_empty() {
                (empty("No consumers.", "One appears when it first reads from the group."))
            } @else {
                (table(&["Consumer", "State", "#Holds", "#Last entry", "#Last seen", ""], rows))
            }
            (pager(link, (end < consumers.len()).then_some(end)))
        }
    })
}

fn row(link: &Link, consumer: &ConsumerInfo, most: u64) -> Markup {
    let held = consumer.pending();
    // One that polls is not connected between its calls.
    let is_recent =
        consumer.idle.and_then(time::duration_ms).is_some_and(|ms| ms < ACTIVE_MS as i64);
    html! {
        tr {
            td { (name(&consumer.name)) }
            td {
                @if consumer.connected() { (badge(Tone::Good, "connected")) }
                @else if is_recent { (badge(Tone::Plain, "seen lately")) }
                @else { (badge(Tone::Bad.when(held > 0), "away")) }
            }
            td.number {
                @if held > 0 {
                    (share_bar(held as f64 / most as f64))
                    a.held href=(link.view("pending").with("consumer", &consumer.name)) { (exact(held)) }
                } @else { span.quiet { "0" } }
            }
            td.number { (relative(consumer.active_time, "never")) }
            td.number { (relative(consumer.seen_time, "never")) }
            td.number { (action_button(&link.base().with("consumer", &consumer.name), "delete-consumer", "Remove…")) }
        }
    }
}
