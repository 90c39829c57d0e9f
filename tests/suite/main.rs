//! The tests that need nothing but Rust, by promise. Each drives a real server over a socket.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod api;
mod backup;
mod damage;
mod mesh;
mod overload;
mod tls;
mod watching;
mod bad_input;
mod cases;
mod cli;
mod delivery;
mod determinism;
mod keys;
mod ledger;
mod limits;
mod policies;
mod recovery;
mod resp;
mod retention;
mod retries;
mod scenarios;
mod subscriptions;
mod tracking;
mod workload;
