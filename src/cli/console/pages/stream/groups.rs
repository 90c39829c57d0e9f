//! A stream's groups.

use maud::{Markup, html};

use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::pages::group::dead_letter_count;
use crate::cli::console::view::numbers::exact;
use crate::cli::console::view::*;
use crate::grpc::Remote;

pub async fn view(remote: &Remote, link: &Link) -> Result<Markup> {
    let key = link.text("key");
    let page = remote
        .call(ListGroupsRequest { key: key.into(), start: link.text("start").into() })
        .await?;
    let next = page.groups.get(PAGE_ROWS).map(|it| &it.name).or(page.next_name.as_ref());
    let rows = html! {
        @for group in page.groups.iter().take(PAGE_ROWS) {
            @let to_group = Link::to_group(key, &group.name);
            tr {
                td { a href=(to_group) { (name(&group.name)) } }
                td.id { (group.last_delivered_id) }
                td.number { (exact(group.undelivered())) }
                td.number { (exact(group.in_work())) }
                td.number { (dead_letter_count(&to_group, group)) }
                td.number { (group.connected_consumers()) span.quiet { " of " (exact(group.consumers())) } }
            }
        }
    };
    let headings = ["Group", "Last delivered", "#Lag", "#Pending", "#Dead letters", "#Connected"];
    Ok(html! {
        div #groups .stack data-live {
            @if page.groups.is_empty() {
                (empty("No groups.", "XGROUP CREATE or StreamService/CreateGroup makes one."))
            } @else {
                (table(&headings, rows))
                (pager(link, next))
            }
        }
    })
}
