//! One key: what every type shows, around its family's own view.

use maud::html;

use super::{bitmap, geo, id_map, keys, sketch, stream};
use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::state::Console;
use crate::cli::console::view::numbers::{bytes, relative};
use crate::cli::console::view::*;

pub async fn page(console: &Console, link: &Link) -> Result<Page> {
    let remote = &console.remote;
    let key = link.text("key");
    let missing = || Reason::NoSuchKey.error(format!("there is no key {}", Quoted(key)));
    let (_, described) =
        keys::scan::describe(remote, vec![key.into()]).await?.pop().ok_or_else(missing)?;
    let body = match described.r#type() {
        KeyType::Stream => stream::view(remote, link).await?,
        KeyType::Geo => geo::view(console, link, described.length()).await?,
        KeyType::IdMap => id_map::view(remote, link).await?,
        KeyType::String if described.hyperloglog => sketch::view(remote, key).await?,
        KeyType::String => bitmap::view(remote, link, described.length()).await?,
        KeyType::Unspecified => return Err(missing()),
    };
    let tools = html! {
        (keys::type_badge(&described))
        span.quiet {
            (bytes(described.memory_bytes())) " in memory"
            @if described.expire_time.is_some() { ", expires " (relative(described.expire_time, "")) }
        }
        span.spacer {}
        (action_button(&link.base(), "delete-key", "Delete…"))
    };
    let parents = vec![("Keys".into(), Link::to("keys"))];
    Ok(Page { parents, tools, ..Page::new(Section::Keys, key, body) })
}
