//! Calls about the node itself.

use futures_util::stream::{Stream, StreamExt};
use tokio::runtime::Handle;

use super::caller::Caller;
use super::live_groups::may_count;
use super::node::BACKUPS_MAX;
use super::usage;
use crate::access::Right;
use crate::api::*;
use crate::blocking::blocking;
use crate::engine::Viewer;

impl Caller {
    pub fn status(&self) -> Result<StatusResponse> {
        self.rights()?;
        let node = &self.node;
        let partition = node.partition();
        let resources = node.resources();
        let call_latency = node.meters.latency();
        let roles = [NodeRole::Follower, NodeRole::Candidate, NodeRole::Leader];
        let members = node.replication().view().nodes;
        let voters = members.iter().filter(|member| roles.contains(&member.role())).count();
        Ok(StatusResponse {
            version: RELEASE.into(),
            shards: partition.engine().shard_count() as u32,
            applied_index: Some(partition.applied_index()),
            checkpoint_index: Some(partition.saved().index),
            data_bytes: Some(node.data_bytes()),
            max_memory_bytes: Some(node.settings.max_memory),
            subscriptions: Some(node.subscription_count() as u64),
            calls: Some(call_latency.iter().map(|bucket| bucket.calls).sum()),
            logged_bytes: Some(resources.logged_bytes.get()),
            free_disk_bytes: Some(resources.disk.free_bytes()),
            min_free_disk_bytes: Some(resources.disk.min_free_bytes),
            in_flight_bytes: Some(node.requests.used() + node.replies.used()),
            resident_bytes: usage::resident_bytes(),
            failed_calls: Some(node.meters.failed_calls()),
            call_latency,
            time: Some(time::timestamp(partition.now_ms())),
            majority: voters as u32 / 2 + 1,
        })
    }

    /// Returns once a checkpoint holds every write that has been applied, with its last record.
    pub async fn checkpoint(&self) -> Result<u64> {
        self.permit_admin()?;
        self.read_barrier().await?;
        let resources = self.node.resources();
        let saved = resources.room.unless_stalled(resources.checkpointer.save()).await?;
        Ok(saved.ok_or_else(Error::shutting_down)?.index)
    }

    pub async fn overview(&self, request: OverviewRequest) -> Result<OverviewResponse> {
        let rights = self.rights()?;
        let node = self.node.clone();
        let reply_bytes = self.reply_bytes;
        blocking(move || {
            let viewer = Viewer {
                now_ms: node.partition().now_ms(),
                reply_bytes,
                shows: &|key| rights.as_ref().is_none_or(|it| it.allow(Right::Monitor, key)),
                may_count: &|key| may_count(rights.as_deref(), key),
                letter_cache: &node.letter_cache,
                connected: &|groups| {
                    Handle::current().block_on(node.replication().connected(groups))
                },
            };
            node.partition().engine().overview(request, &viewer)
        })
        .await
    }

    pub async fn backup(&self) -> Result<impl Stream<Item = Result<BackupResponse>> + use<>> {
        self.permit_admin()?;
        let Ok(slot) = self.node.slots.backups.clone().try_acquire_owned() else {
            let message = format!("{BACKUPS_MAX} backups are running, which is the limit");
            return Err(Reason::Overloaded.error(message));
        };
        self.read_barrier().await?;
        let resources = self.node.resources();
        let snapshot = resources.room.unless_stalled(resources.checkpointer.snapshot()).await?;
        let pieces = snapshot.ok_or_else(Error::shutting_down)??.into_pieces().map(move |piece| {
            // The stream owns the slot.
            let _slot = &slot;
            Ok(piece?)
        });
        Ok(self.guard(Self::permit_admin, pieces))
    }
}
