//! Planning a rebalance from what the nodes say now, and making its steps one at a time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, Stream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::placement::{self, Zones};
use super::splits::splits;
use crate::api::*;
use crate::format::manage_request::Request as Change;
use crate::format::partition_call::Request;
use crate::format::{ControlRequest, ManageRequest, Membership, Slots, control_request};
use crate::node::caller::Caller;
use crate::node::node::Node;
use crate::node::partitions::map::{Map, Place};
use crate::replication::Peer;

const PARTITIONS_MAX: u32 = 1024;
const BYTES_PER_SECOND: u64 = 64 << 20;

/// A step is tried this often, with a pause in which its partition serves calls.
const TRIES: u32 = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

type Progress = mpsc::Sender<Result<RebalanceResponse>>;

/// While this lives, no other rebalance starts here, nor at a node that has heard of it.
struct Rebalance {
    caller: Caller,
    root: Peer,
    bytes_per_second: u64,
}

impl Drop for Rebalance {
    fn drop(&mut self) {
        *self.caller.node.directory.step.lock() = None;
    }
}

impl Caller {
    pub async fn rebalance(
        &self,
        request: RebalanceRequest,
    ) -> Result<impl Stream<Item = Result<RebalanceResponse>> + use<>> {
        self.permit_admin()?;
        if request.partitions > PARTITIONS_MAX {
            return Err(Error::too_large("partitions", request.partitions, PARTITIONS_MAX));
        }
        let rebalance = Rebalance::start(self, request.bytes_per_second).await?;
        let plan = rebalance.plan(request.partitions as usize).await?;
        let (progress, frames) = mpsc::channel(1);
        // A step goes on to its end even if the caller goes.
        tokio::spawn(async move {
            let ran = rebalance.run(plan, request.dry_run, &progress).await;
            let node = rebalance.caller.node.clone();
            drop(rebalance);
            // The caller is likely to ask for the outcome next.
            node.directory.refresh().await;
            if let Err(error) = ran {
                _ = progress.send(Err(error)).await;
            }
        });
        let heartbeat = self.node.settings.heartbeat;
        let frames = stream::unfold(frames, move |mut frames| async move {
            let frame = timeout(heartbeat, frames.recv()).await.unwrap_or(Some(Ok(<_>::default())));
            Some((frame?, frames))
        });
        Ok(self.guard(Self::permit_admin, frames))
    }

    /// Moves a node's replicas to the others.
    pub(in crate::node) async fn drain_node(&self, node_id: u64) -> Result<()> {
        let rebalance = Rebalance::start(self, 0).await?;
        let (map, members) = rebalance.survey().await?;
        let mut zones = zones(&map, &members);
        let mut partitions = partitions(&map);
        partitions.retain(|it| it.voters.contains(&node_id) || it.others.contains(&node_id));
        // Another node that is down is given none, and loses those that it has of the same partitions.
        zones.retain(|id, _| *id != node_id && map.nodes.get(id).is_some_and(|it| it.is_fresh));
        if zones.is_empty() && !partitions.is_empty() {
            return Err(Reason::BadMembership.error("no other voter answers, to take its replicas"));
        }
        for step in placement::plan(&partitions, &zones, false) {
            rebalance.make(step).await?;
        }
        Ok(())
    }
}

fn zones(map: &Map, members: &Membership) -> Zones {
    let zone = |id: u64| map.nodes.get(&id).map(|it| it.report.zone.clone()).unwrap_or_default();
    members.nodes.keys().copied().filter(|&id| members.votes(id)).map(|id| (id, zone(id))).collect()
}

fn partitions(map: &Map) -> Vec<placement::Partition> {
    let partition = |place: &Place| {
        let is_sound = |id: &u64| place.membership.votes(*id) && place.has_live_replica_on(*id);
        let (voters, others): (BTreeSet<_>, _) =
            place.membership.nodes.keys().copied().partition(is_sound);
        placement::Partition {
            slots: place.slots,
            bytes: place.bytes(),
            voters,
            others,
            leader: place.leader,
        }
    };
    map.places.values().map(partition).collect()
}

