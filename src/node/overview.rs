//! The largest keys and the most urgent groups, from every partition.

use futures_util::future::{join_all, try_join_all};
use tokio::runtime::Handle;

use super::caller::Caller;
use super::live_groups::may_count;
use crate::access::Right;
use crate::api::{OverviewRequest, OverviewResponse, Reason, Result};
use crate::blocking::blocking;
use crate::engine::Viewer;
use crate::format::partition_call::Request;

impl Caller {
    /// A partition that has no majority is left out, so that those on call can see the rest.
    pub async fn overview(&self, request: OverviewRequest) -> Result<OverviewResponse> {
        if !self.node.is_split() {
            return self.overview_here(request).await;
        }
        let map = self.node.map();
        let ask = |&first: &u32| self.call_partition(first, Request::Overview(request));
        let mut parts = Vec::new();
        for reply in join_all(map.places.keys().map(ask).collect::<Vec<_>>()).await {
            match reply {
                Ok(reply) => parts.extend(reply.fields.overview),
                Err(error) if error.reason == Reason::NoQuorum => {
                    parts.push(OverviewResponse {
                        keys_sampled: true,
                        ..OverviewResponse::default()
                    });
                }
                Err(error) => return Err(error),
            }
        }
        self.join_overviews(parts, request).await
    }

    /// Of the partitions that this node has a replica of.
    pub async fn overview_of_own_replicas(
        &self,
        request: OverviewRequest,
    ) -> Result<OverviewResponse> {
        if !self.node.is_split() {
            return self.overview_here(request).await;
        }
        let callers = Vec::from_iter(self.node.replicas.others().into_iter().map(|it| self.at(it)));
        let parts =
            try_join_all(callers.iter().map(|it| it.overview_here(request)).collect::<Vec<_>>())
                .await?;
        self.join_overviews(parts, request).await
    }

    async fn join_overviews(
        &self,
        mut parts: Vec<OverviewResponse>,
        request: OverviewRequest,
    ) -> Result<OverviewResponse> {
        self.rights()?;
        let groups = parts.iter_mut().flat_map(|it| &mut it.groups);
        self.add_dead_letters(
            groups.filter_map(|it| Some((it.key.as_str(), it.group.as_mut()?))).collect(),
        )
        .await;
        Ok(OverviewResponse::join(parts, request, self.reply_bytes))
    }

    pub(super) async fn overview_here(&self, request: OverviewRequest) -> Result<OverviewResponse> {
        let rights = self.rights()?;
        let caller = self.clone();
        blocking(move || {
            let replication = &caller.replica().replication;
            let viewer = Viewer {
                now_ms: caller.partition().now_ms(),
                reply_bytes: caller.reply_bytes,
                shows: &|key| rights.as_ref().is_none_or(|it| it.allow(Right::Monitor, key)),
                may_count: &|key| may_count(rights.as_deref(), key),
                letter_cache: &caller.node.letter_cache,
                connected: &|groups| Handle::current().block_on(replication.connected(groups)),
            };
            caller.partition().engine().overview(request, &viewer)
        })
        .await
    }
}
