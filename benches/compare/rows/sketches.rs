use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use tonic::async_trait;

use super::{Agreement, BATCH, CALLERS, Row};
use crate::measure::{Sample, Stopwatch};
use crate::servers::Server;

/// Enough to make a sketch dense.
const DAILY_VISITORS: usize = 10_000;

fn visitors(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| ["user:", itoa::Buffer::new().format(number)].concat()).collect()
}

pub struct Add {
    pub time: Duration,
}

#[async_trait(?Send)]
impl Row for Add {
    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let watch = Stopwatch::start(server)?;
        let add = watch.drive(server.stores(CALLERS).await?, self.time, async |store, call| {
            store
                .add_elements("day", visitors(call * BATCH..(call + 1) * BATCH))
                .await
                .map(|()| BATCH)
        });
        add.await?;
        let sample = watch.rate()?;
        let mut store = server.store().await?;
        let count = store.count_distinct(&["day".into()]).await?;
        ensure!(count.abs_diff(watch.items()) < watch.items() / 25, "the count is far off");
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
