//! Calls whose keys are in several partitions, with the result that one node would give.
//!
//! The node that takes such a call is its *coordinator*. It turns the call into a *part* for each
//! partition. A read needs no more than that, and a check that no part has changed since. A write, or a
//! read that keeps failing that check, takes a *round* of two-phase commit:
//!
//! ```text
//! partitions:  Hold ──> (Try ...) ──> Prepare ─────────────────> Finish
//! metadata:                                     Decide ──────────────────> Forget
//!                       values that    every     the answer       run the part,
//!                       others need    result    is kept          release the keys
//! ```
//!
//! **Invariants.**
//! - A round holds all its keys before it looks at any, and has one time: the latest of its holds'.
//! - A round that waits for keys holds none in a later partition, so there is no deadlock.
//! - It is committed exactly if the metadata group has logged its Decide. Anyone may *settle* a round
//!   there, which aborts it unless it is committed. So no hold is ever released on a timeout alone.
//! - Every step may be repeated, or come late.
//!
//! Nothing here has a thread, a socket or a clock. [`Partitions`] gives it those, or a seeded test does.
//!
//! - `interface` and `layout`: what a coordinator needs, and which partition has a key.
//! - `coordinator`: from a call to its answer. `reading` and `round`: the two ways to run parts.
//! - `draft`: the parts as they are put together. `commands`, `gather` and `streams`: the steps of each command.
//! - `recovery`: ending a round whose coordinator has not.

mod commands;
mod coordinator;
mod draft;
mod gather;
mod interface;
mod layout;
mod reading;
mod recovery;
mod round;
mod streams;

pub use coordinator::{coordinate, with_everything_held};
pub use interface::{Bounds, Partitions, SpanningCall};
pub use layout::Layout;
pub use recovery::{finish_everywhere, settle, step};
