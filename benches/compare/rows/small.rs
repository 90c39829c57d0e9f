//! 64 callers that each make one small write at a time.

use std::time::Duration;

use anyhow::{Result, ensure};
use rand::Rng;
use tonic::async_trait;

use super::Row;
use super::streams::{Orders, check_and_clear};
use crate::calls::{Call, Caller};
use crate::data;
use crate::measure::{Sample, Stopwatch};
use crate::servers::{Contender, Server};
use crate::store::STREAM;

pub const CALLERS: usize = 64;
/// For each family.
const KEYS: usize = 1000;
const USERS: usize = 100_000;

#[derive(Clone, Copy)]
pub struct Calls {
    pub time: Duration,
    pub orders: Orders,
    /// Plain gRPC calls, beside a server that does nothing, and not our client's beside the peers.
    pub is_unary: bool,
}

impl Calls {
    fn takes(&self, contender: Contender) -> bool {
        contender.is_ours()
            || self.is_unary && contender == Contender::Idle
            || !self.is_unary && contender.is_redis()
    }

    async fn callers(&self, server: &Server) -> Result<Vec<Caller>> {
        if self.is_unary {
            return Ok(vec![Caller::Unary(server.channel().await?); CALLERS]);
        }
        server.callers(CALLERS).await
    }
}

pub struct Appends(pub Calls);

#[async_trait(?Send)]
impl Row for Appends {
    fn takes(&self, contender: Contender) -> bool {
        self.0.takes(contender) || contender == Contender::Nats && !self.0.is_unary
    }

    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let Calls { time, orders, .. } = self.0;
        let callers = self.0.callers(server).await?;
        let watch = Stopwatch::start(server)?;
        let append = watch.drive(callers, time, async |caller, number| {
            caller.call(STREAM, Call::Append(&orders[number % orders.len()])).await.map(|()| 1)
        });
        append.await?;
        check_and_clear(server, &watch).await
    }
}

/// The four families in turn, each on a random one of its keys.
pub struct Mix(pub Calls);

#[async_trait(?Send)]
impl Row for Mix {
    fn takes(&self, contender: Contender) -> bool {
        self.0.takes(contender)
    }

    async fn run(&self, server: &Server, round: usize) -> Result<Sample> {
        let Calls { time, orders, .. } = self.0;
        let keys = ["orders", "signins", "visitors", "cars"]
            .map(|family| Vec::from_iter((0..KEYS).map(|it| format!("{family}:{round}:{it}"))));
        let users = Vec::from_iter((0..USERS).map(|it| format!("user:{it}")));
        let mut random = data::random(round);
        let mut choose = |_| {
            (
                random.random_range(0..KEYS),
                random.random_range(0..USERS),
                data::point(&mut random, 0.0),
            )
        };
        let choices = Vec::from_iter((0..1 << 20).map(&mut choose));

        let callers = self.0.callers(server).await?;
        let watch = Stopwatch::start(server)?;
        let write = watch.drive(callers, time, async |caller, number| {
            let (key, user, point) = choices[number % choices.len()];
            let call = match number % 4 {
                0 => Call::Append(&orders[number / 4 % orders.len()]),
                1 => Call::SetBit(user as u64),
                2 => Call::Visit(&users[user..=user]),
                _ => Call::Move(&users[user % 1000], point),
            };
            caller.call(&keys[number % 4][key], call).await.map(|()| 1)
        });
        write.await?;
        let sample = watch.rate()?;
        if server.contender != Contender::Idle {
            let mut queue = server.queue().await?;
            let mut appended = 0;
            for key in &keys[0] {
                appended += queue.length(key).await?;
            }
            ensure!(appended == watch.items().div_ceil(4), "the streams' lengths are wrong");
        }
        Ok(sample)
    }
}
