//! One round of one row on one server.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use procfs::process::Process;

use crate::servers::{Server, cpu_time};

#[derive(Clone, Copy)]
pub enum Score {
    PerSecond(f64),
    BytesPerSecond(f64),
    /// Less is better.
    P99Micros(f64),
    Bytes(f64),
    /// A cost under load, over the same cost without it.
    Slowdown(f64),
}

impl Score {
    pub fn value(self) -> f64 {
        let (Self::PerSecond(value)
        | Self::BytesPerSecond(value)
        | Self::P99Micros(value)
        | Self::Bytes(value)
        | Self::Slowdown(value)) = self;
        value
    }

    /// More is better.
    pub fn merit(self) -> f64 {
        match self {
            Self::PerSecond(rate) | Self::BytesPerSecond(rate) => rate,
            _ => 1.0 / self.value(),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub score: Score,
    pub timing: Option<Timing>,
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub p50_us: f64,
    pub p99_us: f64,
    pub cpu_us_per_item: f64,
    /// The shares of one core that the server and the benchmark took, which show whose limit was met.
    pub server_busy: f64,
    pub client_busy: f64,
    pub resident_bytes: f64,
}

pub struct Stopwatch<'a> {
    server: &'a Server,
    started: Instant,
    cpu_at_start: Duration,
    own_cpu_at_start: Duration,
    latencies_ns: RefCell<Histogram<u64>>,
    items: Cell<usize>,
}

impl<'a> Stopwatch<'a> {
    pub fn start(server: &'a Server) -> Result<Self> {
        let cpu_at_start = server.cpu_time()?;
        let latencies_ns = Histogram::new(3)?.into();
        Ok(Self {
            server,
            started: Instant::now(),
            cpu_at_start,
            own_cpu_at_start: own_cpu_time()?,
            latencies_ns,
            items: Cell::new(0),
        })
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn items(&self) -> usize {
        self.items.get()
    }

    pub fn count(&self, items: usize) {
        self.items.set(self.items() + items);
    }

    pub fn record(&self, latency: Duration) {
        *self.latencies_ns.borrow_mut() += latency.as_nanos() as u64;
    }

    /// Keeps each caller busy for this long. `call` gets a number of its own, and returns its items.
    pub async fn drive<C>(
        &self,
        callers: Vec<C>,
        time: Duration,
        call: impl AsyncFn(&mut C, usize) -> Result<usize>,
    ) -> Result<()> {
        let calls = Cell::new(0);
        let caller = async |mut caller: C| {
            while self.elapsed() < time {
                let sent = Instant::now();
                self.count(call(&mut caller, calls.replace(calls.get() + 1)).await?);
                self.record(sent.elapsed());
            }
            Ok(())
        };
        try_join_all(callers.into_iter().map(caller)).await.map(drop)
    }

    pub fn rate(&self) -> Result<Sample> {
        let score = Score::PerSecond(self.items() as f64 / self.elapsed().as_secs_f64());
        Ok(Sample { score, timing: Some(self.timing()?) })
    }

    pub fn tail_latency(&self) -> Result<Sample> {
        let timing = self.timing()?;
        Ok(Sample { score: Score::P99Micros(timing.p99_us), timing: Some(timing) })
    }

    pub fn timing(&self) -> Result<Timing> {
        let quantile_us =
            |quantile| self.latencies_ns.borrow().value_at_quantile(quantile) as f64 / 1e3;
        let cpu = self.server.cpu_time()? - self.cpu_at_start;
        Ok(Timing {
            p50_us: quantile_us(0.5),
            p99_us: quantile_us(0.99),
            cpu_us_per_item: cpu.as_secs_f64() * 1e6 / self.items() as f64,
            server_busy: cpu.div_duration_f64(self.elapsed()),
            client_busy: (own_cpu_time()? - self.own_cpu_at_start).div_duration_f64(self.elapsed()),
            resident_bytes: self.server.resident_bytes()? as f64,
        })
    }
}

fn own_cpu_time() -> Result<Duration> {
    Ok(cpu_time(&Process::myself()?.stat()?))
}
