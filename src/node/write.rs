//! The way of a write: admission, then the partition's queue, and the wait for its result.

use prost::Message;
use tokio::sync::oneshot::error::RecvError;

use super::caller::Caller;
use crate::api::command::Request;
use crate::api::{Error, Reason, Result};
use crate::engine::stream::DeadLetterKey;
use crate::engine::{Answer, Effect, Handler, WriteResult};
use crate::format::proposal::Action;
use crate::format::{Proposal, Reservation, Version};

const REQUEST_ID_BYTES_MAX: usize = 256;

impl Caller {
    /// Runs a write that is known to be valid, and permitted on the keys that it names.
    pub(super) async fn write(
        &self,
        mut action: Action,
        effect: Effect,
        request_id: String,
    ) -> Result<Answer> {
        self.resolve_defaults(&mut action).await?;
        self.permit_indirect_keys(&action).await?;
        let bytes = action.encoded_len() as u64;
        self.node.partition().pace(bytes).await;
        self.node.wait_for_disk(effect, bytes).await;
        if action.amplifies() {
            return Box::pin(self.write_with_reservation(action, request_id)).await;
        }
        self.propose(self.admit(action, request_id)?).await
    }

    async fn write_with_reservation(&self, action: Action, request_id: String) -> Result<Answer> {
        let node = &self.node;
        let keys = action.keys();
        let pinned = node.partition().pin(keys.owned()).await?;
        let bytes = pinned.inspect(&keys, |context| action.growth(context));
        drop((pinned, keys));
        let _reserved = node.reservations.reserve(bytes, || node.memory_left()).await;
        let result_bytes = bytes.min(node.memory_left());
        node.wait_for_disk(action.effect(), result_bytes).await;
        node.check_disks(action.effect(), result_bytes)?;
        // In this order, a write that ends meanwhile counts twice rather than not at all.
        let settled = node.partition().engine().grants.settled();
        let left = node.memory_left().min(node.disk_left());
        let reservation = Some(Reservation { bytes, ceiling: settled.saturating_add(left) });
        let proposal = self.admit(action, request_id)?;
        self.propose(Proposal { growth_bytes: Some(left), reservation, ..proposal }).await
    }

    /// Fills in the keys that default to something in the state, since a record must name its keys.
    async fn resolve_defaults(&self, action: &mut Action) -> Result<()> {
        for command in action.commands_mut() {
            if let Some(Request::StreamRedrive(redrive)) = &mut command.request
                && redrive.dead_letter_key.is_empty()
            {
                let lookup =
                    DeadLetterKey { key: redrive.key.clone(), group: redrive.group.clone() };
                redrive.dead_letter_key = Box::pin(self.read(lookup)).await?;
                self.permit(std::slice::from_ref(command))?;
            }
        }
        Ok(())
    }

    /// The last chance to refuse a write. What passes must be applied once it is logged.
    pub(super) fn admit(&self, action: Action, request_id: String) -> Result<Proposal> {
        if request_id.len() > REQUEST_ID_BYTES_MAX {
            let found = format!("{} bytes", request_id.len());
            return Err(Error::too_large("request_id", found, REQUEST_ID_BYTES_MAX));
        }
        self.node.replication().quorum().check()?;
        let effect = action.effect();
        self.node.check_quota(effect)?;
        let bytes = action.encoded_len() as u64;
        self.node.check_request_size(bytes)?;
        self.node.check_disks(effect, bytes)?;
        let mut proposal = Proposal { action: Some(action), ..Proposal::default() };
        if !request_id.is_empty() {
            proposal.fingerprint = xxhash_rust::xxh3::xxh3_64(&proposal.encode_to_vec());
            proposal.token = self.rights()?.map(|rights| rights.name.clone());
        }
        let slack_bytes = Some(self.node.slack_bytes(effect));
        Ok(Proposal { request_id, slack_bytes, reply_bytes: self.reply_bytes, ..proposal })
    }

    pub(super) async fn propose(&self, proposal: Proposal) -> Result<Answer> {
        let quorum = self.node.replication().quorum();
        if !quorum.is_current() && self.node.partition().version() < Version::CURRENT {
            // The cluster's version may be higher than this node has learnt yet.
            quorum.read_barrier().await?;
        }
        self.node.partition().gather_writes(self.node.replication().sync_time());
        let applied = self.node.partition().submit(proposal)?;
        self.answer(applied.await).await
    }

    pub(super) async fn answer(&self, applied: Result<WriteResult, RecvError>) -> Result<Answer> {
        let message = "the server failed during this write, which may or may not have been made";
        let result = applied.map_err(|_| Reason::OutcomeUnknown.error(message))?;
        self.finish(result?).await
    }
}