impl Rebalance {
    async fn start(caller: &Caller, bytes_per_second: u64) -> Result<Self> {
        let node = &caller.node;
        let root = node.root_peer().ok_or_else(Error::no_cluster)?;
        let busy = |id: u64| {
            Reason::Overloaded
                .error(format!("node {id} is running a rebalance, or draining a node"))
        };
        let own_id = node.settings.node_id();
        let was_free = {
            let mut step = node.directory.step.lock();
            step.is_none() && step.replace(RebalanceStep::default()).is_none()
        };
        if !was_free {
            return Err(busy(own_id));
        }
        let bytes_per_second =
            Some(bytes_per_second).filter(|&it| it > 0).unwrap_or(BYTES_PER_SECOND);
        let caller = Caller { reads_locally: false, ..caller.clone() };
        let rebalance = Self { caller, root, bytes_per_second };
        // Each says so before it asks, so of two that start together at least one hears of the other.
        let map = node.directory.refresh().await;
        match map
            .nodes
            .iter()
            .find(|(id, it)| **id != own_id && it.is_fresh && it.report.step.is_some())
        {
            Some((&id, _)) => Err(busy(id)),
            None => Ok(rebalance),
        }
    }

    fn node(&self) -> &Node {
        &self.caller.node
    }

    /// A map with no gap, and the cluster's members.
    async fn survey(&self) -> Result<(Arc<Map>, Membership)> {
        self.caller.read_barrier().await?;
        let whole_map = || async {
            let map = self.node().directory.refresh().await;
            let is_settled = map.layout.all().is_ok()
                && map.places.values().all(|it| it.leader.is_some() || !it.has_quorum());
            if is_settled || !self.node().is_split() { Ok(map) } else { Err(Error::moved()) }
        };
        let map = self.caller.by_the_map(whole_map).await?;
        Ok((map, self.node().replicas.root().partition().cluster().membership.unwrap_or_default()))
    }

    /// With splits still to make, the moves are those that equal halves would need.
    async fn plan(&self, wanted: usize) -> Result<Vec<RebalanceStep>> {
        let (map, members) = self.survey().await?;
        let root = self.node().replicas.root().partition();
        if wanted > 1 {
            root.version().check_partitions()?;
        }
        let zones = zones(&map, &members);
        if let Some(id) = zones.keys().find(|id| !map.nodes.get(id).is_some_and(|it| it.is_fresh)) {
            return Err(Reason::BadMembership
                .error(format!("node {id} does not answer; start it, or remove it first")));
        }
        let mut partitions = partitions(&map);
        if (1..partitions.len()).contains(&wanted) {
            let fault = format!(
                "is below the {} that there are, and partitions never merge",
                partitions.len()
            );
            return Err(Error::invalid("partitions", fault));
        }
        let mut new = Vec::new();
        if partitions.is_empty() && wanted > 1 {
            // The root gives all its slots away first, and so becomes the metadata group.
            new.push(Slots::ALL);
            let (voters, others) = members.nodes.keys().partition(|&&id| members.votes(id));
            let bytes = root
                .engine()
                .data_bytes()
                .max(self.node().replicas.root().resources.room.stored_bytes());
            partitions.push(placement::Partition {
                slots: Slots::ALL,
                bytes,
                voters,
                others,
                leader: None,
            });
        }
        for slots in splits(&Vec::from_iter(partitions.iter().map(|it| it.slots)), wanted) {
            let parent = partitions
                .iter_mut()
                .find(|it| it.slots.has_slot(slots.first))
                .expect("there is no gap");
            let bytes = parent.bytes / u64::from(parent.slots.width()) * u64::from(slots.width());
            let child = placement::Partition { slots, bytes, ..parent.clone() };
            parent.slots.end = slots.first;
            parent.bytes -= bytes;
            partitions.push(child);
            new.push(slots);
        }
        partitions.sort_by_key(|it| it.slots.first);
        let splits =
            new.into_iter().map(|slots| placement::step(RebalanceAction::Split, slots, None, None));
        Ok(splits.chain(placement::plan(&partitions, &zones, true)).collect())
    }

