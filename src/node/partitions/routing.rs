//! Taking a call to its partition: to the replica here if there is one, or else to another node's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use prost::Message;

use crate::api::reply::Response;
use crate::api::{Error, Reason, Result};
use crate::blocking::blocking;
use crate::engine::{Answer, Effect, Handler, Keys, PartReply};
use crate::format::part_step::Step;
use crate::format::partition_call::Request;
use crate::format::{
    CallHead, Part, PartRead, PartStep, PartitionCall, PartitionReply, Proposal, Slots, StepResult,
};
use crate::node::caller::Caller;
use crate::replication::{Replica, random_id};

/// A longer reply is decoded on a thread that may block.
const QUICK_BYTES: usize = 64 << 10;

/// How long a call goes on looking for its partition.
#[derive(Default)]
pub struct Search {
    since: Option<Instant>,
    /// A write has gone out, and what became of it is not known.
    is_in_doubt: bool,
}

impl Search {
    /// Whether another replica may do better.
    pub fn may_go_on(error: &Error) -> bool {
        matches!(error.reason, Reason::NoQuorum | Reason::ShuttingDown | Reason::OutcomeUnknown)
    }

    /// For a call that lasts, and so may have to look many times.
    pub fn restart_if_old(&mut self) {
        self.since.take_if(|since| since.elapsed() > Duration::from_secs(1));
    }

    pub(super) fn failure(&self) -> Error {
        if self.is_in_doubt {
            return Error::outcome_unknown("the keys' partition lost its majority");
        }
        Reason::NoQuorum.error("the partition of these keys has no leader with a majority")
    }
}

impl Proposal {
    /// Gives a write an ID if it has none, so that it is made once wherever it is sent.
    pub(in crate::node) fn make_repeatable(&mut self) {
        if self.request_id.is_empty() {
            self.request_id = format!("\0{:016x}{:016x}", random_id(), random_id());
        }
    }
}

impl Caller {
    /// Runs a call that is valid, and permitted on the keys that it names.
    pub(in crate::node) async fn route(&self, proposal: Proposal) -> Result<Answer> {
        if self.node.is_alone() {
            return self.run_here(proposal).await;
        }
        Box::pin(self.route_among_partitions(proposal)).await
    }

    async fn route_among_partitions(&self, proposal: Proposal) -> Result<Answer> {
        let mut search = Search::default();
        let mut request = Request::Whole(proposal);
        loop {
            let Request::Whole(proposal) = &request else { unreachable!("it stays what it is") };
            let owner = self.node.map().layout.sole_owner(&proposal.whole().keys());
            let answer = match owner {
                Ok(Some(slots)) => {
                    let reply = self.search_partition(slots.first, &mut request, &mut search).await;
                    reply.map(PartReply::into_answer)
                }
                Ok(None) => self.coordinate(proposal).await,
                Err(moved) => Err(moved),
            };
            match answer {
                Err(error) if error.reason == Reason::Moved => self.look_again(&mut search).await?,
                Err(error) if error.reason == Reason::NoQuorum && search.is_in_doubt => {
                    return Err(search.failure());
                }
                answer => return answer,
            }
        }
    }

    /// Makes a call that goes by the map, again for as long as that proves to be out of date.
    pub(in crate::node) async fn by_the_map<T, F>(&self, mut call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut search = Search::default();
        loop {
            match call().await {
                Err(error) if error.reason == Reason::Moved => self.look_again(&mut search).await?,
                result => return result,
            }
        }
    }

    /// Whether the partitions of these keys are thought to have a majority.
    pub(in crate::node) fn is_served(&self, keys: &Keys) -> bool {
        let map = self.node.map();
        let has_quorum =
            |slots: Slots| map.places.get(&slots.first).is_some_and(|it| it.has_quorum());
        keys.iter().all(|key| map.layout.owner(key).is_ok_and(has_quorum))
    }

    /// Waits a little for a better map, unless the search has gone on for too long.
    pub(in crate::node) async fn look_again(&self, search: &mut Search) -> Result<()> {
        let patience = self.node.root_peer().map_or(Duration::ZERO, |it| it.timing().find_leader());
        self.node.check_health()?;
        if search.since.get_or_insert_with(Instant::now).elapsed() > patience {
            return Err(search.failure());
        }
        self.node.directory.doubt().await;
        Ok(())
    }

    /// Any request but a whole write may be made more than once.
    pub(in crate::node) async fn call_partition(
        &self,
        first_slot: u32,
        mut request: Request,
    ) -> Result<PartReply> {
        self.search_partition(first_slot, &mut request, &mut Search::default()).await
    }

