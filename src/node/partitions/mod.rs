//! A node among partitions. Until the cluster is split, the root is the only one and is always here.
//!
//! - `map` and `directory`: where the partitions are, and how a node finds out.
//! - `routing`: taking a call to its partition. `spanning`: coordinating one that has several.
//! - `forward` and `fragments`: the standing stream to another node. `service`: its other end.
//! - `serving`: what a replica does for another node, or for this one. `sessions`: the same, for calls that last.
//! - `own_rounds`: those that this node coordinates. `tasks`: what runs once the cluster is split.
//! - `courier`: relays outboxes. `resolver`: ends rounds that have been left open. `splitting`: makes a split.

mod courier;
pub(super) mod directory;
pub(super) mod forward;
mod fragments;
pub(super) mod map;
pub(super) mod own_rounds;
mod resolver;
pub(super) mod routing;
mod service;
mod serving;
pub(super) mod sessions;
pub(super) mod spanning;
mod splitting;
mod tasks;

pub use service::routes;
pub(super) use tasks::run;
