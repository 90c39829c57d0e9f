//! Applying a split on this node.
//!
//! ```text
//! checkpoint ──> link its files into the child's directory ──> apply the record ──> hand the objects over
//! ```
//!
//! The child is whole on disk before the parent gives anything up. After a crash the parent applies the
//! record again, finds the child there, and only drops its keys. The child's members are the parent's,
//! under the same identities, and its log goes on from the checkpoint.

use std::io;

use tokio::runtime::Handle;

use super::types::stopped;
use crate::format::{Record, Slots};
use crate::replication::Resources;
use crate::replication::resources::Birth;

/// `apply` applies the record.
pub fn around(
    resources: &Resources,
    runtime: &Handle,
    record: Record,
    apply: impl FnOnce(Record) -> io::Result<()>,
) -> io::Result<()> {
    let partition = &resources.partition;
    let Some(slots) = partition.slots_to_split(&record)? else { return apply(record) };
    let is_new = !resources.directory.of(Some(slots.first)).has_existed()?;
    if is_new {
        resources.disk.with_space(|| create_child(resources, runtime, slots))?;
    }
    apply(record)?;
    tracing::info!(%slots, "split off a partition");
    if let Some(handover) = partition.take_handover().filter(|_| is_new) {
        _ = resources.births.send(Birth {
            parent: resources.directory.partition(),
            slots,
            handover,
        });
    }
    // Until then, a restart would load the child's keys twice.
    resources.room.hurry();
    Ok(())
}

fn create_child(resources: &Resources, runtime: &Handle, slots: Slots) -> io::Result<()> {
    let snapshot = runtime.block_on(resources.checkpointer.quick_snapshot());
    let snapshot = snapshot.ok_or_else(stopped)??;
    let identity = resources.log.with(|log| Ok(log.head().identity.unwrap_or_default()))?;
    let summary = snapshot.summary.for_child(slots);
    resources.directory.of(Some(slots.first)).create_from(snapshot, &summary, identity)
}
