//! Charts in SVG. The plot stretches to any width, and the labels are placed by percentages so that
//! they do not.

use std::fmt::Write;

use maud::{Markup, html};

use super::numbers::{self, format_time};
use crate::cli::console::history::{INTERVAL, Series, now_ms};

/// The plot's own coordinates go from 0 to this, both ways.
const SIDE: f64 = 1000.0;
/// A chart shows the shortest of these that has all its samples.
const SPANS_MS: [i64; 5] = [60_000, 120_000, 300_000, 900_000, 3_600_000];
/// A line is broken where samples are missing for longer.
const GAP_MS: i64 = 4 * INTERVAL.as_millis() as i64;
const TOOLTIPS: usize = 60;

#[derive(Clone, Copy)]
pub enum Unit {
    Count,
    Seconds,
    Bytes,
}

impl Unit {
    fn format(self, value: f64) -> String {
        match self {
            Self::Count => numbers::short(value),
            Self::Seconds => numbers::seconds(value),
            Self::Bytes => numbers::bytes(value as u64),
        }
    }

    /// A round number that is at least `most`, and whose half is round too.
    fn top(self, most: f64) -> f64 {
        let most = most.max(if matches!(self, Self::Seconds) { 1e-4 } else { 2.0 });
        if let Self::Bytes = self {
            return most.log2().ceil().exp2();
        }
        let decade = 10_f64.powf(most.log10().floor());
        let steps = [1.0, 2.0, 4.0, 6.0, 8.0].map(|step| step * decade);
        steps.into_iter().find(|&top| top >= most).unwrap_or(10.0 * decade)
    }
}

