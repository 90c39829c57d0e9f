//! The state as rows and blocks, both ways.
//!
//! A checkpoint is made in two steps. A [`Cut`] is taken between two records, which costs a
//! reference to each changed piece. It is then written while later records are applied.
//!
//! Loading checks that a row is well formed, and none of the rules that its request had to pass. A
//! rule can then be tightened without locking out what was stored under the old one.

mod cut;
mod load;
mod load_stream;
mod rows;
mod save;

pub use cut::Cut;
