//! The work that is measured. Every row checks its results.

mod bitmaps;
mod disk;
mod geo;
mod growth;
mod interference;
mod redis_benchmark;
mod sketches;
mod small;
mod streams;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Debug;

use anyhow::{Result, ensure};
use tonic::async_trait;

use crate::Options;
use crate::measure::Sample;
use crate::servers::{Contender, Server};
use interference::{Interference, Load};
use redis_benchmark::RedisBenchmark;

/// Batched writes keep this many calls of this many items in flight.
const CALLERS: usize = 8;
const BATCH: usize = 256;

#[async_trait(?Send)]
pub trait Row {
    fn takes(&self, contender: Contender) -> bool {
        contender.is_ours() || contender.is_redis()
    }

    async fn prepare(&self, _: &Server) -> Result<()> {
        Ok(())
    }

    async fn run(&self, server: &Server, round: usize) -> Result<Sample>;
}

pub fn all(options: &Options) -> Vec<(&'static str, Box<dyn Row>)> {
    let time = options.time;
    let scale = options.scale;
    let orders = &*crate::data::orders().leak();
    let users = 100_000_000 * scale;
    let points = 1_000_000 * scale;
    let entries = 2_000_000 * scale;
    let search = |limit| geo::Search { time, points, limit, answers: Agreement::default() };
    let calls = |is_unary| small::Calls { time, orders, is_unary };
    let wide = |has_group| growth::WideSubscription { time, orders, streams: 5000, has_group };
    let resp = |callers, depth, requests, orders| {
        Box::new(RedisBenchmark { callers, depth, requests, orders })
    };
    let beside = |load, writes| Box::new(Interference { time, orders, load, writes });
    vec![
        ("single-appends", Box::new(small::Appends(calls(false)))),
        ("single-mix", Box::new(small::Mix(calls(false)))),
        ("unary-appends", Box::new(small::Appends(calls(true)))),
        ("unary-mix", Box::new(small::Mix(calls(true)))),
        ("producer-appends", Box::new(streams::Produced(small::Appends(calls(false))))),
        ("appends", Box::new(streams::Appends { time, orders })),
        ("large-entries", Box::new(disk::LargeEntries { time })),
        ("queue", Box::new(streams::Queue { time, orders })),
        ("replay", Box::new(streams::Replay { orders, entries })),
        ("cold-replay", Box::new(disk::ColdReplay(streams::Replay { orders, entries }))),
        ("delivery-latency", Box::new(streams::Latency { time, orders })),
        ("entry-size", Box::new(streams::EntrySize { orders, entries })),
        ("set-bits", Box::new(bitmaps::SetBits { time, users })),
        ("count-bits", Box::new(bitmaps::Streak::new(time, users, 1, false))),
        ("streak-count", Box::new(bitmaps::Streak::new(time, users, 7, false))),
        ("streak-store", Box::new(bitmaps::Streak::new(time, users, 7, true))),
        ("add-visitors", Box::new(sketches::Add::new(time))),
        (
            "union-count",
            Box::new(sketches::Union { time, days: 365 * scale, answers: Agreement::default() }),
        ),
        ("moves", Box::new(geo::Moves { time, points })),
        ("nearest-10", Box::new(search(10))),
        ("all-nearby", Box::new(search(0))),
        ("member-size", Box::new(geo::MemberSize { points })),
        ("resp-single-appends", resp(64, 1, 1 << 17, Some(orders))),
        ("resp-appends", resp(8, 256, 1 << 20, Some(orders))),
        ("resp-visitors", resp(8, 256, 1 << 21, None)),
        ("follower-reads", Box::new(growth::FollowerReads(options.clone()))),
        ("wide-reader", Box::new(wide(false))),
        ("wide-consumer", Box::new(wide(true))),
        ("many-groups", Box::new(growth::ManyGroups { time, orders, groups: 50_000 })),
        ("fences", Box::new(geo::FencedMoves(geo::Moves { time, points }))),
        ("reads-beside-counts", beside(Load::Bitmaps { store: false }, false)),
        ("reads-beside-stores", beside(Load::Bitmaps { store: true }, false)),
        ("reads-beside-replay", beside(Load::Replay, false)),
        ("reads-beside-checkpoints", beside(Load::Checkpoints, false)),
        ("writes-beside-counts", beside(Load::Bitmaps { store: false }, true)),
        ("writes-beside-stores", beside(Load::Bitmaps { store: true }, true)),
        ("writes-beside-replay", beside(Load::Replay, true)),
        ("writes-beside-checkpoints", beside(Load::Checkpoints, true)),
    ]
}

/// Holds every server to the first answer that any gave to a question.
#[derive(Default)]
struct Agreement<T>(RefCell<HashMap<usize, T>>);

impl<T: Clone + Debug + PartialEq> Agreement<T> {
    fn check(&self, question: usize, answer: T) -> Result<()> {
        let mut answers = self.0.borrow_mut();
        let first = answers.entry(question).or_insert_with(|| answer.clone());
        ensure!(*first == answer, "the servers disagree: {first:?} and {answer:?}");
        Ok(())
    }
}
