//! The state as rows and blocks, both ways.
//!
//! A checkpoint begins by ending an epoch between two records. While later records are applied, the
//! epoch's changes are collected in a [`Cut`], at a reference to each changed piece, and written.
//!
//! Loading checks that a row is well formed, and none of the rules that its request had to pass. A
//! rule can then be tightened without locking out what was stored under the old one.

mod copy;
mod cut;
mod geo_rows;
mod load;
mod load_stream;
mod overlay;
mod rows;
mod save;

pub use cut::{Cut, EndedEpoch};
