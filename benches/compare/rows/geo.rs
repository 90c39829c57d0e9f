use std::time::Duration;

use anyhow::{Result, ensure};
use fourfold::api::geo_service_client::GeoServiceClient;
use fourfold::api::{Circle, Fence, SetFencesRequest, fence};
use rand::Rng;
use tonic::async_trait;

use super::{Agreement, BATCH, CALLERS, Row};
use crate::measure::{Sample, Score, Stopwatch};
use crate::servers::{Contender, Server};
use crate::{data, grpc};

const KEY: &str = "cars";

/// Searches go round this many places, so that servers of any speed answer the same ones.
const CENTERS: usize = 1024;

fn name(number: usize) -> String {
    ["car:", itoa::Buffer::new().format(number)].concat()
}

async fn fill(server: &Server, key: &str, points: usize) -> Result<()> {
    let mut store = server.store().await?;
    let mut random = data::random(1);
    for start in (0..points).step_by(1000) {
        let members = (start..start + 1000).map(|it| (name(it), data::point(&mut random, 0.0)));
        ensure!(store.place(key, members.collect()).await? == 1000, "a member was not added");
    }
    Ok(())
}

pub struct Moves {
    pub time: Duration,
    pub points: usize,
}

impl Moves {
    async fn on(&self, key: &str, server: &Server, round: usize) -> Result<Sample> {
        let watch = Stopwatch::start(server)?;
        let moves = watch.drive(server.stores(CALLERS).await?, self.time, async |store, call| {
            let mut random = data::random((round + 1) << 32 | call);
            let member =
                |_| (name(random.random_range(0..self.points)), data::point(&mut random, 0.0));
            ensure!(
                store.place(key, (0..BATCH).map(member).collect()).await? == 0,
                "a member was lost"
            );
            Ok(BATCH)
        });
        moves.await?;
        watch.rate()
    }
}

#[async_trait(?Send)]
impl Row for Moves {
    async fn prepare(&self, server: &Server) -> Result<()> {
        fill(server, KEY, self.points).await
    }

    async fn run(&self, server: &Server, round: usize) -> Result<Sample> {
        self.on(KEY, server, round).await
    }
}

/// Moves among 10,000 circles of 200 m, which cover an eighth of the area, against moves among none.
pub struct FencedMoves(pub Moves);

#[async_trait(?Send)]
impl Row for FencedMoves {
    fn takes(&self, contender: Contender) -> bool {
        contender == Contender::Fourfold
    }

    async fn prepare(&self, server: &Server) -> Result<()> {
        fill(server, KEY, self.0.points).await?;
        fill(server, "fenced", self.0.points).await?;
        let fence = |number: usize| {
            let center = Some(grpc::position(data::point(&mut data::random(number), 0.0)));
            let area =
                Some(fence::Area::Circle(Circle { center, radius: 200.0, ..Default::default() }));
            Fence {
                name: number.to_string(),
                area,
                stream_key: "events".into(),
                ..Default::default()
            }
        };
        let request = SetFencesRequest {
            key: "fenced".into(),
            fences: (0..10_000).map(fence).collect(),
            ..Default::default()
        };
        Ok(GeoServiceClient::new(server.channel().await?).set_fences(request).await.map(drop)?)
    }

    async fn run(&self, server: &Server, round: usize) -> Result<Sample> {
        let plain = self.0.on(KEY, server, round).await?;
        let fenced = self.0.on("fenced", server, round).await?;
        let mut queue = server.queue().await?;
        ensure!(queue.length("events").await? > 0, "no fence was crossed");
        queue.delete("events").await?;
        Ok(Sample { score: Score::Slowdown(plain.score.value() / fenced.score.value()), ..fenced })
    }
}

pub struct Search {
    pub time: Duration,
    pub points: usize,
    pub limit: usize,
    /// The number of matches, and the nearest of them.
    pub answers: Agreement<(usize, Option<String>)>,
}

#[async_trait(?Send)]
impl Row for Search {
    async fn prepare(&self, server: &Server) -> Result<()> {
        fill(server, KEY, self.points).await
    }

    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let watch = Stopwatch::start(server)?;
        let searches = watch.drive(server.stores(1).await?, self.time, async |store, call| {
            let center = data::point(&mut data::random(2 + call % CENTERS), 0.1);
            let names = store.search(KEY, center, self.limit).await?;
            self.answers.check(call % CENTERS, (names.len(), names.into_iter().next())).map(|()| 1)
        });
        searches.await?;
        watch.rate()
    }
}

/// The growth of resident memory with each further set.
pub struct MemberSize {
    pub points: usize,
}

#[async_trait(?Send)]
impl Row for MemberSize {
    /// Fills the buffers that do not grow.
    async fn prepare(&self, server: &Server) -> Result<()> {
        fill(server, KEY, self.points).await
    }

    async fn run(&self, server: &Server, round: usize) -> Result<Sample> {
        let before = server.resident_bytes()?;
        fill(server, &format!("set:{round}"), self.points).await?;
        server.settle().await?;
        let growth = server.resident_bytes()?.saturating_sub(before);
        Ok(Sample { score: Score::Bytes(growth as f64 / self.points as f64), timing: None })
    }
}
