//! A geo set's fences, on the map and as a list.

use std::fmt::Write;

use geo::{Destination, Haversine, Point};
use itertools::Itertools;
use maud::{Markup, html};

use super::members::label;
use super::viewport::{Viewport, corner, wrap};
use crate::api::fence::Area;
use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::view::numbers::{meters, rough};
use crate::cli::console::view::*;
use crate::engine::{meters_per, read_geojson};
use crate::grpc::Remote;
use crate::structures::geo::Corner;

/// The pages of 1 MiB that a map reads each time it is drawn.
const PAGES_MAX: usize = 4;
const LABELS_MAX: usize = 40;

/// Rings whose longitudes go on past 180, so that each edge is drawn as it is written.
type Outline = Vec<Vec<Corner>>;

pub struct Fences {
    outlines: Vec<(String, Vec<Outline>)>,
    /// Whether any were left out for their number or size.
    pub is_partial: bool,
}

impl Fences {
    pub async fn read(remote: &Remote, key: &str) -> Result<Self> {
        let mut fences = Vec::new();
        let mut next = Some(String::new());
        for _ in 0..PAGES_MAX {
            let Some(start) = next else { break };
            let page = remote.call(ListFencesRequest { key: key.into(), start }).await?;
            fences.extend(page.fences);
            next = page.next_name;
        }
        let is_partial = next.is_some() || fences.iter().any(|it| it.area.is_none());
        let outlines = fences.into_iter().filter_map(|it| Some((it.name, outlines(&it.area?))));
        Ok(Self { outlines: outlines.collect(), is_partial })
    }

    pub fn corners(&self) -> impl Iterator<Item = Corner> {
        self.outlines.iter().flat_map(|it| it.1.iter().flatten().flatten().copied())
    }

    pub fn draw(&self, viewport: &Viewport) -> Markup {
        let mut shapes = Vec::new();
        for (name, outlines) in &self.outlines {
            for (outline, turn) in outlines.iter().cartesian_product([-360.0, 0.0, 360.0]) {
                shapes.extend(path(outline, turn, viewport).map(|shape| (name, shape)));
            }
        }
        html! {
            g.fences {
                @for (name, (path, [x, y])) in &shapes {
                    path d=(path) { title { (readable(name)) } }
                    @if shapes.len() <= LABELS_MAX { text x=(x.round()) y=(y.round() - 5.0) { (label(name)) } }
                }
            }
        }
    }
}

/// The outline's path and the middle of its top, if it is in view.
fn path(outline: &Outline, turn: f64, viewport: &Viewport) -> Option<(String, [f64; 2])> {
    let pixel = |&[longitude, latitude]: &Corner| viewport.pixel([longitude + turn, latitude]);
    let span =
        |axis: usize| outline.iter().flatten().map(|it| pixel(it)[axis]).minmax().into_option();
    let ((left, right), (top, bottom)) = span(0).zip(span(1))?;
    if right < 0.0 || left > viewport.width || bottom < 0.0 || top > viewport.height {
        return None;
    }
    let mut path = String::new();
    for ring in outline {
        path.push('M');
        let pixels = bent(ring).map(|it| pixel(&it).map(|it| (it * 2.0).round() / 2.0));
        pixels.dedup().for_each(|[x, y]| _ = write!(path, "{x} {y} "));
        path.push('z');
    }
    Some((path, [(left + right) / 2.0, top]))
}

/// An edge is straight in degrees, so a long one is a curve on this map.
fn bent(ring: &[Corner]) -> impl Iterator<Item = Corner> {
    ring.iter().circular_tuple_windows().flat_map(|(from, to)| {
        let steps = ((to[1] - from[1]).abs() * 4.0).ceil().clamp(1.0, 32.0);
        (0..steps as u32).map(move |step| {
            [0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * f64::from(step) / steps)
        })
    })
}

fn outlines(area: &Area) -> Vec<Outline> {
    match area {
        Area::Circle(circle) => {
            let center = Point::from(corner(circle.center));
            let edge =
                |step| Haversine.destination(center, f64::from(step) * 5.0, radius_m(circle));
            let mut ring = unroll((0..=72).map(|step| edge(step).into()), center.x());
            let [first, last] = [ring[0], ring[72]];
            if (first[0] - last[0]).abs() > 180.0 {
                // It goes round a pole, which is a whole side of the map.
                let pole = 90_f64.copysign(center.y());
                ring.extend([[last[0], pole], [first[0], pole]]);
            }
            vec![vec![ring]]
        }
        Area::Polygon(polygon) => {
            let near = polygon.rings().flat_map(Ring::corners).next().unwrap_or_default()[0];
            vec![polygon.rings().map(|ring| unroll(ring.corners().into_iter(), near)).collect()]
        }
        &Area::Bounds(Bounds { west, south, east, north }) => {
            let east = if west > east { east + 360.0 } else { east };
            vec![vec![vec![[west, south], [east, south], [east, north], [west, north]]]]
        }
        Area::Geojson(text) => read_geojson(text, usize::MAX).unwrap_or_default(),
    }
}

/// Has each edge take the shorter way round.
fn unroll(ring: impl Iterator<Item = Corner>, near: f64) -> Vec<Corner> {
    let step = |last: &mut f64, [longitude, latitude]: Corner| {
        *last += wrap(longitude - *last);
        Some([*last, latitude])
    };
    ring.scan(near, step).collect()
}

fn radius_m(circle: &Circle) -> f64 {
    circle.radius * meters_per(circle.unit).unwrap_or_default()
}

pub async fn list(remote: &Remote, link: &Link, size: [f64; 2]) -> Result<Markup> {
    let request =
        ListFencesRequest { key: link.text("key").into(), start: link.text("start").into() };
    let page = remote.call(request).await?;
    if page.fences.is_empty() {
        return Ok(empty(
            "No fences.",
            "GeoService/SetFences adds them, and so does `fourfold load`.",
        ));
    }
    let next = page.fences.get(PAGE_ROWS).map(|it| &it.name).or(page.next_name.as_ref());
    let rows = html! {
        @for fence in page.fences.iter().take(PAGE_ROWS) {
            @let corners = fence.area.iter().flat_map(outlines).flatten().flatten().collect_vec();
            tr {
                td { a href=(link.view("map").with("at", Viewport::around(&corners, size).at())) { (name(&fence.name)) } }
                td {
                    @match &fence.area {
                        Some(Area::Circle(circle)) => { "circle, radius " (meters(radius_m(circle))) }
                        Some(Area::Bounds(_)) => "box",
                        Some(_) => { "polygon, " (corners.len()) " positions" }
                        None => "polygon, too large to draw",
                    }
                }
                td { a href=(Link::to_key(&fence.stream_key)) { (name(&fence.stream_key)) } }
                td { @for filter in &fence.r#where { (name(&filter.attribute)) " " } }
                td.number { (meters(fence.margin)) }
                td.number { (rough(fence.dwell)) }
            }
        }
    };
    let headings = ["Fence", "Area", "Events go to", "Filters on", "#Margin", "#Dwell"];
    Ok(html! { (table(&headings, rows)) (pager(link, next)) })
}
