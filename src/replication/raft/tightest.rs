//! Finding the least memory and disk among the members, from what they report.
//!
//! A member's limits on memory count for as long as it is one: it could not come back to more data
//! than it can hold. Its disk stops counting once it has been away for a while, since nothing could
//! then make room on it. If it comes back with too little, it waits.

use super::cluster::Cluster;
use crate::replication::{Limit, Limits, Owner};

/// Brings `cluster.tightest` up to date with the reports. Its disk is given as `full_at_bytes`.
pub fn update(cluster: &Cluster) {
    let mut least = cluster.resources.own_limits();
    for (&id, report) in cluster.reports.lock().iter() {
        let limit = |bytes| Limit { bytes, owner: Owner::Peer(id) };
        let lower =
            |least: Limit, bytes: Option<u64>| bytes.map_or(least, |it| least.min(limit(it)));
        least.memory = lower(least.memory, report.hello.max_memory);
        least.request = lower(least.request, report.hello.largest_request_bytes);
        let room = report.disk.filter(|it| it.reported.elapsed() < cluster.timing.absence());
        let disk = room.map(|it| limit(it.full_at_bytes));
        least.peer_disk = least.peer_disk.into_iter().chain(disk).min();
    }
    *cluster.tightest.write() = least;
}

/// What has been logged since a report counts against the room in it.
pub fn limits(cluster: &Cluster) -> Limits {
    let mut limits = *cluster.tightest.read();
    limits.memory = limits.memory.min(cluster.resources.own_limits().memory);
    if let Some(disk) = &mut limits.peer_disk {
        disk.bytes = disk.bytes.saturating_sub(cluster.resources.logged_bytes.get());
    }
    limits
}
