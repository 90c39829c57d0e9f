//! A string: its bits' density, its bits as days, or its bytes.

mod calendar;
mod density;

use maud::{Markup, html};

use super::trends;
use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::view::numbers::{bytes, exact, percent};
use crate::cli::console::view::*;
use crate::grpc::Remote;

const PAGE_BYTES: i64 = 1024;

pub async fn view(remote: &Remote, link: &Link, length: u64) -> Result<Markup> {
    let key = link.text("key");
    let bits = 8 * length;
    let count = remote.call(BitmapServiceCountRequest { key: key.into(), range: None }).await?;
    let usual = if calendar::suits(key, bits) { "calendar" } else { "density" };
    let view = link.get("view").unwrap_or(usual);
    let link = &link.with("view", view);
    let body = match view {
        "calendar" => calendar::view(remote, link).await?,
        "bytes" => bytes_view(remote, link).await?,
        _ => density::view(remote, link, bits).await?,
    };
    let views =
        [("density", "Density", None), ("calendar", "Calendar", None), ("bytes", "Bytes", None)];
    Ok(html! {
        dl.figures.card {
            (figure("Set bits", exact(count.count())))
            (noted_figure("Length in bits", exact(bits), Tone::Plain, bytes(length)))
            (figure("Density", percent(count.count() as f64 / bits.max(1) as f64)))
            @if let Some(like) = trends::of_like_keys(key) { (trends::offer(&like)) }
        }
        (tabs(link, view, &views))
        section.card { (body) }
    })
}

async fn bytes_view(remote: &Remote, link: &Link) -> Result<Markup> {
    let start = i64::from(link.parse::<u32>("start")?.unwrap_or(0));
    let request =
        GetBytesRequest { key: link.text("key").into(), start, end: Some(start + PAGE_BYTES - 1) };
    let page = remote.call(request).await?;
    let end = start as u64 + page.data.len() as u64;
    let is_whole = start == 0 && end == page.length();
    Ok(html! {
        @if is_whole { (value(&page.data, usize::MAX)) } @else { (hex(&page.data, start as usize)) }
        (pager(link, (end < page.length()).then_some(end)))
    })
}
