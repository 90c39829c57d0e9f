use std::cell::LazyCell;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use tonic::async_trait;

use super::{Agreement, BATCH, CALLERS, Row};
use crate::calls::Call;
use crate::measure::{Sample, Stopwatch};
use crate::servers::Server;

/// Enough to make a sketch dense.
const DAILY_VISITORS: usize = 10_000;

fn visitors(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| ["user:", itoa::Buffer::new().format(number)].concat()).collect()
}

pub struct Add {
    time: Duration,
    /// Made beforehand, since spelling one takes longer than counting it.
    visitors: LazyCell<Vec<String>>,
}

impl Add {
    pub fn new(time: Duration) -> Self {
        Self { time, visitors: LazyCell::new(|| visitors(0..1 << 24)) }
    }
}

#[async_trait(?Send)]
impl Row for Add {
    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        LazyCell::force(&self.visitors);
        let callers = server.callers(CALLERS).await?;
        let watch = Stopwatch::start(server)?;
        let add = watch.drive(callers, self.time, async |caller, call| {
            let first = call * BATCH % self.visitors.len();
            caller.call("day", Call::Visit(&self.visitors[first..][..BATCH])).await.map(|()| BATCH)
        });
        add.await?;
        let sample = watch.rate()?;
        let mut store = server.store().await?;
        let count = store.count_distinct(&["day".into()]).await?;
        let distinct = watch.items().min(self.visitors.len());
        ensure!(count.abs_diff(distinct) < distinct / 25, "the count is far off");
        store.delete("day").await.map(|()| sample)
    }
}

pub struct Union {
    pub time: Duration,
    pub days: usize,
    pub answers: Agreement<usize>,
}

impl Union {
    fn keys(&self) -> Vec<String> {
        (0..self.days).map(|day| format!("day:{day}")).collect()
    }
}

#[async_trait(?Send)]
impl Row for Union {
    async fn prepare(&self, server: &Server) -> Result<()> {
        let mut store = server.store().await?;
        for (first, key) in (0..).step_by(DAILY_VISITORS / 2).zip(self.keys()) {
            store.add_elements(&key, visitors(first..first + DAILY_VISITORS)).await?;
        }
        Ok(())
    }

    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let keys = self.keys();
        let watch = Stopwatch::start(server)?;
        let count = watch.drive(server.stores(1).await?, self.time, async |store, _| {
            self.answers.check(0, store.count_distinct(&keys).await?).map(|()| 1)
        });
        count.await?;
        watch.rate()
    }
}
