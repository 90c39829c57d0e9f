//! Calls about the node itself.

use std::io;
use std::sync::Arc;

use futures_util::stream::{self, Stream, StreamExt};

use super::{Caller, Node, shutting_down};
use crate::access::Right;
use crate::api::*;
use crate::storage::snapshot::Pinned;

pub const BACKUPS_MAX: usize = 4;

impl Caller {
    pub fn status(&self) -> Result<StatusResponse> {
        self.rights().map(|_| self.node.status())
    }

    /// Returns once a checkpoint holds every write that has been applied, with its last record.
    pub async fn checkpoint(&self) -> Result<u64> {
        self.permit_admin()?;
        self.barrier().await?;
        self.node.save().await.map_err(|_| shutting_down())
    }

    pub async fn overview(&self, request: OverviewRequest) -> Result<OverviewResponse> {
        let rights = self.rights()?;
        let shows = move |key: &str| rights.as_ref().is_none_or(|it| it.allow(Right::Admin, key));
        self.node.blocking(move |node| node.engine.overview(request, node.now_ms(), shows)).await
    }

    pub async fn backup(&self) -> Result<impl Stream<Item = Result<BackupResponse>> + use<>> {
        self.permit_admin()?;
        // Each keeps files that would otherwise be deleted.
        let busy = |_| {
            Reason::Overloaded
                .error(format!("{BACKUPS_MAX} backups are running, which is the limit"))
        };
        let turn = self.node.backups.clone().try_acquire_owned().map_err(busy)?;
        self.barrier().await?;
        let pinned =
            self.node.schedule.request(|store| store.pin()).await.map_err(|_| shutting_down())?;
        let pieces = self.node.pieces(pinned?).map(move |piece| {
            let _held = &turn;
            Ok(piece?)
        });
        Ok(self.guard(Self::permit_admin, pieces))
    }
}

impl Node {
    pub fn pieces(
        self: &Arc<Self>,
        pinned: Pinned,
    ) -> impl Stream<Item = io::Result<BackupResponse>> + Send + use<> {
        stream::try_unfold((self.clone(), pinned.into_pieces()), |(node, mut pieces)| async move {
            let (piece, pieces) = node.blocking(|_| (pieces.next(), pieces)).await;
            Ok(piece.transpose()?.map(|piece| (piece, (node, pieces))))
        })
    }

    fn status(&self) -> StatusResponse {
        StatusResponse {
            version: env!("CARGO_PKG_VERSION").into(),
            shards: self.engine.shard_count() as u32,
            applied_index: Some(self.applied_index()),
            checkpoint_index: Some(self.saved().index),
            data_bytes: Some(self.engine.data_bytes()),
            max_memory_bytes: self.settings.max_memory,
            subscriptions: Some(self.subscriptions.count()),
            calls: Some(self.meters.calls()),
            logged_bytes: Some(self.meters.logged_bytes.get()),
            free_disk_bytes: Some(self.disk.free_bytes()),
            min_free_disk_bytes: Some(self.disk.min_free_bytes),
            in_flight_bytes: Some(self.requests.used() + self.replies.used()),
        }
    }
}
