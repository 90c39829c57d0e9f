//! Fourfold beside its peers, on the same data at the same durability. See `docs/performance.md`.
//!
//! A shared machine's speed drifts, so the servers take turns in short rounds, and a row's result is
//! the median of the rounds' ratios.

mod calls;
mod chart;
mod commands;
mod data;
mod grpc;
mod idle;
mod measure;
mod nats;
mod report;
mod resp;
mod resp_replay;
mod rows;
mod servers;
mod store;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

use report::Results;
use servers::{Contender, Server};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Parser)]
pub struct Options {
    /// The rows to run, by the start of their names. Defaults to all
    rows: Vec<String>,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// How long a timed round lasts
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    time: Duration,
    /// Multiplies the size of each row's data
    #[arg(long, default_value_t = 1)]
    scale: usize,
    /// Sync once a second, on every server
    #[arg(long)]
    relaxed: bool,
    /// Run each server as this many nodes. Appends and acknowledgements then wait for a majority
    #[arg(long, default_value_t = 1)]
    nodes: usize,
    /// The first is compared with each of the others
    #[arg(long, value_delimiter = ',', default_value = "fourfold,redis,valkey,nats,idle,disk")]
    servers: Vec<Contender>,
    /// The program of the server "other"
    #[arg(long)]
    other: Option<PathBuf>,
    /// Where to write the leads, as an SVG chart
    #[arg(long)]
    chart: Option<PathBuf>,
    /// More flags for `fourfold serve`
    #[arg(long, allow_hyphen_values = true, default_value = "")]
    flags: String,
    #[arg(long, hide = true)]
    serve_idly: Option<std::net::SocketAddr>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    options.serve_idly.map_or_else(|| compare(options), idle::serve)
}

#[tokio::main(flavor = "current_thread")]
async fn compare(options: Options) -> anyhow::Result<()> {
    let mut finished = Vec::new();
    report::print_header();
    for (name, row) in rows::all(&options) {
        if !options.rows.is_empty() && !options.rows.iter().any(|it| name.starts_with(it)) {
            continue;
        }
        let mut servers = Vec::new();
        let contenders =
            Vec::from_iter(options.servers.iter().copied().filter(|&it| row.takes(it)));
        if contenders.is_empty() {
            continue;
        }
        for &contender in &contenders {
            let server = Server::start(contender, &options).await?;
            row.prepare(&server).await?;
            server.settle().await?;
            servers.push(server);
        }
        let mut results = Results::new(name, &contenders);
        for round in 0..options.rounds {
            for turn in 0..servers.len() {
                let at = (round + turn) % servers.len();
                results.add(at, row.run(&servers[at], round).await?);
                servers[at].settle().await?;
            }
        }
        results.print();
        finished.push(results);
    }
    if let Some(path) = &options.chart {
        let leads = Vec::from_iter(finished.iter().filter_map(|it| Some((it.row, it.lead()?))));
        std::fs::write(path, chart::draw(&leads)?)?;
    }
    Ok(())
}
