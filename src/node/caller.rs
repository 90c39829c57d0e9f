//! The way into a node, for every protocol.

use std::slice::from_ref;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use futures_util::stream::{self, Stream};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::Node;
use super::queue::Verdict;
use crate::access::Credential;
use crate::api::command::Request;
use crate::api::internal::Proposal;
use crate::api::internal::proposal::Action;
use crate::api::reply::Response;
use crate::api::*;
use crate::engine::{Answer, Effect, Handler, Outcome, Patience, Unready, validate};

const REQUEST_ID_BYTES_MAX: usize = 256;
const LIKELY_PAGE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Caller {
    pub(super) node: Arc<Node>,
    /// Where this caller's pages are cut, unless too many replies are in flight.
    pub(super) reply_bytes: u64,
    pub credential: Credential,
    /// In a cluster, its reads take this node's state as it is, which may be behind.
    pub reads_locally: bool,
}

impl Caller {
    pub fn new(node: Arc<Node>, reply_bytes: u64) -> Self {
        Self { node, reply_bytes, credential: Credential::default(), reads_locally: false }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Finds what would have a command refused if it were made now.
    pub fn check(&self, command: &Command) -> Result<()> {
        self.permit(from_ref(command))?;
        validate(command, self.reply_bytes)?;
        self.node.check_room(command.effect())
    }

    pub async fn call<C: Call>(&self, request: C) -> Result<C::Response> {
        let response = self.execute(request.into()).await?;
        Ok(C::response(response).expect("a command has its own kind of response"))
    }

    pub async fn execute(&self, mut command: Command) -> Result<Response> {
        let request_id = command.take_request_id();
        if command.blocks() {
            return Box::pin(self.execute_blocking(command, request_id)).await;
        }
        Ok(self.run(Action::Command(command), request_id).await?.into_one())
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

    pub async fn export(
        &self,
        request: ExportRequest,
    ) -> Result<impl Stream<Item = Result<ExportResponse>> + use<>> {
        let like = [GetBytesRequest { key: request.key.clone(), ..Default::default() }.into()];
        self.permit(&like)?;
        validate(&request, self.reply_bytes)?;
        self.node.replies.admit(self.reply_bytes)?;
        let frames = stream::iter(self.read(request).await?.map(Ok));
        Ok(self.guard(move |caller| caller.permit(&like), frames))
    }

    async fn execute_blocking(&self, command: Command, request_id: String) -> Result<Response> {
        self.permit(from_ref(&command))?;
        let fetched = async {
            match command.request.clone() {
                Some(Request::StreamFetch(it)) => {
                    self.fetch_blocking(it).await.map(Response::StreamFetch)
                }
                Some(Request::StreamFetchGroup(it)) => {
                    self.fetch_group_blocking(it, request_id).await.map(Response::StreamFetchGroup)
                }
                _ => unreachable!("only fetches block"),
            }
        };
        tokio::select! {
            biased;
            error = self.clone().revocation(|caller| caller.permit(from_ref(&command))) => Err(error),
            fetched = fetched => fetched,
        }
    }

    async fn run(&self, action: Action, request_id: String) -> Result<Answer> {
        self.permit(action.commands())?;
        validate(&action, self.reply_bytes)?;
        // Even a read is logged if it has an ID, since its reply has to be remembered.
        let answer = if action.effect() == Effect::Read && request_id.is_empty() {
            self.node.replies.admit(0)?;
            self.read(action).await?
        } else {
            self.permit_reach(action.commands()).await?;
            let amplifies = self.node.settings.max_memory.is_some()
                && action.commands().iter().any(Command::amplifies);
            // These go one at a time, or each would be promised the same free memory.
            let turn = OptionFuture::from(amplifies.then(|| self.node.amplifying.lock())).await;
            let growth_bytes = turn.as_ref().and_then(|_| self.node.memory_left());
            self.propose(Proposal { growth_bytes, ..self.proposal(action, request_id)? }).await?
        };
        Ok(self.censor(answer))
    }

    pub(super) fn page_bytes(&self) -> u64 {
        self.node.replies.page_bytes(self.reply_bytes)
    }

    /// The last chance to refuse a write that is valid.
    pub(super) fn proposal(&self, action: Action, request_id: String) -> Result<Proposal> {
        if request_id.len() > REQUEST_ID_BYTES_MAX {
            let found = format!("{} bytes", request_id.len());
            return Err(Error::too_large("request_id", found, REQUEST_ID_BYTES_MAX));
        }
        self.node.check_contact()?;
        self.node.check_room(action.effect())?;
        if action
            .commands()
            .iter()
            .any(|it| matches!(it.request, Some(Request::StreamFetchGroup(_))))
        {
            self.node.check_room_to_deliver()?;
        }
        let mut proposal = Proposal { action: Some(action), ..Proposal::default() };
        if !request_id.is_empty() {
            proposal.fingerprint = xxhash_rust::xxh3::xxh3_64(&proposal.encode_to_vec());
        }
        Ok(Proposal { request_id, reply_bytes: self.page_bytes(), ..proposal })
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
        let (node, reply_bytes) = (&self.node, self.page_bytes());
        node.check_health()?;
        self.barrier().await?;
        let mut clock_ms = node.settings.clock.now_ms();
        loop {
            let attempt = node.engine.read(&handler, clock_ms, reply_bytes, Patience::None);
            match attempt {
                Ok(Ok(outcome)) if outcome.is_slow() => {
                    let turn = self.turn_to_read().await?;
                    return self.build(turn, |_| outcome.finish()).await;
                }
                Ok(outcome) => return outcome?.finish(),
                Err(Unready::Overdue) => {}
                Err(Unready::WouldWait) => {
                    let turn = self.turn_to_read().await?;
                    let patiently = move |node: &Node| {
                        let read =
                            node.engine.read(&handler, clock_ms, reply_bytes, Patience::Unlimited);
                        read.map(|outcome| outcome?.finish()).map_err(|_| handler)
                    };
                    match self.build(turn, patiently).await {
                        Ok(response) => return response,
                        Err(overdue) => handler = overdue,
                    }
                }
            }
            // Only the log expires a key. Its time is then recent enough to read at.
            match node.queue.tick().await {
                Err(error) if self.reads_locally && error.reason == Reason::NoQuorum => {}
                ticked => ticked?,
            }
            clock_ms = 0;
        }
    }

    /// Waits until this node has every write that was acknowledged by any.
    pub(super) async fn barrier(&self) -> Result<()> {
        match &self.node.replica {
            Some(replica) if !self.reads_locally => Box::pin(replica.contact.barrier()).await,
            _ => Ok(()),
        }
    }

    async fn finish<T: Send + 'static>(&self, outcome: Outcome<T>) -> Result<T> {
        if outcome.is_slow() {
            self.build(self.turn().await, |_| outcome.finish()).await
        } else {
            outcome.finish()
        }
    }

    /// A reply with no pages can take several times its limit while it is made, and its size is not
    /// known beforehand. So only a few are made at once.
    async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        let turn = (self.reply_bytes > LIKELY_PAGE_BYTES)
            .then(|| self.node.unpaged_turns.clone().acquire_owned());
        OptionFuture::from(turn).await?.ok()
    }

    /// The replies that were made during the wait may have spent the budget.
    async fn turn_to_read(&self) -> Result<Option<OwnedSemaphorePermit>> {
        let turn = self.turn().await;
        turn.iter().try_for_each(|_| self.node.replies.admit(0)).map(|()| turn)
    }

    /// The reply counts while it waits to be made, so that those behind it are cut smaller.
    async fn build<T: Send + 'static>(
        &self,
        turn: Option<OwnedSemaphorePermit>,
        work: impl FnOnce(&Node) -> T + Send + 'static,
    ) -> T {
        let _page = self.node.replies.charge(self.page_bytes().min(LIKELY_PAGE_BYTES));
        self.node.blocking(move |node| (work(node), turn).0).await
    }
}

impl Node {
    /// Runs work that may wait or take long, off the threads that serve sockets. It is not started
    /// if the caller has gone.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let node = self.clone();
        match AbortOnDropHandle::new(tokio::task::spawn_blocking(move || work(&node)))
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
