//! What partitions add, what crossing them costs, and what callers notice of splits and moves.

mod fleet;
mod moves;
mod throughput;

pub use moves::run as moves;
pub use throughput::run as throughput;
