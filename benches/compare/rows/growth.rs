//! Costs that must not grow with what they do not touch. Each row is one cost over another.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fourfold_client::Client;
use fourfold_client::proto::command::Request;
use fourfold_client::proto::*;
use itertools::Itertools;
use rand::Rng;
use tonic::async_trait;

use super::Row;
use super::streams::Orders;
use crate::calls::{Call, Caller};
use crate::measure::{Sample, Score, Stopwatch};
use crate::servers::{Contender, Server};
use crate::store::GROUP;
use crate::{Options, data};

/// The time of each item in `larger`, over that in `smaller`.
fn slowdown(smaller: Sample, larger: Sample) -> Sample {
    Sample { score: Score::Slowdown(smaller.score.value() / larger.score.value()), ..larger }
}

async fn create_groups(
    client: &Client,
    groups: impl Iterator<Item = (String, String)>,
) -> Result<()> {
    let create = |(key, group)| {
        let request = CreateGroupRequest { key, group, create_stream: true, ..Default::default() };
        Command { request: Some(Request::StreamCreateGroup(request)) }
    };
    for commands in &groups.map(create).chunks(1000) {
        let batch = ExecuteRequest { commands: commands.collect(), ..Default::default() };
        client.batch().execute(batch).await?;
    }
    Ok(())
}

/// One entry at a time, from its append to a random stream until the subscriber has it.
pub struct WideSubscription {
    pub time: Duration,
    pub orders: Orders,
    pub streams: usize,
    pub has_group: bool,
}

impl WideSubscription {
    async fn of(&self, server: &Server, round: usize, streams: usize) -> Result<Sample> {
        let client = server.client()?;
        let keys = Vec::from_iter((0..streams).map(|it| format!("orders:{round}:{streams}:{it}")));
        create_groups(&client, keys.iter().map(|key| (key.clone(), GROUP.into()))).await?;
        let subscriber = if self.has_group {
            let request = ReadGroupRequest {
                keys: keys.clone(),
                group: GROUP.into(),
                consumer: "one".into(),
                only_moved_cursors: true,
                ..Default::default()
            };
            Subscriber::Group(client.stream().read_group(request).await?)
        } else {
            let streams = keys.iter().map(|key| Cursor { key: key.clone(), after: "0".into() });
            let request = ReadRequest {
                streams: streams.collect(),
                only_moved_cursors: true,
                ..Default::default()
            };
            Subscriber::Plain(client.stream().read(request).await?)
        };

        let watch = Stopwatch::start(server)?;
        let state = (Caller::Client(client.clone()), subscriber, data::random(round));
        let pass = watch.drive(vec![state], self.time, async |(caller, subscriber, random), _| {
            let key = &keys[random.random_range(0..streams)];
            caller.call(key, Call::Append(&self.orders[0])).await?;
            ensure!(subscriber.take(&client).await? == *key, "the entry is of another stream");
            Ok(1)
        });
        pass.await?;
        watch.rate()
    }
}

enum Subscriber {
    Plain(tonic::Streaming<ReadResponse>),
    Group(tonic::Streaming<ReadGroupResponse>),
}

impl Subscriber {
    /// Takes the next entry, acknowledges it if it is a group's, and returns its stream.
    async fn take(&mut self, client: &Client) -> Result<String> {
        loop {
            let batches = match self {
                Self::Plain(frames) => frames.message().await?.map(|it| it.batches),
                Self::Group(frames) => frames.message().await?.map(|it| it.batches),
            };
            let Some(EntryBatch { key, entries, .. }) = batches.context("it ended")?.pop() else {
                continue;
            };
            if let Self::Group(_) = self {
                let ids = entries.into_iter().map(|entry| entry.id).collect();
                let ack =
                    AckRequest { key: key.clone(), group: GROUP.into(), ids, ..Default::default() };
                ensure!(client.stream().ack(ack).await?.acknowledged() == 1, "it was not pending");
            }
            return Ok(key);
        }
    }
}

#[async_trait(?Send)]
impl Row for WideSubscription {
    fn takes(&self, contender: Contender) -> bool {
        contender == Contender::Fourfold
    }

    async fn run(&self, server: &Server, round: usize) -> Result<Sample> {
        Ok(slowdown(self.of(server, round, 10).await?, self.of(server, round, self.streams).await?))
    }
}

/// Appends by 64 callers, to a stream with many groups and to one with 100.
pub struct ManyGroups {
    pub time: Duration,
    pub orders: Orders,
    pub groups: usize,
}

impl ManyGroups {
    async fn on(&self, server: &Server, key: &str) -> Result<Sample> {
        let callers = server.callers(64).await?;
        let watch = Stopwatch::start(server)?;
        let append = watch.drive(callers, self.time, async |caller, _| {
            caller.call(key, Call::Append(&self.orders[0])).await.map(|()| 1)
        });
        append.await?;
        watch.rate()
    }
}

#[async_trait(?Send)]
impl Row for ManyGroups {
    fn takes(&self, contender: Contender) -> bool {
        contender.is_ours()
    }

    async fn prepare(&self, server: &Server) -> Result<()> {
        let groups =
            |key: &'static str, count| (0..count).map(move |it| (key.into(), format!("{it}")));
        create_groups(&server.client()?, groups("few", 100).chain(groups("many", self.groups)))
            .await
    }

    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        Ok(slowdown(self.on(server, "few").await?, self.on(server, "many").await?))
    }
}

/// RESP pipelines of 1,000 GETBITs at a follower of three nodes, and at a single node.
pub struct FollowerReads(pub Options);

impl FollowerReads {
    async fn at(&self, server: &Server) -> Result<Sample> {
        let mut pipeline = redis::pipe();
        (0..1000).for_each(|offset| _ = pipeline.cmd("GETBIT").arg("day").arg(offset));
        let callers = vec![server.resp().await?.connection];
        let watch = Stopwatch::start(server)?;
        let read = watch.drive(callers, self.0.time, async |connection, _| {
            let bits: Vec<u8> = pipeline.query_async(connection).await?;
            ensure!(bits.iter().positions(|&bit| bit == 1).eq([7]), "the bits are wrong");
            Ok(bits.len())
        });
        read.await?;
        watch.rate()
    }
}

#[async_trait(?Send)]
impl Row for FollowerReads {
    fn takes(&self, contender: Contender) -> bool {
        contender.is_ours() && self.0.nodes == 1
    }

    async fn prepare(&self, server: &Server) -> Result<()> {
        server.store().await?.set_bits("day", vec![7]).await.map(drop)
    }

    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let single = self.at(server).await?;
        let mut cluster =
            Server::start(server.contender, &Options { nodes: 3, ..self.0.clone() }).await?;
        self.prepare(&cluster).await?;
        cluster.turn_to_next_node();
        Ok(slowdown(single, self.at(&cluster).await?))
    }
}
