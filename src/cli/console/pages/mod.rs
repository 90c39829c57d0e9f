//! What a GET shows. Each page is a function of its link and of the server's answers.

mod bitmap;
mod geo;
mod group;
mod id_map;
mod key;
mod keys;
mod overview;
mod partitions;
mod sketch;
mod stream;
mod trends;

pub use self::group::policy_change;
use super::link::Link;
use super::state::Console;
use super::view::Page;
use crate::api::{Quoted, Reason, Result};

pub async fn show(console: &Console, link: &Link) -> Result<Page> {
    let remote = &console.remote;
    match link.page.as_str() {
        "" => Ok(overview::page(console)),
        "keys" => keys::page(remote, link).await,
        "key" => key::page(console, link).await,
        "entry" => stream::entry_page(remote, link).await,
        "group" => group::page(console, link).await,
        "trends" => trends::page(remote, link).await,
        other => Err(Reason::NoSuchKey.error(format!("the console has no page {}", Quoted(other)))),
    }
}
