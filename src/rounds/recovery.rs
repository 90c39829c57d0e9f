//! Ending a round. Anyone may do this at any time, so a coordinator that has gone leaves nothing held.

use futures_util::future::join_all;

use super::interface::Partitions;
use crate::api::Result;
use crate::format::partition_call::Request;
use crate::format::proposal::Action;
use crate::format::round_step::Step;
use crate::format::{Proposal, RoundId, RoundStep};

/// A step that needs no token.
pub fn step(id: RoundId, step: Step) -> Proposal {
    let step = RoundStep { id: Some(id), token: 0, step: Some(step) };
    Proposal { action: Some(Action::Round(step.into())), ..Proposal::default() }
}

/// For a partition that has held keys for long: aborts the round unless it is committed, and finishes it there.
pub async fn settle(partitions: &dyn Partitions, first_slot: u32, id: RoundId) -> Result<()> {
    let commits =
        partitions.log_in_metadata(step(id, Step::Settle(true))).await?.fields.is_confirmed;
    partitions.call(first_slot, Request::Round(step(id, Step::Finish(commits)))).await.map(drop)
}

/// Returns whether all have answered.
pub async fn finish_everywhere(
    partitions: &dyn Partitions,
    first_slots: &[u32],
    id: RoundId,
    commits: bool,
) -> bool {
    let finish =
        |&first: &u32| partitions.call(first, Request::Round(step(id, Step::Finish(commits))));
    join_all(first_slots.iter().map(finish).collect::<Vec<_>>()).await.iter().all(Result::is_ok)
}
