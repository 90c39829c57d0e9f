//! The way into a node, for every protocol.

use std::slice::from_ref;
use std::sync::Arc;

use super::budget::PAGE_BYTES;
use super::node::Node;
use super::quota::Quota;
use super::stopwatch;
use crate::access::Credential;
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::*;
use crate::engine::{Answer, Effect, Handler, validate};
use crate::format::proposal::Action;
use crate::format::{Proposal, Slots};
use crate::partition::Partition;
use crate::replication::{Arrival, Quorum, Replica};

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
    /// The replica that its call has been routed to, and the slots that this had then. `None` is the root.
    pub(super) routed: Option<(Arc<Replica>, Slots)>,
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
            routed: None,
        }
    }

    /// Says that all its commands until the next call of this have come, so they can share a read barrier.
    pub fn note_arrival(&mut self) {
        self.arrival = Some(self.quorum().arrival());
    }

    /// The same caller, at this replica.
    pub(super) fn at(&self, replica: Arc<Replica>) -> Self {
        let arrival = self.arrival.filter(|_| Arc::ptr_eq(&replica, self.replica()));
        let slots = replica.partition().engine().slots();
        Self { routed: Some((replica, slots)), arrival, node: self.node.clone(), ..*self }
    }

    pub(super) fn replica(&self) -> &Arc<Replica> {
        self.routed.as_ref().map_or(self.node.replicas.root(), |it| &it.0)
    }

    pub(super) fn partition(&self) -> &Arc<Partition> {
        self.replica().partition()
    }

    pub(super) fn quorum(&self) -> &Quorum {
        self.replica().replication.quorum()
    }

    pub(super) fn quota(&self) -> Quota<'_> {
        Quota(self.replica())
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
        // Another node's memory is known only there.
        if self.node.is_split() { Ok(()) } else { self.quota().check_memory(command.effect()) }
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
        self.resolve_defaults(&mut action).await?;
        let has_id = !request_id.is_empty();
        let listings = self.listings(&action);
        let mut answer = self.route(self.identify(action, request_id)?).await?;
        if let Some(listings) = listings.filter(|_| !has_id) {
            Box::pin(self.add_live_groups(&listings, &mut answer)).await;
        }
        Ok(self.hide_unreadable_keys(answer))
    }

    /// Runs a call whose keys are all in this caller's replica.
    pub(super) async fn run_here(&self, mut proposal: Proposal) -> Result<Answer> {
        // Even a read is logged if it has an ID, since its reply has to be remembered.
        let is_logged =
            proposal.whole().effect() != Effect::Read || !proposal.request_id.is_empty();
        match proposal.action.take_if(|_| !is_logged) {
            Some(read) => self.answer_read(read).await,
            None => self.write(proposal).await,
        }
    }
}
