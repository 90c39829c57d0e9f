//! The way of a write: admission, then the partition's queue, and the wait for its result.

use prost::Message;
use tokio::sync::oneshot::error::RecvError;

use super::caller::Caller;
use crate::api::command::Request;
use crate::api::{Error, Reason, Result};
use crate::engine::{Answer, Handler, WriteResult};
use crate::format::part_step::Step;
use crate::format::proposal::Action;
use crate::format::{Proposal, Reservation, Version};

const REQUEST_ID_BYTES_MAX: usize = 256;

impl Caller {
    /// Runs a write that is known to be valid, and permitted on the keys that it names.
    pub(super) async fn write(&self, proposal: Proposal) -> Result<Answer> {
        let action = proposal.whole();
        if !matches!(action, Action::Relay(_)) {
            self.permit_indirect_keys(&action.keys()).await?;
        }
        self.make_way_for(action).await;
        if action.amplifies() {
            return Box::pin(self.write_with_reservation(proposal)).await;
        }
        self.propose(self.admit(proposal)?).await
    }

    /// Waits for checkpoints, if the write needs them to catch up or to make room.
    pub(super) async fn make_way_for(&self, action: &Action) {
        let bytes = action.encoded_len() as u64;
        self.partition().pace(bytes).await;
        self.quota().wait_for_disk(action.effect(), bytes).await;
    }

    async fn write_with_reservation(&self, proposal: Proposal) -> Result<Answer> {
        let quota = self.quota();
        let action = proposal.whole();
        let keys = action.keys();
        let pinned = self.partition().pin(keys.owned()).await?;
        let bytes = pinned.inspect(&keys, |context| action.growth(context));
        drop((pinned, keys));
        let _reserved = self.node.reservations.reserve(bytes, || quota.memory_left()).await;
        let result_bytes = bytes.min(quota.memory_left());
        quota.wait_for_disk(action.effect(), result_bytes).await;
        quota.check_disks(action.effect(), result_bytes)?;
        // In this order, a write that ends meanwhile counts twice rather than not at all.
        let settled = self.partition().engine().grants.settled();
        let left = quota.bytes_left();
        let reservation = Some(Reservation { bytes, ceiling: settled.saturating_add(left) });
        self.propose(Proposal { growth_bytes: Some(left), reservation, ..self.admit(proposal)? })
            .await
    }

    /// Fills in the keys that default to something in the state, since a record must name its keys.
    pub(super) async fn resolve_defaults(&self, action: &mut Action) -> Result<()> {
        for command in action.commands_mut() {
            if let Some(Request::StreamRedrive(redrive)) = &mut command.request
                && redrive.dead_letter_key.is_empty()
            {
                let look_up = || async {
                    let owner = self.node.map().layout.owner(&redrive.key)?;
                    self.read_step(owner, Step::DeadLetterKey(redrive.clone())).await
                };
                redrive.dead_letter_key = Box::pin(self.by_the_map(look_up)).await?.texts.concat();
                self.permit(std::slice::from_ref(command))?;
            }
        }
        Ok(())
    }

    /// Adds what tells a repeat of the request from another use of its ID.
    pub(super) fn identify(&self, action: Action, request_id: String) -> Result<Proposal> {
        if request_id.len() > REQUEST_ID_BYTES_MAX {
            let found = format!("{} bytes", request_id.len());
            return Err(Error::too_large("request_id", found, REQUEST_ID_BYTES_MAX));
        }
        let mut proposal = Proposal::of(action);
        if !request_id.is_empty() {
            proposal.fingerprint = xxhash_rust::xxh3::xxh3_64(&proposal.encode_to_vec());
            proposal.token = self.rights()?.map(|rights| rights.name.clone());
        }
        Ok(Proposal { request_id, ..proposal })
    }

    /// The last chance to refuse a write. What passes must be applied once it is logged.
    pub(super) fn admit(&self, proposal: Proposal) -> Result<Proposal> {
        self.quorum().check()?;
        let quota = self.quota();
        let effect = proposal.whole().effect();
        quota.check_memory(effect)?;
        let bytes = proposal.whole().encoded_len() as u64;
        quota.check_request_size(bytes)?;
        quota.check_disks(effect, bytes)?;
        let slack_bytes = Some(quota.slack_bytes(effect));
        Ok(Proposal { slack_bytes, reply_bytes: self.reply_bytes, ..proposal })
    }

    pub(super) async fn propose(&self, proposal: Proposal) -> Result<Answer> {
        let partition = self.partition();
        if !self.quorum().is_current() && partition.version() < Version::CURRENT {
            // The cluster's version may be higher than this node has learnt yet.
            self.quorum().read_barrier().await?;
        }
        partition.gather_writes(self.replica().replication.sync_time());
        let applied = partition.submit(proposal)?;
        self.answer(applied.await).await
    }

    pub(super) async fn answer(&self, applied: Result<WriteResult, RecvError>) -> Result<Answer> {
        let message = "the server failed during this write, which may or may not have been made";
        let result = applied.map_err(|_| Reason::OutcomeUnknown.error(message))?;
        self.finish(result?).await
    }
}
