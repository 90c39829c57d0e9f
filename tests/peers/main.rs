//! The tests that need other programs on the `PATH`. `.ci/run` installs them.

#[path = "../support/mod.rs"]
mod support;

mod alerts;
mod crashes;
mod differential;
mod proxy;
mod docs;
mod import;
mod redis;
mod redis_clients;
