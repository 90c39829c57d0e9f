//! The results, as a Markdown table.

use crate::measure::{Sample, Score, Timing};
use crate::servers::Contender;

pub struct Results {
    row: &'static str,
    by_server: Vec<(Contender, Vec<Sample>)>,
}

pub fn print_header() {
    println!(
        "| Row | Server | Result | p50 µs | p99 µs | CPU µs per item | Times better (range) |"
    );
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
            let value = figure(median(samples.iter().map(|sample| value(sample.score))));
            let unit = match samples[0].score {
                Score::PerSecond(_) => "/s",
                Score::P99Micros(_) => " µs",
                Score::Bytes(_) => " bytes",
            };
            let timing = |part: fn(Timing) -> f64| {
                figure(median(samples.iter().flat_map(|it| it.timing).map(part)))
            };
            let (p50, p99, cpu) =
                (timing(|it| it.p50_us), timing(|it| it.p99_us), timing(|it| it.cpu_us_per_item));
            let (row, ratio) = if at == 0 { (self.row, self.ratio()) } else { Default::default() };
            println!("| {row} | {server:?} | {value}{unit} | {p50} | {p99} | {cpu} | {ratio} |");
        }
    }

    /// Round by round, against the peer with the best median.
    fn ratio(&self) -> String {
        let merits =
            |samples: &[Sample]| samples.iter().map(|it| merit(it.score)).collect::<Vec<_>>();
        let peers = self.by_server[1..].iter().map(|(_, samples)| merits(samples));
        let Some(best) = peers.max_by(|a, b| median(a.clone()).total_cmp(&median(b.clone())))
        else {
            return String::new();
        };
        let mut ratios: Vec<f64> =
            merits(&self.by_server[0].1).iter().zip(best).map(|(a, b)| a / b).collect();
        ratios.sort_by(f64::total_cmp);
        format!(
            "**{:.2}** ({:.2}–{:.2})",
            median(ratios.clone()),
            ratios[0],
            ratios[ratios.len() - 1]
        )
    }
}

fn value(score: Score) -> f64 {
    let (Score::PerSecond(value) | Score::P99Micros(value) | Score::Bytes(value)) = score;
    value
}

/// More is better.
fn merit(score: Score) -> f64 {
    if let Score::PerSecond(rate) = score { rate } else { 1.0 / value(score) }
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
