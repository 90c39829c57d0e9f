//! A partition's side of the calls that span partitions. [`rounds`](crate::rounds) has the protocol.
//!
//! - `steps`: applying a logged step of a round.
//! - `part`: running a partition's share of a call. `run`: doing so under a hold, as a try or for real.
//! - `access`: what holds and slots mean to other calls.
//! - `scratch`: running a command on copies of its keys.

mod access;
mod part;
mod run;
mod scratch;
mod steps;

pub use scratch::{Evaluated, Limits, evaluate};
