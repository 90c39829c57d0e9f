//! What a coordinator needs of its node, and what it passes between its own stages.

use tokio::sync::oneshot;

use crate::api::{Error, ExecuteResponse, Result};
use crate::engine::PartReply;
use crate::format::partition_call::Request;
use crate::format::proposal::Action;
use crate::format::{KeyCopy, Part, Proposal, RoundId, Slots};

#[tonic::async_trait]
pub trait Partitions: Sync {
    /// Calls the partition with this first slot. After an error, the request may still be made.
    async fn call(&self, first_slot: u32, request: Request) -> Result<PartReply>;

    /// Logs a step in the metadata group. Only after `OUTCOME_UNKNOWN` or `UNREADABLE` may it still count.
    async fn log_in_metadata(&self, proposal: Proposal) -> Result<PartReply>;

    /// Fails if a round over these partitions is known to be hopeless, so that it holds nothing in vain.
    fn begin_round(&self, partitions: &[Slots], writes: bool) -> Result<RoundId>;

    /// The coordinator has done all that it will. If `is_finished`, the decision can be forgotten.
    fn end_round(&self, id: RoundId, is_finished: bool);

    /// Runs work that may block.
    async fn compute(&self, work: Box<dyn FnOnce() + Send>);
}

pub(super) async fn compute<T: Send + 'static>(
    partitions: &dyn Partitions,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let (sender, result) = oneshot::channel();
    partitions.compute(Box::new(|| _ = sender.send(work()))).await;
    result.await.expect("the work was run")
}

pub struct SpanningCall {
    /// It is valid, and permitted.
    pub action: Action,
    /// Has the request ID, its fingerprint and the caller's token, and no action.
    pub request: Proposal,
    pub bounds: Bounds,
    /// A read takes each part as it comes, with no check.
    pub reads_locally: bool,
}

#[derive(Clone, Copy)]
pub struct Bounds {
    pub reply_bytes: u64,
    /// For the copies from one partition, and for a result that is made of copies.
    pub copy_bytes: u64,
    /// A larger copy is logged in pieces of this size.
    pub piece_bytes: usize,
}

/// Why a call's parts were not completed.
#[derive(Debug)]
pub(super) enum Stop {
    /// One command has failed. The rest of its batch goes on.
    Command(Error),
    Call(Error),
    /// The request has been made before, with this answer.
    Repeat(ExecuteResponse),
    /// The round must hold these streams too.
    Unheld(Vec<String>),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        if error.reason.is_internal() { Self::Call(error) } else { Self::Command(error) }
    }
}

/// A way to run parts.
#[tonic::async_trait]
pub(super) trait Runner: Send {
    /// Gives a reply for each. `is_last` says that these are the call's whole parts.
    async fn run(
        &mut self,
        parts: Vec<(Slots, Part)>,
        is_last: bool,
    ) -> Result<Vec<PartReply>, Stop>;

    /// Sends the data ahead, if it is too large to go with its part.
    async fn stage(&mut self, partition: Slots, copy: &mut KeyCopy) -> Result<(), Stop>;

    /// The time at which copies count.
    fn time_ms(&self) -> u64;
}
