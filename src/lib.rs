//! Fourfold: bitmaps, HyperLogLogs, geo sets and streams over gRPC, on a durable sharded engine.
//!
//! Each module uses only those below it.
//!
//! - [`cli`]: flags and subcommands.
//! - [`server`]: the listeners around a node.
//! - [`metrics`]: the page that Prometheus scrapes.
//! - [`cluster`]: replication, and the calls between nodes.
//! - [`redis`]: Redis's words, for the RESP listener and the command line.
//! - [`grpc`]: the services, and errors as statuses.
//! - [`net`]: connections, TLS, and files that are reloaded.
//! - [`node`]: admission, the commit loop, subscriptions, timers and checkpoints.
//! - [`engine`]: the shards, and the commands that read and change them.
//! - [`storage`]: the log, and the rows and blocks of a checkpoint.
//! - [`structures`]: the four data structures, with no protobuf, files or clock.
//! - [`access`]: tokens and their rights.
//! - [`api`]: the protobuf messages, which are the one vocabulary of commands.
//!
//! `docs/architecture.md` gives the reasons.

pub mod access;
pub mod api;
pub mod cli;
pub mod cluster;
pub mod engine;
pub mod grpc;
pub mod metrics;
pub mod net;
pub mod node;
pub mod redis;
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
