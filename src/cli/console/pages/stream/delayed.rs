//! The entries that wait for their time.

use maud::{Markup, html};

use super::entries::LISTED_VALUE_BYTES;
use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::view::numbers::relative;
use crate::cli::console::view::*;
use crate::grpc::Remote;

pub async fn view(remote: &Remote, link: &Link) -> Result<Markup> {
    let request = ListDelayedRequest {
        key: link.text("key").into(),
        start: link.text("start").into(),
        limit: PAGE_ROWS as u64,
    };
    let page = remote.call(request).await?;
    if page.entries.is_empty() {
        return Ok(empty(
            "No delayed entries.",
            "An append with a delay or a due time waits here.",
        ));
    }
    Ok(html! {
        div {
            @for DelayedEntry { handle, due_time, entry } in page.entries {
                @let entry = entry.unwrap_or_default();
                div.entry {
                    details {
                        summary { span.due { (relative(due_time, "")) } span.id { (handle) } span.preview { (preview(&entry.fields)) } }
                        (fields(&entry.fields, LISTED_VALUE_BYTES))
                    }
                    (action_button(&link.with("handle", &handle), "cancel-delayed", "Cancel…"))
                }
            }
        }
        (pager(link, Some(&page.next_handle).filter(|it| !it.is_empty())))
    })
}
