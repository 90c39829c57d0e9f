//! The way into a node, for every protocol.

use std::slice::from_ref;
use std::sync::Arc;

use futures_util::stream::{self, Stream};

use super::budget::PAGE_BYTES;
use super::node::Node;
use super::stopwatch;
use crate::access::Credential;
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::*;
use crate::engine::{Answer, Effect, Handler, validate};
use crate::format::proposal::Action;
use crate::replication::Arrival;

#[derive(Clone)]
pub struct Caller {
    pub(super) node: Arc<Node>,
    /// Where this caller's replies are cut. A lone read that `has_pages` gets a page at most.
    pub(super) reply_bytes: u64,
    pub credential: Credential,
    /// In a cluster, its reads take this node's state as it is, which may be behind.
    pub reads_locally: bool,
    /// Its lists of groups say who is connected, and how many dead letters wait. Redis's have no place for that.
    pub sees_live_groups: bool,
    /// When the commands that it is running came. `None` is just now.
    pub(super) arrival: Option<Arrival>,
}

impl Caller {
    pub fn new(node: Arc<Node>, reply_bytes: u64) -> Self {
        Self {
            node,
            reply_bytes,
            credential: Credential::default(),
            reads_locally: false,
            sees_live_groups: false,
            arrival: None,
        }
    }

    /// Says that all its commands until the next call of this have come, so they can share a read barrier.
    pub fn note_arrival(&mut self) {
        self.arrival = Some(self.node.replication().quorum().arrival());
    }

    /// The same caller, with replies of a page at most.
    pub(super) fn paged(&self) -> Self {
        Self { reply_bytes: self.reply_bytes.min(PAGE_BYTES), ..self.clone() }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Finds what would have a command refused if it were made now.
    pub fn check(&self, command: &Command) -> Result<()> {
        self.permit(from_ref(command))?;
        validate(command, self.reply_bytes)?;
        self.node.check_quota(command.effect())
    }

    pub async fn call<C: Call>(&self, request: C) -> Result<C::Response> {
        let response = self.execute(Box::new(request.into())).await?;
        Ok(C::response(response).expect("a command has its own kind of response"))
    }

    /// The command is boxed at once, so that the future is small enough to move about.
    pub fn execute(
        &self,
        command: impl Into<Box<Command>>,
    ) -> impl Future<Output = Result<Response>> {
        let mut command = command.into();
        async move {
            let request_id = command.take_request_id();
            if command.blocks() {
                return Box::pin(self.execute_blocking(*command, request_id)).await;
            }
            self.run(Action::Command(command), request_id).await?.into_one()
        }
    }

    pub async fn execute_batch(&self, mut batch: ExecuteRequest) -> Result<ExecuteResponse> {
        let request_id = std::mem::take(&mut batch.request_id);
        self.run_batch(Action::Batch(batch), request_id).await
    }

    pub async fn transact(&self, mut transaction: TransactRequest) -> Result<TransactResponse> {
        let request_id = std::mem::take(&mut transaction.request_id);
        let answer = self.run_batch(Action::Transaction(transaction), request_id).await?;
        Ok(TransactResponse { results: answer.results })
    }

    pub async fn export(
        &self,
        request: ExportRequest,
    ) -> Result<impl Stream<Item = Result<ExportResponse>> + use<>> {
        let equivalent =
            [GetBytesRequest { key: request.key.clone(), ..Default::default() }.into()];
        self.permit(&equivalent)?;
        validate(&request, self.reply_bytes)?;
        let state = (self.read(request).await?, self.node.replies.clone());
        let frames = stream::unfold(state, async |(mut frames, budget)| {
            let _room = budget.reserve(PAGE_BYTES).await;
            Some((Ok(frames.next()?), (frames, budget)))
        });
        Ok(self.guard(move |caller| caller.permit(&equivalent), frames))
    }

    async fn execute_blocking(&self, command: Command, request_id: String) -> Result<Response> {
        stopwatch::note_commands(from_ref(&command), self.credential);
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

    async fn run_batch(&self, mut batch: Action, request_id: String) -> Result<ExecuteResponse> {
        let has_id = |command: &mut Command| !command.take_request_id().is_empty();
        if let Some(at) = batch.commands_mut().iter_mut().position(has_id) {
            let field = format!("commands[{at}].request_id");
            return Err(Error::invalid(field, "is set; give the batch one in its place"));
        }
        self.permit_conditions(batch.conditions())?;
        let answer = self.run(batch, request_id).await?.into_many();
        self.node.meters.note_batch(&answer);
        Ok(answer)
    }

    async fn run(&self, mut action: Action, request_id: String) -> Result<Answer> {
        stopwatch::note_commands(action.commands(), self.credential);
        self.permit(action.commands())?;
        validate(&action, self.reply_bytes)?;
        for command in action.commands_mut() {
            command.polygons_mut().into_iter().for_each(Polygon::span_world);
        }
        // Even a read is logged if it has an ID, since its reply has to be remembered.
        let effect = action.effect();
        let answer = if effect != Effect::Read || !request_id.is_empty() {
            self.write(action, effect, request_id).await?
        } else if self.wants_live_groups(&action) {
            Box::pin(self.read_live_groups(action)).await?
        } else {
            self.answer_read(action).await?
        };
        Ok(self.hide_unreadable_keys(answer))
    }
}