    async fn search_partition(
        &self,
        first_slot: u32,
        request: &mut Request,
        search: &mut Search,
    ) -> Result<PartReply> {
        let is_write = matches!(request, Request::Whole(it) if it.whole().effect() != Effect::Read);
        loop {
            if let Some(replica) = self.replica_for(first_slot, request) {
                match self.serve_at(replica, request).await {
                    // Before a split there is nowhere else to go, and the caller can try another node.
                    Err(error) if Search::may_go_on(&error) && self.node.is_split() => {
                        let is_unknown = is_write && error.reason == Reason::OutcomeUnknown;
                        if is_unknown
                            && matches!(request, Request::Whole(it) if it.request_id.is_empty())
                        {
                            return Err(error);
                        }
                        search.is_in_doubt |= is_unknown;
                    }
                    reply => return reply,
                }
            }
            if let (Request::Whole(proposal), true) = (&mut *request, is_write) {
                proposal.make_repeatable();
            }
            let (node_ids, may_come_back) =
                self.nodes_for(first_slot, matches!(request, Request::Manage(_)));
            for node_id in node_ids {
                match self.call_node(node_id, first_slot, request).await {
                    Err(error) if Search::may_go_on(&error) => {
                        search.is_in_doubt |= is_write && error.reason == Reason::OutcomeUnknown;
                    }
                    reply => return reply,
                }
            }
            if !may_come_back {
                return Err(search.failure());
            }
            self.look_again(search).await?;
        }
    }

    fn replica_for(&self, first_slot: u32, request: &Request) -> Option<Arc<Replica>> {
        let replica = self.node.replica(first_slot)?;
        let has_quorum = || replica.replication.quorum().check().is_ok();
        (!self.node.is_split()
            || self.reads_locally
            || has_quorum()
            || matches!(request, Request::Manage(_)))
        .then_some(replica)
    }

    /// The other nodes to try, and whether the partition is thought to have a majority.
    pub(super) fn nodes_for(&self, first_slot: u32, is_for_leader: bool) -> (Vec<u64>, bool) {
        let map = self.node.map();
        let Some(place) = map.places.get(&first_slot) else { return (Vec::new(), true) };
        let node_ids: Vec<u64> = match is_for_leader {
            // One that is leaving may still lead.
            true => place.replicas.iter().map(|it| it.0).collect(),
            false => place.serving().collect(),
        };
        if !place.has_quorum() {
            self.node.directory.doubt_slightly();
        }
        let own_id = self.node.settings.node_id();
        (node_ids.into_iter().filter(|&id| id != own_id).collect(), place.has_quorum())
    }

    pub(in crate::node) fn head(&self, first_slot: u32) -> CallHead {
        CallHead {
            partition: first_slot,
            credential: self.credential.digest().into(),
            reads_locally: self.reads_locally,
            reply_bytes: self.reply_bytes,
        }
    }

    pub(in crate::node) async fn call_node(
        &self,
        node_id: u64,
        first_slot: u32,
        request: &Request,
    ) -> Result<PartReply> {
        let root = self.node.root_peer().ok_or_else(Error::no_cluster)?;
        // Two encoded messages, end to end, decode as one.
        let mut call =
            PartitionCall { head: Some(self.head(first_slot)), request: None }.encode_to_vec();
        request.encode(&mut call);
        self.node.meters.forwarded_calls.inc();
        let reply = self.node.forwarder.call(&root, node_id, call.into()).await?;
        let is_quick = reply.len() <= QUICK_BYTES;
        let read = move || {
            PartReply::from_wire(
                PartitionReply::decode(reply).map_err(|it| Error::invalid("reply", it))?,
            )
        };
        if is_quick { read() } else { blocking(read).await }
    }

    /// Runs one step that only reads, in the partition that has these slots.
    pub(in crate::node) async fn read_step(&self, slots: Slots, step: Step) -> Result<StepResult> {
        let steps = vec![PartStep { step: Some(step), is_spent: false }];
        let part = Some(Part { steps, ..Part::default() });
        let read = Request::Read(PartRead { part, slots: Some(slots), token: 0 });
        let result =
            self.call_partition(slots.first, read).await?.fields.results.pop().unwrap_or_default();
        match result.reply.as_ref().and_then(|it| it.response.as_ref()) {
            Some(Response::Error(error)) => Err(error.clone().into()),
            _ => Ok(result),
        }
    }
}
