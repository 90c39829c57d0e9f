//! The results, as a Markdown table and a chart.

use itertools::Itertools;

use crate::measure::{Sample, Score, Timing};
use crate::servers::Contender;

pub struct Results {
    row: &'static str,
    by_server: Vec<(Contender, Vec<Sample>)>,
}

pub fn print_header() {
    println!("| Row | Server | Result | p50 µs | p99 µs | CPU µs per item | Our lead (range) |");
    println!("|---|---|--:|--:|--:|--:|--:|");
}

impl Results {
    pub fn new(row: &'static str, servers: &[Contender]) -> Self {
        Self { row, by_server: servers.iter().map(|&server| (server, Vec::new())).collect() }
    }

    pub fn add(&mut self, server: usize, sample: Sample) {
        self.by_server[server].1.push(sample);
    }

    pub fn print(&self) {
        for (at, (server, samples)) in self.by_server.iter().enumerate() {
            let value = figure(median(samples.iter().map(|sample| sample.score.value())));
            let unit = match samples[0].score {
                Score::PerSecond(_) => "/s",
                Score::P99Micros(_) => " µs",
                Score::Bytes(_) => " bytes",
                Score::Slowdown(_) => "x",
            };
            let timing = |part: fn(Timing) -> f64| {
                figure(median(samples.iter().flat_map(|it| it.timing).map(part)))
            };
            let p50 = timing(|it| it.p50_us);
            let p99 = timing(|it| it.p99_us);
            let cpu = timing(|it| it.cpu_us_per_item);
            let ratios = self.ratios(samples);
            let least = ratios[0];
            let most = ratios[ratios.len() - 1];
            let ratio = format!("{:.2} ({least:.2}–{most:.2})", median(ratios));
            let (row, ratio) = if at == 0 { (self.row, "") } else { ("", &*ratio) };
            println!("| {row} | {server:?} | {value}{unit} | {p50} | {p99} | {cpu} | {ratio} |");
        }
    }

    /// The first server's merit over this one's, round by round, in rising order.
    fn ratios(&self, peer: &[Sample]) -> Vec<f64> {
        let rounds = self.by_server[0].1.iter().zip(peer);
        rounds
            .map(|(ours, theirs)| ours.score.merit() / theirs.score.merit())
            .sorted_by(f64::total_cmp)
            .collect()
    }

    /// Against the better of Redis and Valkey, for a row that measures speed.
    fn lead(&self) -> Option<f64> {
        let peers = self.by_server[1..].iter().filter(|(server, samples)| {
            matches!(server, Contender::Redis | Contender::Valkey)
                && matches!(samples[0].score, Score::PerSecond(_) | Score::P99Micros(_))
        });
        peers.map(|(_, samples)| median(self.ratios(samples))).min_by(f64::total_cmp)
    }
}

/// A bar for each row. A stroke marks the peer's speed, and each doubling takes four more.
pub fn print_chart(rows: &[Results]) {
    for (row, lead) in rows.iter().filter_map(|it| Some((it.row, it.lead()?))) {
        let len = (4.0 * lead.log2()).round() as isize;
        let [slower, faster] = [-len, len].map(|len| "█".repeat(len.max(0) as usize));
        println!("{row:<17}{slower:>6}│{faster} {lead:.1}x");
    }
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => 0.0,
        len => (values[(len - 1) / 2] + values[len / 2]) / 2.0,
    }
}

/// Three significant digits. Zero is what was not measured.
fn figure(value: f64) -> String {
    if value == 0.0 {
        return String::new();
    }
    let (scaled, suffix) = match value {
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let decimals = (2.0 - scaled.log10().floor()).max(0.0) as usize;
    format!("{scaled:.decimals$}{suffix}")
}
