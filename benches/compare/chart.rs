//! The leads, as an SVG chart: a bar for each row, on a scale of doublings.

use std::fmt::Write;

use crate::report::Lead;

const WIDTH: f64 = 760.0;
const TOP: f64 = 56.0;
const ROW_HEIGHT: f64 = 22.0;
/// Where the names end.
const MARGIN: f64 = 170.0;

const STYLE: &str = "text{font:13px sans-serif;fill:#1f2328}.note{fill:#59636e}line{stroke:#d1d9e0}\
    .even,.range{stroke:#1f2328}.page{fill:#fff}.won{fill:#2f81c7}.lost{fill:#d9822b}\
    @media(prefers-color-scheme:dark){text{fill:#f0f6fc}.note{fill:#9198a1}line{stroke:#3d444d}\
    .even,.range{stroke:#f0f6fc}.page{fill:#0d1117}}";

pub fn draw(rows: &[(&str, Lead)]) -> Result<String, std::fmt::Error> {
    let lowest = rows.iter().map(|it| it.1.least.log2().floor()).fold(-1.0, f64::min);
    let highest = rows.iter().map(|it| it.1.most.log2().ceil()).fold(1.0, f64::max);
    let scale = (WIDTH - MARGIN - 70.0) / (highest - lowest);
    let x = |lead: f64| (MARGIN + 16.0 + (lead.log2() - lowest) * scale).round();
    let bottom = TOP + ROW_HEIGHT * rows.len() as f64;
    let height = bottom + 12.0;
    let title = "Times as fast as the faster of Redis and Valkey, with the range of the rounds";

    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img">"#
    )?;
    writeln!(svg, "<title>{title}</title><style>{STYLE}</style>")?;
    writeln!(
        svg,
        r#"<rect class="page" width="100%" height="100%"/><text x="12" y="22">{title}</text>"#
    )?;
    for power in lowest as i32..=highest as i32 {
        let lead = 2f64.powi(power);
        let x = x(lead);
        let class = if power == 0 { "even" } else { "grid" };
        writeln!(svg, r#"<line class="{class}" x1="{x}" x2="{x}" y1="{TOP}" y2="{bottom}"/>"#)?;
        writeln!(
            svg,
            r#"<text class="note" x="{x}" y="{}" text-anchor="middle">{lead}x</text>"#,
            TOP - 8.0
        )?;
    }
    for (number, (name, lead)) in rows.iter().enumerate() {
        let y = TOP + ROW_HEIGHT * (number as f64 + 0.5);
        let [even, median, least, most] = [1.0, lead.median, lead.least, lead.most].map(x);
        let class = if lead.median >= 1.0 { "won" } else { "lost" };
        let left = even.min(median);
        let width = (median - even).abs();
        writeln!(svg, r#"<text x="{MARGIN}" y="{y}" dy="4" text-anchor="end">{name}</text>"#)?;
        writeln!(
            svg,
            r#"<rect class="{class}" x="{left}" y="{}" width="{width}" height="14"/>"#,
            y - 7.0
        )?;
        writeln!(svg, r#"<line class="range" x1="{least}" x2="{most}" y1="{y}" y2="{y}"/>"#)?;
        writeln!(
            svg,
            r#"<text x="{}" y="{y}" dy="4">{:.1}</text>"#,
            most.max(even) + 6.0,
            lead.median
        )?;
    }
    Ok(svg + "</svg>\n")
}