    /// Splits show how large each partition really is, and moves change leaders. So each is followed by a new plan.
    async fn run(
        &self,
        mut plan: Vec<RebalanceStep>,
        is_dry: bool,
        progress: &Progress,
    ) -> Result<()> {
        let tell =
            async |response| progress.send(Ok(response)).await.map_err(|_| Error::shutting_down());
        tell(RebalanceResponse { plan: plan.clone(), done: None }).await?;
        if is_dry {
            return Ok(());
        }
        for action in [RebalanceAction::Split, RebalanceAction::Move, RebalanceAction::Lead] {
            let (steps, rest): (Vec<_>, Vec<_>) = plan.iter().partition(|it| it.action() == action);
            for &step in &steps {
                self.make(step).await?;
                tell(RebalanceResponse { plan: Vec::new(), done: Some(step) }).await?;
            }
            if !steps.is_empty() && action != RebalanceAction::Lead {
                plan = self.plan(0).await?;
                plan.retain(|it| it.action() > action);
                if plan != rest && !plan.is_empty() {
                    tell(RebalanceResponse { plan: plan.clone(), done: None }).await?;
                }
            }
        }
        Ok(())
    }

    async fn make(&self, step: RebalanceStep) -> Result<()> {
        *self.node().directory.step.lock() = Some(step);
        for tries_left in (0..TRIES).rev() {
            let made = match step.action() {
                RebalanceAction::Split => self.split(step.first_slot()).await,
                RebalanceAction::Move => self.move_replica(step).await,
                RebalanceAction::Lead | RebalanceAction::Unspecified => {
                    let transfer = TransferLeadershipRequest { node_id: step.to_node_id };
                    self.change(step.first_slot(), Change::Transfer(transfer)).await
                }
            };
            match made {
                Ok(()) => break,
                Err(error) if tries_left == 0 || self.node().is_draining() => {
                    let reason =
                        if error.reason.is_internal() { Reason::NoQuorum } else { error.reason };
                    return Err(reason.error(format!("cannot {step}: {error}")));
                }
                Err(error) => tracing::debug!(%error, %step, "a step will be tried again"),
            }
            sleep(RETRY_PAUSE).await;
        }
        tracing::info!(%step, "made a step of a rebalance");
        Ok(())
    }

    async fn split(&self, at: u32) -> Result<()> {
        let (map, members) = self.survey().await?;
        let parent = map.places.range(..=at).next_back().map(|(_, place)| place);
        let first_slot = parent.map_or(0, |it| it.slots.first);
        // The checkpoint at the split is then a small one, and that is what its keys wait for.
        let checkpoint = Request::Checkpoint(true);
        let own_id = self.node().settings.node_id();
        let others =
            parent.map_or(&members, |it| &it.membership).nodes.keys().filter(|&&id| id != own_id);
        let elsewhere = join_all(
            others
                .map(|&id| self.caller.call_node(id, first_slot, &checkpoint))
                .collect::<Vec<_>>(),
        );
        _ = tokio::join!(elsewhere, self.caller.call_partition(first_slot, checkpoint.clone()));
        self.caller.call_partition(first_slot, Request::Split(at)).await.map(drop)
    }

    async fn move_replica(&self, step: RebalanceStep) -> Result<()> {
        let first_slot = step.first_slot();
        if let node_id @ 1.. = step.to_node_id {
            let (map, members) = self.survey().await?;
            let place = map.places.get(&first_slot).ok_or_else(Error::moved)?;
            if place.membership.nodes.contains_key(&node_id) && !place.has_live_replica_on(node_id)
            {
                self.change(first_slot, Change::Remove(RemoveNodeRequest { node_id })).await?;
            }
            self.control(node_id, control_request::Request::Host(first_slot)).await?;
            let address =
                members.nodes.get(&node_id).map(|it| it.address.clone()).unwrap_or_default();
            self.change(
                first_slot,
                Change::Add(AddNodeRequest { node_id, address, learner: false }),
            )
            .await?;
        }
        if let node_id @ 1.. = step.from_node_id {
            _ = self.control(node_id, control_request::Request::Leave(first_slot)).await;
            self.change(first_slot, Change::Remove(RemoveNodeRequest { node_id })).await?;
        }
        Ok(())
    }

    async fn change(&self, first_slot: u32, change: Change) -> Result<()> {
        let request = ManageRequest {
            route: None,
            request: Some(change),
            bytes_per_second: self.bytes_per_second,
        };
        self.caller.call_partition(first_slot, Request::Manage(request)).await.map(drop)
    }

    async fn control(&self, node_id: u64, request: control_request::Request) -> Result<()> {
        if node_id == self.node().settings.node_id() {
            return self.node().control(request).await.map(drop);
        }
        let request = Some(request);
        let call = self.root.call(node_id, false, |mut it, route| async move {
            it.control(ControlRequest { route, request }).await
        });
        Ok(call.await.map(drop)?)
    }
}
