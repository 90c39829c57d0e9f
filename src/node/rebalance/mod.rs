//! Splitting a cluster, and spreading its partitions.
//!
//! Nothing is stored of a rebalance. Each step leaves the partitions in a state from which the next plan
//! goes on, so after any failure it is simply run again.
//!
//! - `splits` and `placement`: the plan, as pure functions. `run`: making it, and its steps.

mod placement;
mod run;
mod splits;
