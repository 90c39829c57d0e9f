//! Work that waits its turn for keys, away from the thread that applies records.

use std::sync::Arc;

use compact_str::CompactString;
use tokio::sync::oneshot;

use super::answer::Answer;
use super::handler::Outcome;
use super::keyspace::Keyspace;
use super::object::Object;
use super::open_rounds::OpenRound;
use crate::api::Result;
use crate::format::{Part, Proposal, RoundRow};
use crate::structures::stream::Allowance;

pub type WriteResult = Result<Outcome<Answer>>;

/// Only the node that took a write has one for it.
pub type Responder = Option<oneshot::Sender<WriteResult>>;

#[expect(clippy::large_enum_variant, reason = "a job is always in a box of its own")]
pub enum Job {
    /// `private` has the job's moment, and the keys that it only reads. `lent` are its other keys.
    Write { step: Step, private: Keyspace, lent: Vec<CompactString> },
    /// For a read that came to a key which was held.
    Pin { key: CompactString, reply: oneshot::Sender<Option<Box<Object>>> },
}

/// A part of a record.
pub enum Step {
    Proposal(Proposal, Responder),
    /// The rest of a proposal that has been made: its reply, which is slow to build, and is needed
    /// for the request window.
    Reply(Proposal, Outcome<Answer>, Responder),
    Timers(CompactString, Allowance),
    Part(HeldPart, Responder),
}

/// A partition's share of a call that spans several.
pub struct HeldPart {
    pub round: OpenRound,
    /// The Try or the Prepare that has the part, and the number of that step.
    pub row: Arc<RoundRow>,
    pub step: u64,
    /// Otherwise it is undone.
    pub is_real: bool,
}

impl HeldPart {
    pub fn part(&self) -> &Part {
        self.row.part().expect("the row is of a step with a part")
    }
}
