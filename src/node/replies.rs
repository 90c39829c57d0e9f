//! Room for replies. A small one never waits, and a large one waits while the budget is spent.
//!
//! A reply's size is known only once it is made. So a read is simply made, and if it proves large
//! with no room for it, it is dropped and made again later. A caller that waits thus holds nothing.

use prost::Message;
use tokio::sync::OwnedSemaphorePermit;

use super::budget::{PAGE_BYTES, SMALL_BYTES};
use super::caller::Caller;
use crate::api::Result;
use crate::api::reply::Response;
use crate::blocking::blocking;
use crate::engine::{Answer, Outcome};
use crate::format::proposal::Action;

impl Caller {
    /// Runs a read that is known to be valid.
    pub(super) async fn answer_read(&self, action: Action) -> Result<Answer> {
        let paged = self.paged();
        if matches!(&action, Action::Command(command) if command.is_lookup()) {
            return paged.read(action).await;
        }
        Box::pin(self.answer_any_read(paged, action)).await
    }

    async fn answer_any_read(&self, paged: Self, action: Action) -> Result<Answer> {
        if self.reply_bytes > PAGE_BYTES {
            // A page is tried first, since that needs no slot.
            let page = Box::pin(paged.read_with_room(action.clone())).await?;
            let is_short = match &page {
                Answer::One(response) => response.is_truncated(),
                Answer::Many(batch) => {
                    batch.results.iter().flat_map(|it| &it.response).any(Response::is_partial)
                }
                Answer::Part(_) => false,
            };
            if !is_short {
                return Ok(page);
            }
        }
        self.read_with_room(action).await
    }

    async fn read_with_room(&self, action: Action) -> Result<Answer> {
        let budget = &self.node.replies;
        let answer = self.read(action.clone()).await?;
        let Some(bytes) = self.room_needed(&answer) else { return Ok(answer) };
        drop(answer);
        let _room = budget.reserve(bytes).await;
        self.read(action).await
    }

    /// Builds the reply to a write, which cannot be made again.
    pub(super) async fn finish(&self, outcome: Outcome<Answer>) -> Result<Answer> {
        let budget = &self.node.replies;
        if outcome.is_slow() {
            // Its entries stay on disk meanwhile.
            let _room = Box::pin(budget.reserve(SMALL_BYTES)).await;
            return Box::pin(self.finish_slowly(outcome)).await;
        }
        // Until they are encoded, entries in memory are shared with their stream.
        let is_shared = matches!(outcome, Outcome::Deferred { .. });
        let answer = outcome.finish()?;
        if is_shared && let Some(bytes) = self.room_needed(&answer) {
            Box::pin(budget.reserve(bytes)).await;
        }
        Ok(answer)
    }

    pub(super) async fn finish_slowly<T: Send + 'static>(&self, outcome: Outcome<T>) -> Result<T> {
        let slot = self.slot_for_reply().await;
        self.build_reply(slot, || outcome.finish()).await
    }

    /// `None` if the reply can go out now.
    fn room_needed(&self, answer: &Answer) -> Option<u64> {
        if !self.node.replies.is_spent() {
            return None;
        }
        let bytes = match answer {
            Answer::One(response) => response.encoded_len(),
            Answer::Many(batch) => batch.encoded_len(),
            // Its keys may be held meanwhile, so it does not wait.
            Answer::Part(_) => 0,
        };
        Some(bytes as u64).filter(|&bytes| bytes > SMALL_BYTES)
    }

    /// Only a reply with no pages needs a slot.
    pub(super) async fn slot_for_reply(&self) -> Option<OwnedSemaphorePermit> {
        if self.reply_bytes <= PAGE_BYTES {
            return None;
        }
        self.node.turns.unpaged_replies.clone().acquire_owned().await.ok()
    }

    pub(super) async fn build_reply<T: Send + 'static>(
        &self,
        slot: Option<OwnedSemaphorePermit>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        blocking(move || {
            // The slot is held until the work ends, even if the caller has gone by then.
            let _slot = slot;
            work()
        })
        .await
    }
}
