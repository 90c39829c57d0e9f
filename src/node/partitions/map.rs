//! Where the partitions are, put together from what each node says of its replicas.
//!
//! The truth is in each partition's own state: its slots, and its Raft membership. So no second copy has to
//! be kept in step with that, and the map needs no majority. It is only a hint.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::api::{NodeRole, Partition, PartitionReplica};
use crate::format::{Membership, ReplicaReport, ReportResponse, Slots};
use crate::rounds::Layout;

/// What a node last said.
#[derive(Clone, Default)]
pub struct Heard {
    pub report: ReportResponse,
    /// False once a later call has failed.
    pub is_fresh: bool,
}

#[derive(Default)]
pub struct Map {
    pub layout: Layout,
    /// By first slot.
    pub places: BTreeMap<u32, Place>,
    pub nodes: BTreeMap<u64, Heard>,
}

pub struct Place {
    pub slots: Slots,
    /// The latest that any replica has applied.
    pub membership: Membership,
    pub leader: Option<u64>,
    /// The members whose nodes answer, with the leader first.
    pub replicas: Vec<(u64, ReplicaReport)>,
}

impl Map {
    pub fn new(nodes: BTreeMap<u64, Heard>) -> Self {
        let all = nodes
            .iter()
            .flat_map(|(&id, it)| it.report.replicas.iter().map(move |report| (id, report)));
        let layout = Layout::new(all.clone().filter_map(|(_, report)| report.slots));
        let mut by_partition = all.into_group_map_by(|(_, report)| report.partition);
        let place = |&slots: &Slots| {
            let reports = by_partition.remove(&slots.first).unwrap_or_default();
            let memberships = reports.iter().filter_map(|(_, it)| it.membership.as_ref());
            let membership = memberships.max_by_key(|it| it.index()).cloned().unwrap_or_default();
            let is_live = |&(id, report): &(u64, &ReplicaReport)| {
                // A single node's partitions have no members.
                nodes[&id].is_fresh && (id == 0 || membership.has_member(id, report.disk))
            };
            let live = reports.into_iter().filter(is_live).map(|(id, report)| (id, report.clone()));
            let replicas = live
                .sorted_by_key(|(_, it)| std::cmp::Reverse((it.is_leader, it.term)))
                .collect_vec();
            let leader =
                replicas.first().filter(|(_, it)| it.is_leader && it.is_serving).map(|it| it.0);
            (slots.first, Place { slots, membership, leader, replicas })
        };
        Self { places: layout.known().iter().map(place).collect(), layout, nodes }
    }
}

impl Place {
    /// The nodes that take its calls, best first.
    pub fn serving(&self) -> impl Iterator<Item = u64> {
        self.replicas.iter().filter(|(_, it)| it.is_serving).map(|it| it.0)
    }

    pub fn has_quorum(&self) -> bool {
        self.serving().next().is_some()
    }

    pub fn has_live_replica_on(&self, node_id: u64) -> bool {
        self.replicas.iter().any(|it| it.0 == node_id)
    }

    /// From the replica that is furthest along.
    fn sizes(&self) -> Option<&ReplicaReport> {
        self.replicas.iter().map(|it| &it.1).max_by_key(|it| (it.is_leader, it.applied_index))
    }

    /// What a replica takes in memory or on disk, whichever is more.
    pub fn bytes(&self) -> u64 {
        self.sizes().map_or(0, |it| it.data_bytes.max(it.disk_bytes))
    }

    pub fn describe(&self) -> Partition {
        let replica = |&node_id: &u64| {
            let role = match node_id {
                _ if self.leader == Some(node_id) => NodeRole::Leader,
                _ if self.membership.votes(node_id) => NodeRole::Follower,
                _ => NodeRole::Learner,
            };
            let is_responsive = Some(self.has_live_replica_on(node_id));
            PartitionReplica { node_id, role: role.into(), is_responsive }
        };
        let is_single = self.has_live_replica_on(0);
        let sizes = self.sizes();
        Partition {
            first_slot: Some(self.slots.first),
            last_slot: Some(self.slots.end - 1),
            leader_id: self.leader.unwrap_or(0),
            replicas: self.membership.nodes.keys().filter(|_| !is_single).map(replica).collect(),
            has_quorum: Some(self.has_quorum()),
            keys: sizes.map(|it| it.keys),
            data_bytes: sizes.map(|it| it.data_bytes),
            disk_bytes: sizes.map(|it| it.disk_bytes),
            calls_per_second: Some(self.replicas.iter().map(|it| it.1.calls_per_second).sum()),
            open_rounds: sizes.map(|it| it.open_rounds),
            outbox_entries: sizes.map(|it| it.outbox_entries),
        }
    }
}
