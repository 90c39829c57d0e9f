//! Fourfold: bitmaps, HyperLogLogs, geo sets and streams over gRPC, on a durable sharded engine.
//!
//! Each module uses only those below it.
//!
//! - [`cli`]: flags and subcommands.
//! - [`server`]: start-up, listeners, TLS and metrics.
//! - [`redis`] and [`grpc`]: the two protocols.
//! - [`node`]: the process. Rights, admission and budgets, on the way to a partition here or elsewhere.
//! - [`rounds`]: calls that span partitions, as their coordinator runs them.
//! - [`replication`]: how a record is committed, by one node or by a majority.
//! - [`partition`]: one log's state machine. Records, apply, timers, waiters and checkpoints.
//! - [`engine`]: the keyspace, and the commands that read and change it.
//! - [`storage`]: the log, and the rows and blocks of a checkpoint.
//! - [`access`]: tokens and their rights.
//! - [`format`](mod@format): the messages of logs, rows and peers, and their versions.
//! - [`api`]: the public messages, which are the one vocabulary of commands.
//! - [`structures`]: the data structures, with no protobuf, files or clock.
//! - [`net`], `blocking`, `histogram`, `poison` and `seldom`: plumbing that knows nothing of the product.
//!
//! `docs/architecture.md` gives the reasons, and a glossary.

pub mod access;
pub mod api;
mod blocking;
pub mod cli;
pub mod engine;
pub mod format;
pub mod grpc;
mod histogram;
pub mod net;
pub mod node;
pub mod partition;
mod poison;
pub mod redis;
pub mod replication;
pub mod rounds;
mod seldom;
pub mod server;
pub mod storage;
pub mod structures;

/// A property test's settings: the same cases on every run.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(4),
        failure_persistence: None,
        ..Default::default()
    }
}
