//! The way into a node, for every protocol.

use std::sync::Arc;

use bytesize::ByteSize;
use prost::Message;
use tokio::sync::oneshot;

use super::Node;
use super::queue::Verdict;
use crate::api::command::Request;
use crate::api::internal::Proposal;
use crate::api::internal::proposal::Action;
use crate::api::reply::Response;
use crate::api::*;
use crate::engine::{
    Answer, BitmapSnapshot, Effect, Handler, Outcome, Patience, Unready, validate,
};

const REQUEST_ID_BYTES_MAX: usize = 256;

#[derive(Clone)]
pub struct Caller {
    pub(super) node: Arc<Node>,
    /// Where this caller's pages are cut.
    pub(super) reply_bytes: u64,
}

impl Caller {
    pub fn new(node: Arc<Node>, reply_bytes: u64) -> Self {
        Self { node, reply_bytes }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Finds what would have a command refused if it were made now.
    pub fn check(&self, command: &Command) -> Result<()> {
        validate(command, self.reply_bytes)?;
        self.check_room(command.effect())
    }

    pub async fn call<C: Call>(&self, request: C) -> Result<C::Response> {
        let response = self.execute(request.into()).await?;
        Ok(C::response(response).expect("a command has its own kind of response"))
    }

    pub async fn execute(&self, mut command: Command) -> Result<Response> {
        let request_id = command.take_request_id();
        match command.request {
            Some(Request::StreamFetch(fetch)) if fetch.block.is_some() => {
                Box::pin(self.fetch_blocking(fetch)).await.map(Response::StreamFetch)
            }
            Some(Request::StreamFetchGroup(fetch)) if fetch.block.is_some() => {
                Box::pin(self.fetch_group_blocking(fetch, request_id))
                    .await
                    .map(Response::StreamFetchGroup)
            }
            _ => Ok(self.run(Action::Command(command), request_id).await?.into_one()),
        }
    }

    pub async fn execute_batch(&self, mut batch: ExecuteRequest) -> Result<ExecuteResponse> {
        if let Some(at) = batch.commands.iter_mut().position(|it| !it.take_request_id().is_empty())
        {
            let field = format!("commands[{at}].request_id");
            return Err(Error::invalid(field, "is set; give the batch one in its place"));
        }
        let request_id = std::mem::take(&mut batch.request_id);
        Ok(self.run(Action::Batch(batch), request_id).await?.into_many())
    }

    pub async fn export(&self, request: ExportRequest) -> Result<BitmapSnapshot> {
        validate(&request, self.reply_bytes)?;
        self.read(request).await
    }

    async fn run(&self, action: Action, request_id: String) -> Result<Answer> {
        validate(&action, self.reply_bytes)?;
        // Even a read is logged if it has an ID, since its reply has to be remembered.
        if action.effect() == Effect::Read && request_id.is_empty() {
            return self.read(action).await;
        }
        self.propose(self.proposal(action, request_id)?).await
    }

    /// The last chance to refuse a write that is valid.
    pub(super) fn proposal(&self, action: Action, request_id: String) -> Result<Proposal> {
        if request_id.len() > REQUEST_ID_BYTES_MAX {
            let found = format!("{} bytes", request_id.len());
            return Err(Error::too_large("request_id", found, REQUEST_ID_BYTES_MAX));
        }
        self.check_room(action.effect())?;
        let mut proposal = Proposal { action: Some(action), ..Proposal::default() };
        if !request_id.is_empty() {
            proposal.fingerprint = xxhash_rust::xxh3::xxh3_64(&proposal.encode_to_vec());
        }
        Ok(Proposal { request_id, reply_bytes: self.reply_bytes, ..proposal })
    }

    fn check_room(&self, effect: Effect) -> Result<()> {
        if let Some(limit) = self.node.settings.max_memory
            && self.node.engine.data_bytes() >= limit
            && effect == Effect::Write
        {
            return Err(Reason::OutOfMemory.error(format!(
                "keys and values have reached --max-memory, {}; delete some, or raise it",
                ByteSize(limit)
            )));
        }
        Ok(())
    }

    pub(super) async fn propose(&self, proposal: Proposal) -> Result<Answer> {
        self.conclude(self.node.queue.admit(proposal)?.await).await
    }

    pub(super) async fn conclude(
        &self,
        verdict: Result<Verdict, oneshot::error::RecvError>,
    ) -> Result<Answer> {
        let message = "the server failed during this write, which may or may not have been made";
        self.finish(verdict.map_err(|_| Reason::OutcomeUnknown.error(message))??).await
    }

    /// Runs a read that is known to be valid: on this thread if it is quick.
    pub(super) async fn read<H: Handler + Send + 'static>(
        &self,
        mut handler: H,
    ) -> Result<H::Response> {
        let (node, reply_bytes) = (&self.node, self.reply_bytes);
        node.check_health()?;
        let mut clock_ms = node.settings.clock.now_ms();
        loop {
            let attempt = node.engine.read(&handler, clock_ms, reply_bytes, Patience::None);
            match attempt {
                Ok(outcome) => return self.finish(outcome?).await,
                Err(Unready::Overdue) => {}
                Err(Unready::WouldWait) => {
                    let patiently = move |node: &Node| {
                        let read =
                            node.engine.read(&handler, clock_ms, reply_bytes, Patience::Unlimited);
                        read.map(|outcome| outcome?.finish()).map_err(|_| handler)
                    };
                    match node.blocking(patiently).await {
                        Ok(response) => return response,
                        Err(overdue) => handler = overdue,
                    }
                }
            }
            // Only the log expires a key. Its time is then recent enough to read at.
            node.queue.tick().await?;
            clock_ms = 0;
        }
    }

    async fn finish<T: Send + 'static>(&self, outcome: Outcome<T>) -> Result<T> {
        if outcome.is_slow() {
            self.node.blocking(|_| outcome.finish()).await
        } else {
            outcome.finish()
        }
    }
}

impl Node {
    /// Runs work that may wait or take long, off the threads that serve sockets.
    pub(super) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let node = self.clone();
        match tokio::task::spawn_blocking(move || work(&node))
            .await
            .map_err(|it| it.try_into_panic())
        {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this task too.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}
