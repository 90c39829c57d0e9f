//! One log's state machine, with no thread, socket or file of its own.
//!
//! ```text
//! submit ──> queue ──> next_record ──> (replication commits it) ──> apply ──> effects
//!              ▲                                                                │
//!              └───────────── deliveries to waiting consumers ◄─────────────────┤
//!                                                          replies, wake-ups ◄──┘
//! ```
//!
//! Its clock and its files are arguments, and its log is whatever calls `next_record` and `apply`.
//! In a server that is [`replication`](crate::replication), and in the simulation a seeded test.
//!
//! - `partition`: the steps above. `queue` and `draft`: writes on their way into a record.
//! - `machine`: the state that records change. `submitter`: a record that may have to be sent again.
//! - `waiters`, `line` and `wakeups`: consumers and plain readers that wait for entries.
//!   `subscriber`: a consumer of several streams, which waits only for those that have changed.
//! - `presence`: which consumers have a call open here.
//! - `clock`, `wall_clock` and `alarm`: the time, and when timers are next due.
//! - `schedule` and `checkpointer`: when to checkpoint, and the loop that does.
//! - `room`: how much more the disk can be promised.

mod alarm;
mod checkpointer;
mod clock;
mod draft;
mod line;
mod machine;
#[expect(clippy::module_inception, reason = "this file only maps the module")]
mod partition;
mod pass;
mod presence;
mod queue;
mod room;
mod schedule;
mod submitter;
mod subscriber;
mod waiters;
mod wakeups;
mod wall_clock;

pub use checkpointer::{CheckpointLog, CheckpointLoop, Checkpointer};
pub use clock::{Clock, Reading};
pub use draft::Draft;
pub use line::{SubscriberId, Ticket, Waiter};
pub use machine::PendingCheckpoint;
pub use partition::{Options, Partition};
pub use presence::{OpenCall, Presence};
pub use room::{Claim, Need, Room};
pub use submitter::{Outgoing, Submitter};
pub use wakeups::Wakeup;
