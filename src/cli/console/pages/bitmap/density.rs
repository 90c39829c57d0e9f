//! A range of bits as a grid, in which a cell's shade is the share of its bits that are set.

use maud::{Markup, html};

use crate::api::*;
use crate::cli::console::link::Link;
use crate::cli::console::typed;
use crate::cli::console::view::numbers::{counted, exact, percent};
use crate::cli::console::view::*;
use crate::grpc::Remote;

const COLUMNS: u64 = 64;
const CELLS: u64 = 1024;
const CELL_SIDE: u64 = 18;

pub async fn view(remote: &Remote, link: &Link, bits: u64) -> Result<Markup> {
    let key = link.text("key");
    let offset = |name| link.parse_with(name, typed::count);
    let start = offset("from")?.unwrap_or(0);
    let end = offset("to")?.map_or(bits, |last| bits.min(last.saturating_add(1)));
    let form = html! {
        form.row method="post" action=(link.base()) {
            (input(link, "from", "From bit", "0"))
            (input(link, "to", "To bit", &bits.saturating_sub(1).to_string()))
            button { "Show" }
            @if (start, end) != (0, bits) { a.button href=(link.base()) { "Whole string" } }
        }
    };
    if start >= end {
        return Ok(
            html! { (form) (empty("No bits are in that range.", format!("The string has {}.", exact(bits)))) },
        );
    }
    let width = (end - start).div_ceil(CELLS);
    let ranges =
        (start..end).step_by(width as usize).map(|first| (first, end.min(first + width) - 1));
    let count = |(first, last): (u64, u64)| {
        let range =
            BitRange { start: first as i64, end: Some(last as i64), unit: RangeUnit::Bits.into() };
        BitmapServiceCountRequest { key: key.into(), range: Some(range) }.into()
    };
    let mut cells = Vec::new();
    let counts = remote.execute_batch(ranges.clone().map(count).collect()).await?.into_outcomes();
    for ((first, last), reply) in ranges.zip(counts) {
        let count = BitmapServiceCountRequest::response(reply?).unwrap_or_default().count();
        cells.push(Cell { first, last, count });
    }
    let densest = cells.iter().map(Cell::share).fold(0.0, f64::max);
    let height = (cells.len() as u64).div_ceil(COLUMNS) * CELL_SIDE;
    Ok(html! {
        (form)
        svg.density viewBox={ "0 0 " (COLUMNS * CELL_SIDE) " " (height) } role="img" aria-label="The density of set bits" {
            @for (place, cell) in (0..).zip(&cells) {
                @if width == 1 {
                    (cell.draw(place, densest))
                } @else {
                    // The form above does the same by keyboard, without a thousand stops.
                    a href=(link.with("from", cell.first).with("to", cell.last)) tabindex="-1" { (cell.draw(place, densest)) }
                }
            }
        }
        p.caption {
            span {
                "A cell is " (counted(width, "bit", "bits")) ", from " (exact(start)) " at the top left."
                @if width > 1 { " Click one to look closer." }
            }
            @if width > 1 { (shade_legend("a few set", &percent(densest))) }
        }
    })
}

struct Cell {
    first: u64,
    last: u64,
    count: u64,
}

impl Cell {
    fn share(&self) -> f64 {
        self.count as f64 / (self.last - self.first + 1) as f64
    }

    fn draw(&self, place: u64, densest: f64) -> Markup {
        let side = CELL_SIDE - 2;
        html! {
            rect class=(shade(self.share() / densest)) x=(place % COLUMNS * CELL_SIDE) y=(place / COLUMNS * CELL_SIDE)
                width=(side) height=(side) rx="2" {
                title {
                    @if self.first == self.last {
                        "Bit " (exact(self.first)) " is " (self.count)
                    } @else {
                        (exact(self.first)) " to " (exact(self.last)) ": " (exact(self.count)) " set, " (percent(self.share()))
                    }
                }
            }
        }
    }
}
