//! The members in view: each as a dot, or all as a heat map if there are many.

use std::collections::BTreeMap;
use std::fmt::Write;

use maud::{Markup, html};

use super::viewport::{Viewport, corner};
use crate::api::*;
use crate::cli::console::view::numbers::{counted, exact};
use crate::cli::console::view::*;
use crate::grpc::Remote;

const DOTS_MAX: usize = 1500;
const LABELS_MAX: usize = 60;
/// The least area of a heat map's cell, in pixels. This bounds how many there are.
const CELL_AREA: f64 = 24.0;

pub struct Layer {
    pub drawing: Markup,
    pub caption: Markup,
}

pub async fn layer(remote: &Remote, key: &str, viewport: &Viewport) -> Result<Layer> {
    let request = SearchRequest {
        key: key.into(),
        shape: Some(search_request::Shape::Bounds(viewport.bounds())),
        limit: DOTS_MAX as u64 + 1,
        any: true,
        with_position: true,
        ..Default::default()
    };
    let found = remote.call(request).await?;
    if found.matches.len() > DOTS_MAX || !found.next_page_token.is_empty() {
        return heat(remote, key, viewport).await;
    }
    let drawing = html! {
        g.members {
            @for member in &found.matches {
                @let [x, y] = viewport.nearest_pixel(corner(member.position)).map(|it| (it * 10.0).round() / 10.0);
                circle cx=(x) cy=(y) r="4" { title { (readable(&member.name)) } }
                @if found.matches.len() <= LABELS_MAX { text x=(x + 7.0) y=(y + 4.0) { (label(&member.name)) } }
            }
        }
    };
    let caption =
        html! { span { (counted(found.matches.len() as u64, "member", "members")) " in view" } };
    Ok(Layer { drawing, caption })
}

/// A name that is short enough for a map.
pub fn label(name: &str) -> String {
    console::truncate_str(&readable(name), 24, "…").into()
}

/// A geohash's width and height in degrees. Its bits go to the longitude and the latitude in turn.
fn cell_size(precision: u32) -> [f64; 2] {
    let bits = 5 * precision;
    [360.0 / f64::from(bits.div_ceil(2)).exp2(), 180.0 / f64::from(bits / 2).exp2()]
}

async fn heat(remote: &Remote, key: &str, viewport: &Viewport) -> Result<Layer> {
    let [[west, north], [east, south]] = viewport.corners();
    let degrees_per_pixel = (east - west) * (north - south) / (viewport.width * viewport.height);
    let is_visible = |&precision: &u32| {
        cell_size(precision).iter().product::<f64>() >= CELL_AREA * degrees_per_pixel
    };
    let precision = (1..=10).rev().find(is_visible).unwrap_or(1);
    let mut cells = Vec::new();
    let mut next = Some(String::new());
    while let Some(start) = next {
        let area = Some(count_cells_request::Area::Bounds(viewport.bounds()));
        let request =
            CountCellsRequest { key: key.into(), area, precision, start, ..Default::default() };
        let page = remote.call(request).await?;
        cells.extend(page.cells);
        next = page.next_start;
    }
    let most = cells.iter().map(CellCount::count).max().unwrap_or(1);
    let [width, height] = cell_size(precision);
    let width_pixels = width / 360.0 * viewport.world_pixels();
    // One path for each shade is far less for a browser than an element for each cell.
    let mut paths = BTreeMap::<String, String>::new();
    for cell in &cells {
        let [longitude, latitude] = corner(cell.center);
        let [x, top] = viewport.nearest_pixel([longitude, latitude + height / 2.0]);
        let [_, bottom] = viewport.nearest_pixel([longitude, latitude - height / 2.0]);
        let [left, right] = [x - width_pixels / 2.0, x + width_pixels / 2.0];
        // By the root, or one crowded cell would leave all others the palest.
        let path = paths.entry(shade((cell.count() as f64 / most as f64).sqrt())).or_default();
        _ = write!(path, "M{left:.0} {top:.0}H{right:.0}V{bottom:.0}H{left:.0}z");
    }
    let total = cells.iter().map(CellCount::count).sum();
    Ok(Layer {
        drawing: html! { g.heat { @for (class, path) in paths { path class=(class) d=(path) {} } } },
        caption: html! {
            span { (exact(total)) " members in view. Zoom in to see each." }
            (shade_legend("1", &format!("{} in a cell", exact(most))))
        },
    })
}
