//! The tests that need nothing but Rust, by promise. Each drives a real server over a socket.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod api;
mod backup;
mod bad_input;
mod blame;
mod cases;
mod cli;
mod cluster;
mod damage;
mod delayed;
mod delivery;
mod formats;
mod group;
mod growth;
mod holds;
mod keys;
mod layout;
mod ledger;
mod limits;
mod long_replies;
mod mending;
mod mesh;
mod overload;
mod policies;
mod quorum;
mod recovery;
mod replay;
mod resp;
mod retention;
mod retries;
mod rewind;
mod scenarios;
mod sharing;
mod simulation;
mod soak;
mod stalls;
mod subscriptions;
mod tightest;
mod tls;
mod tracking;
mod versions;
mod watching;
