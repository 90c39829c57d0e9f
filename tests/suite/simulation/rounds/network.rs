//! What coordinators send. It waits here until the seed delivers it, loses it, or does so more than once.

use fourfold::api::{Error, Result};
use fourfold::engine::PartReply;
use fourfold::format::partition_call::Request;
use fourfold::format::{Proposal, RoundId, Slots};
use fourfold::rounds::Partitions;
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub struct Message {
    /// `None` is the metadata group.
    pub to: Option<u32>,
    pub request: Request,
    /// `None` in a repeat, and once the sender has given up.
    pub reply: Option<oneshot::Sender<Result<PartReply>>>,
}

#[derive(Default)]
pub struct Network {
    pub messages: Mutex<Vec<Message>>,
    rounds: Mutex<u64>,
    pub finished: Mutex<Vec<RoundId>>,
}

impl Network {
    pub async fn send(&self, to: Option<u32>, request: Request) -> Result<PartReply> {
        let (reply, replied) = oneshot::channel();
        self.messages.lock().push(Message { to, request, reply: Some(reply) });
        replied.await.unwrap_or_else(|_| Err(Error::outcome_unknown("a message was lost")))
    }
}

#[tonic::async_trait]
impl Partitions for Network {
    async fn call(&self, first_slot: u32, request: Request) -> Result<PartReply> {
        // As between two nodes.
        PartReply::from_wire(self.send(Some(first_slot), request).await?.into_wire()?)
    }

    async fn log_in_metadata(&self, proposal: Proposal) -> Result<PartReply> {
        self.send(None, Request::Round(proposal)).await
    }

    fn begin_round(&self, _: &[Slots], _: bool) -> Result<RoundId> {
        let mut number = self.rounds.lock();
        *number += 1;
        Ok(RoundId { node: 1, session: *number % 3, number: *number })
    }

    fn end_round(&self, id: RoundId, is_finished: bool) {
        self.finished.lock().extend(is_finished.then_some(id));
    }

    async fn compute(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}
