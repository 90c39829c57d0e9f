//! What a map has besides its data: tiles if there are any, and a grid and a scale that need no network.

use maud::{Markup, html};

use super::viewport::{TILE_PIXELS, Viewport, wrap};
use crate::cli::console::tiles::Tiles;
use crate::cli::console::view::numbers::meters;

/// The last level that most tile servers have.
const TILE_ZOOM_MAX: f64 = 19.0;
const GRID_PIXELS: f64 = 240.0;

pub fn tiles(tiles: &Tiles, viewport: &Viewport) -> Markup {
    let zoom = viewport.zoom.round().clamp(0.0, TILE_ZOOM_MAX);
    let count = zoom.exp2();
    let side = TILE_PIXELS * (viewport.zoom - zoom).exp2();
    // Each tile's number along one axis, with its first pixel.
    let along = |center: f64, pixels: f64| {
        let first = center * count - pixels / 2.0 / side;
        let numbers = first.floor() as i64..(first + pixels / side).ceil() as i64;
        numbers.map(move |number| (number, (number as f64 - first) * side))
    };
    let rows =
        along(viewport.center[1], viewport.height).filter(|it| (0..count as i64).contains(&it.0));
    // Neighbours overlap a little, or seams show between them.
    let side = format!("{:.1}", side + 0.6);
    html! {
        g.tiles {
            @for (row, y) in rows {
                @for (column, x) in along(viewport.center[0], viewport.width) {
                    image href=(tiles.url(zoom as u32, column.rem_euclid(count as i64), row))
                        x=(format!("{x:.1}")) y=(format!("{y:.1}")) width=(side) height=(side) {}
                }
            }
        }
    }
}

/// The largest of 1, 2, 5, 10 and so on that is at most `most`.
fn round_down(most: f64) -> f64 {
    let decade = 10_f64.powf(most.log10().floor());
    [5.0, 2.0].map(|it| it * decade).into_iter().find(|&it| it <= most).unwrap_or(decade)
}

pub fn grid(viewport: &Viewport) -> Markup {
    let [[west, north], [east, south]] = viewport.corners();
    let step = |degrees: f64, pixels: f64| round_down(degrees * GRID_PIXELS / pixels).min(30.0);
    let lines = |from: f64, to: f64, step: f64| {
        ((from / step).ceil() as i64..=(to / step).floor() as i64).map(move |it| it as f64 * step)
    };
    let label = |degrees: f64, step: f64, [positive, negative]: [char; 2]| {
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        format!("{:.decimals$}°{}", degrees.abs(), if degrees < 0.0 { negative } else { positive })
    };
    let across = step(east - west, viewport.width);
    let down = step(north - south, viewport.height);
    html! {
        g.grid {
            @for longitude in lines(west, east, across) {
                @let x = viewport.pixel([longitude, 0.0])[0].round();
                line x1=(x) x2=(x) y2=(viewport.height) {}
                text x=(x + 4.0) y="14" { (label(wrap(longitude), across, ['E', 'W'])) }
            }
            @for latitude in lines(south, north, down) {
                @let y = viewport.pixel([0.0, latitude])[1].round();
                line y1=(y) y2=(y) x2=(viewport.width) {}
                @if (32.0..viewport.height - 40.0).contains(&y) {
                    text x="4" y=(y - 4.0) { (label(latitude, down, ['N', 'S'])) }
                }
            }
        }
    }
}

pub fn scale(viewport: &Viewport) -> Markup {
    let length_m = round_down(140.0 * viewport.meters_per_pixel());
    let y = viewport.height - 12.0;
    html! {
        g.scale {
            path d=(format!("M12 {}v5h{:.0}v-5", y - 5.0, length_m / viewport.meters_per_pixel())) {}
            text x="17" y=(y - 5.0) { (meters(length_m)) }
        }
    }
}
