//! Calls about the node itself.

use futures_util::future::try_join_all;

use super::caller::Caller;
use super::usage;
use crate::api::*;
use crate::format::Membership;

impl Caller {
    pub fn status(&self) -> Result<StatusResponse> {
        self.rights()?;
        let node = &self.node;
        let replicas = node.replicas.all();
        let partition = self.partition();
        let resources = &self.replica().resources;
        let call_latency = node.meters.latency();
        let voters =
            |members: &Membership| members.nodes.keys().filter(|&&id| members.votes(id)).count();
        let fewest = node.map().places.values().map(|place| voters(&place.membership)).min();
        let voters =
            node.root_peer().map_or(1, |root| fewest.unwrap_or_else(|| voters(&root.membership())));
        Ok(StatusResponse {
            version: RELEASE.into(),
            shards: partition.engine().shard_count() as u32,
            applied_index: Some(partition.applied_index()),
            checkpoint_index: Some(partition.saved().index),
            data_bytes: Some(replicas.iter().map(|it| it.partition().engine().data_bytes()).sum()),
            max_memory_bytes: Some(node.settings.max_memory),
            subscriptions: Some(node.subscription_count() as u64),
            calls: Some(call_latency.iter().map(|bucket| bucket.calls).sum()),
            logged_bytes: Some(replicas.iter().map(|it| it.resources.logged_bytes.get()).sum()),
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

    /// Returns once each replica here has a checkpoint of every write that it has applied, with the root's last record.
    pub async fn checkpoint(&self) -> Result<u64> {
        self.permit_admin()?;
        let callers = Vec::from_iter(
            self.node
                .replicas
                .all()
                .into_iter()
                .filter(|it| it.first_slot().is_none() || it.takes_calls())
                .map(|it| self.at(it)),
        );
        Ok(try_join_all(callers.iter().map(Self::checkpoint_here).collect::<Vec<_>>()).await?[0])
    }

    pub(super) async fn checkpoint_here(&self) -> Result<u64> {
        self.read_barrier().await?;
        let resources = &self.replica().resources;
        let saved = resources.room.unless_stalled(resources.checkpointer.save()).await?;
        Ok(saved.ok_or_else(Error::shutting_down)?.index)
    }
}
