//! A geo set: its map, its members and its fences.

mod fences;
mod ground;
mod map;
mod members;
mod viewport;

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::state::Console;
use crate::cli::console::view::numbers::relative;
use crate::cli::console::view::*;
use crate::grpc::Remote;

pub async fn view(console: &Console, link: &Link, count: u64) -> Result<Markup> {
    let view = match link.get("view") {
        Some(view) => view,
        None if has_positions(&console.remote, link.text("key")).await? => "map",
        None => "members",
    };
    let body = match view {
        "members" => list(&console.remote, link).await?,
        "fences" => fences::list(&console.remote, link, map::USUAL_SIZE).await?,
        _ => map::view(console, link).await?,
    };
    let views =
        [("map", "Map", None), ("members", "Members", Some(count)), ("fences", "Fences", None)];
    Ok(html! { (tabs(link, view, &views)) section.card { (body) } })
}

/// A plain sorted set has scores that are no geohashes, or as with Unix times, all in one corner of Antarctica.
async fn has_positions(remote: &Remote, key: &str) -> Result<bool> {
    let request = ListRequest { key: key.into(), reverse: true, limit: 1, ..Default::default() };
    let highest = remote.call(request).await?.members.pop().map(|it| it.score());
    Ok(highest.is_none_or(|it| it.fract() == 0.0 && (42.0..54.0).contains(&it.log2())))
}

async fn list(remote: &Remote, link: &Link) -> Result<Markup> {
    let request = ListRequest {
        key: link.text("key").into(),
        page_token: link.text("start").into(),
        limit: PAGE_ROWS as u64,
        with_details: true,
        ..Default::default()
    };
    let page = remote.call(request).await?;
    if page.members.is_empty() {
        return Ok(empty("No members.", "A set that has fences stays without them."));
    }
    let rows = html! {
        @for member in &page.members {
            @let [longitude, latitude] = viewport::corner(member.position);
            tr {
                td { a href=(link.view("map").with("member", &member.name)) { (name(&member.name)) } }
                td.number { (format!("{longitude:.5}")) }
                td.number { (format!("{latitude:.5}")) }
                td.number.quiet { (member.score()) }
                td.wide { (attributes(&member.attributes)) }
                td.number { (relative(member.observed_time, "–")) }
                td.number { (relative(member.expire_time, "never")) }
            }
        }
    };
    let headings =
        ["Member", "#Longitude", "#Latitude", "#Score", "Attributes", "#Observed", "#Expires"];
    let next = Some(&page.next_page_token).filter(|it| !it.is_empty());
    Ok(html! { (table(&headings, rows)) (pager(link, next)) })
}

fn attributes(attributes: &BTreeMap<String, String>) -> Markup {
    html! { @for (attribute, value) in attributes { span.quiet { (name(attribute)) } " " (name(value)) " \u{2002}" } }
}
