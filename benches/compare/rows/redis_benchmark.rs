//! Redis's own load generator, against each server's RESP port.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use tonic::async_trait;

use super::Row;
use super::streams::Orders;
use crate::measure::{Sample, Score, Stopwatch, Timing};
use crate::servers::Server;

const KEY: &str = "key";
/// The range of the random numbers in PFADD's elements.
const VISITORS: usize = 1_000_000_000;

pub struct RedisBenchmark {
    pub callers: usize,
    pub depth: usize,
    /// A multiple of the two above.
    pub requests: usize,
    /// For XADD. Without them, the command is PFADD.
    pub orders: Option<Orders>,
}

#[async_trait(?Send)]
impl Row for RedisBenchmark {
    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let Self { callers, depth, requests, orders } = *self;
        let port = server.resp_address.port();
        let options =
            format!("-p {port} -c {callers} -P {depth} -n {requests} -r {VISITORS} --csv");
        let words = match orders {
            Some(orders) => vec!["XADD", KEY, "*", "v", &orders[0]],
            None => vec!["PFADD", KEY, "user:__rand_int__"],
        };
        let watch = Stopwatch::start(server)?;
        let output = Command::new("redis-benchmark").args(options.split(' ')).args(words).output();
        let output = output.context("cannot start redis-benchmark")?;
        watch.count(requests);
        let timing = watch.timing()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

        // The last columns are the rate, and then milliseconds: mean, least, p50, p95, p99 and most.
        let columns = str::from_utf8(&output.stdout)?.trim().rsplit(',').take(7);
        let figures =
            columns.map(|it| it.trim_matches('"').parse()).collect::<Result<Vec<f64>, _>>()?;
        let [_, p99_ms, _, p50_ms, _, _, rate] = figures[..] else { anyhow::bail!("{figures:?}") };

        let mut store = server.store().await?;
        let stored = match orders {
            Some(_) => store.length(KEY).await?,
            None => store.count_distinct(&[KEY.into()]).await?,
        };
        ensure!(stored.abs_diff(requests) < requests / 25, "{stored} of {requests} were stored");
        store.delete(KEY).await?;
        let timing = Timing { p50_us: 1e3 * p50_ms, p99_us: 1e3 * p99_ms, ..timing };
        Ok(Sample { score: Score::PerSecond(rate), timing: Some(timing) })
    }
}
