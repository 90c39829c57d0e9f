//! The results, as a Markdown table.

use itertools::Itertools;

use crate::measure::{Sample, Score, Timing};
use crate::servers::Contender;

pub struct Results {
    pub row: &'static str,
    by_server: Vec<(Contender, Vec<Sample>)>,
}

/// Over the rounds.
#[derive(Clone, Copy)]
pub struct Lead {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

pub fn print_header() {
    println!(
        "| Row | Server | Result | p50 µs | p99 µs | CPU µs per item | Server, client busy | Memory | Our lead (range) |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|--:|");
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
                Score::BytesPerSecond(_) => "B/s",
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
            let server_busy = timing(|it| 100.0 * it.server_busy);
            let client_busy = timing(|it| 100.0 * it.client_busy);
            let memory = timing(|it| it.resident_bytes);
            let Lead { median, least, most } = self.lead_over(samples);
            let ratio = format!("{median:.2} ({least:.2}–{most:.2})");
            let (row, ratio) = if at == 0 { (self.row, "") } else { ("", &*ratio) };
            println!(
                "| {row} | {server:?} | {value}{unit} | {p50} | {p99} | {cpu} \
                 | {server_busy}% {client_busy}% | {memory} | {ratio} |"
            );
        }
    }

    /// The first server's merit over this one's, round by round.
    fn lead_over(&self, peer: &[Sample]) -> Lead {
        let rounds = self.by_server[0].1.iter().zip(peer);
        let ratios = rounds.map(|(ours, theirs)| ours.score.merit() / theirs.score.merit());
        let ratios = Vec::from_iter(ratios.sorted_by(f64::total_cmp));
        Lead { least: ratios[0], most: ratios[ratios.len() - 1], median: median(ratios) }
    }

    /// Against the better of Redis and Valkey, for a row that measures speed.
    pub fn lead(&self) -> Option<Lead> {
        let peers = self.by_server[1..].iter().filter(|(server, samples)| {
            matches!(server, Contender::Redis | Contender::Valkey)
                && !matches!(samples[0].score, Score::Bytes(_) | Score::Slowdown(_))
        });
        let leads = peers.map(|(_, samples)| self.lead_over(samples));
        leads.min_by(|a, b| a.median.total_cmp(&b.median))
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
