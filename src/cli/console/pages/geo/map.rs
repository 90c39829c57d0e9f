//! The map, and the list of the members nearest to a point of it.

use maud::{Markup, html};

use super::fences::Fences;
use super::viewport::{Viewport, ZOOM_MAX, corner, numbers, place, wrap};
use super::{ground, members};
use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::state::Console;
use crate::cli::console::typed;
use crate::cli::console::view::numbers::meters;
use crate::cli::console::view::*;
use crate::grpc::Remote;
use crate::structures::geo::{Corner, LATITUDE_LIMIT};

/// Until the script has said what room there is.
pub const USUAL_SIZE: [f64; 2] = [880.0, 560.0];
/// A scan goes by hashes, so its first members are a fair sample of where the set is.
const SAMPLE: u64 = 500;
const NEAREST: u64 = 10;

pub async fn view(console: &Console, link: &Link) -> Result<Markup> {
    let remote = &console.remote;
    let key = link.text("key");
    let size = numbers(link, "size")?.unwrap_or(USUAL_SIZE).map(|it| it.clamp(200.0, 2000.0));
    let fences = Fences::read(remote, key).await?;
    let wanted = link.text("member");
    let member = locate(remote, key, wanted).await?;
    let near = numbers(link, "near")?.or(member);
    let near = near.map(|[x, y]| [wrap(x), y.clamp(-LATITUDE_LIMIT, LATITUDE_LIMIT)]);
    let viewport = match (numbers(link, "at")?, member) {
        (Some([longitude, latitude, zoom]), _) => {
            Viewport::new(place([longitude, latitude]), zoom, size)
        }
        (None, Some(member)) => Viewport::around(&[member], size),
        (None, None) => Viewport::around(&sample(remote, key, &fences).await?, size),
    };
    let layer = members::layer(remote, key, &viewport).await?;
    let nearest = nearest(remote, key, near).await?;
    Ok(html! {
        @if !wanted.is_empty() && member.is_none() {
            p.banner.warning role="alert" { "The set has no member " (name(wanted)) "." }
        }
        div.map-layout {
            div {
                div #map tabindex="0" role="application" data-zoom-max=(ZOOM_MAX)
                    aria-label="Map. Arrows move it, plus and minus zoom, and Enter finds the members nearest to its middle." {
                    svg #map-drawing width=(size[0]) height=(size[1]) data-at=(viewport.at()) data-redrawn {
                        @if let Some(tiles) = &console.tiles { (ground::tiles(tiles, &viewport)) }
                        (layer.drawing)
                        (ground::grid(&viewport))
                        (fences.draw(&viewport))
                        @if let Some(near) = near { (draw_nearest(near, &nearest, &viewport)) }
                        (ground::scale(&viewport))
                    }
                    div.zoom {
                        button type="button" data-zoom="1" aria-label="Zoom in" { "+" }
                        button type="button" data-zoom="-1" aria-label="Zoom out" { "−" }
                    }
                    @if let Some(credit) = &console.tile_credit { span.credit { (credit) } }
                }
                p #map-caption .caption role="status" data-redrawn {
                    (layer.caption)
                    @if fences.is_partial { span { "Some fences are too many or too large to draw." } }
                }
            }
            aside {
                form.row method="post" action=(link.base()) {
                    (input(link, "member", "Go to a member", "its name"))
                    button { "Go" }
                    a.button href=(link.base()) { "Fit all" }
                }
                div #nearest data-redrawn { (list_nearest(near, &nearest)) }
            }
        }
    })
}

async fn locate(remote: &Remote, key: &str, name: &str) -> Result<Option<Corner>> {
    if name.is_empty() {
        return Ok(None);
    }
    // As a link gives it, and as it is pasted from a page.
    let names = vec![name.into(), typed::name(name.trim())];
    let found = remote.call(GetRequest { key: key.into(), names, with_attributes: false }).await?;
    Ok(found.locations.iter().find(|it| it.position.is_some()).map(|it| corner(it.position)))
}

async fn sample(remote: &Remote, key: &str, fences: &Fences) -> Result<Vec<Corner>> {
    let request = GeoServiceScanRequest { key: key.into(), limit: SAMPLE, ..Default::default() };
    let members = remote.call(request).await?.members;
    // With few members, there is room for the fences too.
    let fenced = (members.len() < SAMPLE as usize).then(|| fences.corners()).into_iter().flatten();
    Ok(members.iter().map(|it| corner(it.position)).chain(fenced).collect())
}

async fn nearest(remote: &Remote, key: &str, near: Option<Corner>) -> Result<Vec<Match>> {
    let Some([longitude, latitude]) = near else { return Ok(Vec::new()) };
    let from = Position { longitude: Some(longitude), latitude: Some(latitude) };
    let request = SearchRequest {
        key: key.into(),
        center: Some(search_request::Center::FromPosition(from)),
        limit: NEAREST,
        with_position: true,
        with_attributes: true,
        ..Default::default()
    };
    Ok(remote.call(request).await?.matches)
}

fn draw_nearest(near: Corner, nearest: &[Match], viewport: &Viewport) -> Markup {
    let pixel = |corner| viewport.nearest_pixel(corner).map(f64::round);
    let [from_x, from_y] = pixel(near);
    let found = nearest.iter().map(|it| pixel(corner(it.position)));
    html! {
        g.nearest {
            @for [x, y] in found.clone() { line x1=(from_x) y1=(from_y) x2=(x) y2=(y) {} }
            @for (place, [x, y]) in found.enumerate().rev() {
                circle cx=(x) cy=(y) r="9" {}
                text x=(x) y=(y + 3.5) { (place + 1) }
            }
            path d=(format!("M{} {from_y}h14m-7-7v14", from_x - 7.0)) {}
        }
    }
}

fn list_nearest(near: Option<Corner>, nearest: &[Match]) -> Markup {
    let Some([longitude, latitude]) = near else {
        return empty(
            "Click the map to find the nearest.",
            "Drag to move, and scroll to zoom. With the map in focus: arrows, +, − and Enter.",
        );
    };
    html! {
        h2 { "Nearest to " (format!("{longitude:.5}, {latitude:.5}")) }
        @if nearest.is_empty() { (empty("The set has no members.", "")) }
        ol.nearest {
            @for found in nearest {
                li {
                    (name(&found.name))
                    span.number { (meters(found.distance())) }
                    @if !found.attributes.is_empty() { small { (super::attributes(&found.attributes)) } }
                }
            }
        }
    }
}
