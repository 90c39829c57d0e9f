//! This node as the coordinator of a call that spans partitions.

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::access::Right;
use crate::api::command::Request as CommandRequest;
use crate::api::{
    AssignOffsetsRequest, Call, Command, Error, GetBitRequest, GetOffsetsRequest, Reason, Result,
    SetBitsRequest,
};
use crate::blocking::blocking;
use crate::engine::{Answer, Copied, Handler, Indirect, PartReply};
use crate::format::partition_call::Request;
use crate::format::proposal::Action;
use crate::format::{Proposal, RoundId, Slots};
use crate::node::budget::Charge;
use crate::node::caller::Caller;
use crate::rounds::{self, Bounds, Layout, Partitions, SpanningCall};

/// A record of this size delays no other write for long.
const PIECE_BYTES: usize = 1 << 20;

/// One call's use of the other partitions.
pub struct Coordinator {
    caller: Caller,
    /// For the call's request, and the copies that it has been sent.
    charge: Mutex<Charge>,
    /// The caller has gone. Its round leaves the line for keys, or retries would make that ever longer.
    abandoned: CancellationToken,
}

impl Coordinator {
    pub fn new(caller: &Caller) -> Self {
        Self {
            caller: caller.clone(),
            charge: caller.node.copies.charge(0).into(),
            abandoned: <_>::default(),
        }
    }

    fn charge(&self, bytes: u64) {
        let mut charge = self.charge.lock();
        let total = charge.bytes() + bytes;
        charge.set(total);
    }
}

#[tonic::async_trait]
impl Partitions for Coordinator {
    async fn call(&self, first_slot: u32, request: Request) -> Result<PartReply> {
        let waits = matches!(request, Request::Wait(_));
        let reply = tokio::select! {
            biased;
            () = self.abandoned.cancelled(), if waits => Err(Reason::Overloaded.error("the caller has gone")),
            reply = self.caller.call_partition(first_slot, request) => reply,
        }?;
        if self.caller.node.replica(first_slot).is_none() {
            self.charge(reply.copies.iter().map(Copied::bytes).sum());
        }
        Ok(reply)
    }

    async fn log_in_metadata(&self, proposal: Proposal) -> Result<PartReply> {
        self.caller.at(self.caller.node.replicas.root().clone()).log_step(proposal).await
    }

    fn begin_round(&self, partitions: &[Slots], writes: bool) -> Result<RoundId> {
        let node = &self.caller.node;
        if writes && node.replicas.root().replication.quorum().check().is_err() {
            return Err(Reason::NoQuorum.error(
                "a write across partitions needs a majority of all nodes, and this one has no contact with that",
            ));
        }
        let map = node.map();
        if let Some(slots) = partitions
            .iter()
            .find(|it| map.places.get(&it.first).is_some_and(|it| !it.has_quorum()))
        {
            node.directory.doubt_slightly();
            return Err(
                Reason::NoQuorum.error(format!("partition {slots} has no leader with a majority"))
            );
        }
        node.meters.rounds.inc();
        Ok(node.own_rounds.begin())
    }

    fn end_round(&self, id: RoundId, is_finished: bool) {
        self.caller.node.own_rounds.end(id, is_finished);
    }

    async fn compute(&self, work: Box<dyn FnOnce() + Send>) {
        blocking(work).await;
    }
}

impl Caller {
    pub(super) async fn coordinate(&self, proposal: &Proposal) -> Result<Answer> {
        let node = &self.node;
        let map = node.map();
        let action = proposal.whole();
        node.meters.spanning_calls.inc();
        self.permit_in_each(proposal, &map.layout).await?;
        if let Action::Command(command) = action
            && let Some(CommandRequest::BitmapSetBits(set)) = &command.request
            && set.value
        {
            return Box::pin(self.set_bits_by_id(set, proposal)).await;
        }
        node.copies.check(u64::MAX)?;
        let bounds = Bounds {
            reply_bytes: self.reply_bytes,
            copy_bytes: node.settings.copy_bytes,
            piece_bytes: PIECE_BYTES,
        };
        let call = SpanningCall {
            action: action.clone(),
            request: proposal.without_action(),
            bounds,
            reads_locally: self.reads_locally,
        };
        let coordinator = Coordinator::new(self);
        coordinator.charge(action.encoded_len() as u64);
        let _abandon = coordinator.abandoned.clone().drop_guard();
        // A round is aborted or finished even if the caller goes, so that it leaves nothing held.
        let task =
            tokio::spawn(async move { rounds::coordinate(&call, &map.layout, &coordinator).await });
        task.await.map_err(|_| Error::outcome_unknown("the server stopped"))?
    }

    /// Has each partition check the streams that the call reaches through its keys.
    async fn permit_in_each(&self, proposal: &Proposal, layout: &Layout) -> Result<()> {
        if self.rights()?.is_none_or(|it| it.allow_everywhere(Right::Write)) {
            return Ok(());
        }
        let keys = proposal.whole().keys();
        let reaching = keys
            .declared()
            .iter()
            .filter(|it| ![Indirect::None, Indirect::Target].contains(&it.indirect));
        let owners =
            Vec::from_iter(layout.group(reaching, |it| it.key)?.into_iter().map(|it| it.0));
        let permit =
            |slots: Slots| self.call_partition(slots.first, Request::Permit(proposal.clone()));
        try_join_all(owners.into_iter().map(permit)).await.map(drop)
    }

    /// An ID keeps its offset for ever, so this needs no round, and the users of one map need not take turns.
    async fn set_bits_by_id(&self, set: &SetBitsRequest, proposal: &Proposal) -> Result<Answer> {
        let get = GetOffsetsRequest { key: set.id_map.clone(), ids: set.ids.to_strings() };
        let caller = Self { reads_locally: false, ..self.clone() };
        let found = caller.call_unchecked(get).await;
        let known = found.ok().and_then(|it| it.results.into_iter().map(|it| it.offset).collect());
        let offsets = match known {
            Some(offsets) => offsets,
            None => {
                // A key of the wrong type must leave the map as it is.
                caller.call_unchecked(GetBitRequest { key: set.key.clone(), offset: 0 }).await?;
                let ids = set.ids.to_strings();
                let assign =
                    AssignOffsetsRequest { key: set.id_map.clone(), ids, ..Default::default() };
                caller.call_unchecked(assign).await?.offsets
            }
        };
        let action = Some(Action::Command(Box::new(set.by_offsets(offsets).into())));
        self.route_boxed(Proposal { action, ..proposal.without_action() }).await
    }

    /// For a command that a valid and permitted one implies.
    async fn call_unchecked<C: Call>(&self, request: C) -> Result<C::Response> {
        let command: Command = request.into();
        let answer = self.route_boxed(Proposal::of(Action::Command(command.into()))).await?;
        Ok(C::response(answer.into_one()?).expect("a command has its own kind of response"))
    }

    fn route_boxed(
        &self,
        proposal: Proposal,
    ) -> futures_util::future::BoxFuture<'_, Result<Answer>> {
        Box::pin(self.route(proposal))
    }
}
