use std::cell::{Cell, OnceCell};
use std::time::Duration;

use anyhow::{Result, ensure};
use rand::Rng;
use tonic::async_trait;

use super::{BATCH, CALLERS, Row};
use crate::data;
use crate::measure::{Sample, Stopwatch};
use crate::servers::Server;

/// Random users sign in, starting from an empty day.
pub struct SetBits {
    pub time: Duration,
    pub users: usize,
}

#[async_trait(?Send)]
impl Row for SetBits {
    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let watch = Stopwatch::start(server)?;
        let newly_set = Cell::new(0);
        let sign_in = watch.drive(server.stores(CALLERS).await?, self.time, async |store, call| {
            let mut random = data::random(call);
            let offsets = (0..BATCH).map(|_| random.random_range(0..self.users as u64)).collect();
            let were_clear = store.set_bits("day", offsets).await?;
            newly_set.set(newly_set.get() + were_clear);
            Ok(BATCH)
        });
        sign_in.await?;
        let sample = watch.rate()?;
        let mut store = server.store().await?;
        ensure!(store.count_bits("day").await? == newly_set.get(), "the count is wrong");
        store.delete("day").await.map(|()| sample)
    }
}

/// Counts the users who signed in on every one of some days, on each of which half of them did.
pub struct Streak {
    time: Duration,
    bytes: usize,
    days: Vec<String>,
    store: bool,
    expected: OnceCell<usize>,
}

impl Streak {
    pub fn new(time: Duration, users: usize, days: usize, store: bool) -> Self {
        let days = (0..days).map(|day| format!("day:{day}")).collect();
        Self { time, bytes: users / 8, days, store, expected: OnceCell::new() }
    }
}

#[async_trait(?Send)]
impl Row for Streak {
    async fn prepare(&self, server: &Server) -> Result<()> {
        let mut store = server.store().await?;
        let mut common = vec![0xff_u8; self.bytes];
        for (seed, day) in self.days.iter().enumerate() {
            let bytes = data::bytes(seed, self.bytes);
            common.iter_mut().zip(&bytes).for_each(|(common, byte)| *common &= byte);
            store.set_bytes(day, bytes).await?;
        }
        self.expected.get_or_init(|| common.iter().map(|byte| byte.count_ones() as usize).sum());
        Ok(())
    }

    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let watch = Stopwatch::start(server)?;
        let count = watch.drive(server.stores(1).await?, self.time, async |store, _| {
            let count = match &self.days[..] {
                [day] => store.count_bits(day).await?,
                days => store.count_common_bits(days, self.store).await?,
            };
            ensure!(Some(&count) == self.expected.get(), "the count is wrong");
            Ok(1)
        });
        count.await?;
        watch.rate()
    }
}
