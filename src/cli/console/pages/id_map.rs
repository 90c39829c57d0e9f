//! An ID map's IDs.

use maud::{Markup, html};

use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::view::numbers::exact;
use crate::cli::console::view::*;
use crate::grpc::Remote;

pub async fn view(remote: &Remote, link: &Link) -> Result<Markup> {
    let key = link.text("key").to_string();
    let start = link.parse("start")?.unwrap_or(0);
    let page = remote.call(ListIdsRequest { key, start, limit: PAGE_ROWS as u64 }).await?;
    let rows = html! {
        @for (offset, id) in (start..).zip(&page.ids) { tr { td.number { (exact(offset)) } td.wide { (name(id)) } } }
    };
    Ok(html! {
        dl.figures.card { (figure("IDs", exact(page.count()))) }
        section.card { (table(&["#Offset", "ID"], rows)) (pager(link, page.next_start)) }
    })
}
