//! The tests that need other programs on the `PATH`. `.ci/run` installs them.

#[path = "../support/mod.rs"]
mod support;

mod alerts;
mod chaos;
mod clocks;
mod console;
mod crashes;
mod differential;
mod docs;
mod import;
mod import_cluster;
mod kubernetes;
mod proxy;
mod redis;
mod redis_clients;
mod slow;
mod upgrade;
