//! The way of a write: admission, then the partition's queue, and the wait for its result.

use prost::Message;
use tokio::sync::oneshot::error::RecvError;

use super::caller::Caller;
use crate::api::command::Request;
use crate::api::{Command, Error, Reason, Result};
use crate::engine::stream::DeadLetterKey;
use crate::engine::{Answer, Handler, WriteResult};
use crate::format::proposal::Action;
use crate::format::{Proposal, Version};

const REQUEST_ID_BYTES_MAX: usize = 256;

impl Caller {
    /// Runs a write that is known to be valid, and permitted on the keys that it names.
    pub(super) async fn write(&self, mut action: Action, request_id: String) -> Result<Answer> {
        self.resolve_defaults(&mut action).await?;
        self.permit_indirect_keys(&action).await?;
        if !action.commands().iter().any(Command::amplifies) {
            return self.propose(self.admit(action, request_id)?).await;
        }
        let _slot = self.node.slots.amplifying_writes.acquire().await;
        let growth_bytes = Some(self.node.memory_left());
        self.propose(Proposal { growth_bytes, ..self.admit(action, request_id)? }).await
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
        self.node.check_quota(action.effect())?;
        let delivers =
            |command: &Command| matches!(command.request, Some(Request::StreamFetchGroup(_)));
        if action.commands().iter().any(delivers) {
            self.node.check_delivery_quota()?;
        }
        let mut proposal = Proposal { action: Some(action), ..Proposal::default() };
        if !request_id.is_empty() {
            proposal.fingerprint = xxhash_rust::xxh3::xxh3_64(&proposal.encode_to_vec());
        }
        Ok(Proposal { request_id, reply_bytes: self.reply_bytes, ..proposal })
    }

    pub(super) async fn propose(&self, proposal: Proposal) -> Result<Answer> {
        let quorum = self.node.replication().quorum();
        if !quorum.is_current() && self.node.partition().version() < Version::CURRENT {
            // The cluster's version may be higher than this node has learnt yet.
            quorum.read_barrier().await?;
        }
        let applied = self.node.partition().submit(proposal)?;
        self.answer(applied.await).await
    }

    pub(super) async fn answer(&self, applied: Result<WriteResult, RecvError>) -> Result<Answer> {
        let message = "the server failed during this write, which may or may not have been made";
        let result = applied.map_err(|_| Reason::OutcomeUnknown.error(message))?;
        self.finish(result?).await
    }
}