/// A line's name, and its value in a sample.
pub type Line<T> = (&'static str, fn(&T) -> Option<f64>);

pub fn time_chart<T>(title: &str, unit: Unit, series: &Series<T>, lines: &[Line<T>]) -> Markup {
    let end_ms = now_ms();
    let known_ms = series.front().map_or(0, |first| end_ms - first.0);
    let span_ms = SPANS_MS.into_iter().find(|&span| span >= known_ms).unwrap_or(known_ms);
    let across = |time_ms: i64| 1.0 - (end_ms - time_ms) as f64 / span_ms as f64;
    let values = lines.iter().flat_map(|line| series.iter().filter_map(|it| line.1(&it.1)));
    let top = unit.top(values.fold(0.0, f64::max));
    let show = |value: Option<f64>| value.map_or("–".into(), |it| unit.format(it));
    let current = series.back().filter(|last| end_ms - last.0 <= GAP_MS);

    let plot = html! {
        @for (place, line) in lines.iter().enumerate().rev() {
            @let (stroke, area) = paths(series, line.1, |time_ms, value| (across(time_ms), value / top));
            g class={ "series" (place) } { path.area d=(area) {} path.line d=(stroke) {} }
        }
        @for chunk in Vec::from_iter(series).chunks(series.len().div_ceil(TOOLTIPS).max(1)) {
            @let (time_ms, sample) = chunk[chunk.len() - 1];
            @let from = across(chunk[0].0 - INTERVAL.as_millis() as i64);
            rect.hover x=(scale(from)) width=(scale(across(*time_ms) - from)) height=(SIDE) {
                title {
                    (format_time(*time_ms, "%T UTC"))
                    @for (name, value) in lines { "\n" (name) ": " (show(value(sample))) }
                }
            }
        }
    };
    let ticks = [0.0, 0.5, 1.0].map(|at| {
        let ago_ms = (span_ms as f64 * (1.0 - at)) as u64;
        (at, if ago_ms == 0 { "now".into() } else { format!("{} ago", numbers::rough_ms(ago_ms)) })
    });
    html! {
        figure.card.chart {
            figcaption {
                h2 { (title) }
                @for (place, (name, value)) in lines.iter().enumerate() {
                    span class={ "legend series" (place) } {
                        (name) " " b { (show(current.and_then(|last| value(&last.1)))) }
                    }
                }
            }
            (axes(title, unit, top, &ticks, plot))
            @if series.len() < 2 { p.waiting { "Waiting for samples…" } }
        }
    }
}

/// A line, and the area below it. `place` gives a point's shares of the width and the height.
fn paths<T>(
    series: &Series<T>,
    value: fn(&T) -> Option<f64>,
    place: impl Fn(i64, f64) -> (f64, f64),
) -> (String, String) {
    let points = Vec::from_iter(series.iter().filter_map(|it| Some((it.0, value(&it.1)?))));
    let mut stroke = String::new();
    let mut area = String::new();
    for run in points.chunk_by(|a, b| b.0 - a.0 <= GAP_MS) {
        let mut line = String::new();
        for &(time_ms, value) in run {
            let (x, y) = place(time_ms, value);
            _ = write!(line, " {} {}", scale(x), scale(1.0 - y));
        }
        let left = scale(place(run[0].0, 0.0).0);
        // The step of no length shows a lone sample as a dot.
        _ = write!(stroke, "M{line}h0");
        _ = write!(area, "M{line}V{SIDE}H{left}Z");
    }
    (stroke, area)
}

pub struct Bar {
    pub label: String,
    /// `None` leaves a gap.
    pub count: Option<u64>,
    /// For an estimate, where the true count is.
    pub bounds: Option<(u64, u64)>,
}

pub fn bar_chart(title: &str, bars: &[Bar]) -> Markup {
    let most = bars.iter().filter_map(|bar| bar.bounds.map(|it| it.1).or(bar.count)).max();
    let top = Unit::Count.top(most.unwrap_or(0) as f64);
    let width = 1.0 / bars.len() as f64;
    let y = |count: u64| scale(1.0 - count as f64 / top);
    let plot = html! {
        @for (place, bar) in bars.iter().enumerate() {
            @let x = |part: f64| scale((place as f64 + part) * width);
            @if let Some(count) = bar.count {
                rect.bar x=(x(0.14)) y=(y(count)) width=(scale(0.72 * width)) height=(scale(count as f64 / top)) {}
            }
            @if let Some((lower, upper)) = bar.bounds {
                @let (left, middle, right) = (x(0.32), x(0.5), x(0.68));
                path.bounds d=(format!("M{left} {0}H{right}M{middle} {0}V{1}M{left} {1}H{right}", y(lower), y(upper))) {}
            }
            rect.hover x=(x(0.0)) width=(scale(width)) height=(SIDE) {
                title {
                    (bar.label) ": " (bar.count.map_or("no key".into(), numbers::exact))
                    @if let Some((lower, upper)) = bar.bounds {
                        " (" (numbers::exact(lower)) " to " (numbers::exact(upper)) ")"
                    }
                }
            }
        }
    };
    let labelled = bars.iter().enumerate().rev().step_by(bars.len().div_ceil(7).max(1));
    let ticks = labelled.map(|(place, bar)| ((place as f64 + 0.5) * width, bar.label.clone()));
    html! {
        figure.card.chart.tall {
            figcaption { h2 { (title) } }
            (axes(title, Unit::Count, top, &Vec::from_iter(ticks), plot))
        }
    }
}

fn axes(title: &str, unit: Unit, top: f64, ticks: &[(f64, String)], plot: Markup) -> Markup {
    let percent = |share: f64| format!("{:.2}%", 100.0 * share);
    html! {
        div.plot {
            svg role="img" aria-label={ "Chart: " (title) } {
                @for share in [0.0, 0.5, 1.0] {
                    @let y = percent(1.0 - share);
                    line.grid x1="0" x2="100%" y1=(y) y2=(y) {}
                    text x="-8" y=(y) dy="4" text-anchor="end" {
                        @if share > 0.0 { (unit.format(share * top)) } @else { "0" }
                    }
                }
                @for (at, label) in ticks {
                    @let anchor = if *at < 0.03 { "start" } else if *at > 0.97 { "end" } else { "middle" };
                    text x=(percent(*at)) y="100%" dy="18" text-anchor=(anchor) { (label) }
                }
                svg viewBox={ "0 0 " (SIDE) " " (SIDE) } preserveAspectRatio="none" { (plot) }
            }
        }
    }
}

fn scale(share: f64) -> String {
    format!("{:.1}", share * SIDE)
}
