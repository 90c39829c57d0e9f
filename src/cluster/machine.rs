//! The node's engine, as Raft's state machine. A snapshot is a checkpoint.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use tokio::sync::{mpsc, oneshot};

use super::types::{self, LogId, SnapshotMeta, StoredMembership, Types};
use crate::api::internal::CheckpointRow;
use crate::node::Node;
use crate::storage::log::Position;
use crate::storage::snapshot::Pinned;

/// Raft asks for a snapshot far more often than one is sent, so the files are pinned only when this
/// is awaited. They may then be newer than Raft was told.
pub type Files = BoxFuture<'static, io::Result<Pinned>>;
pub type Snapshot = SnapshotOf<Types, Files>;

pub struct Machine {
    node: Arc<Node>,
    /// Apply has a thread of its own, so that long reads cannot hold it up.
    to_apply: mpsc::Sender<(Position, Bytes, oneshot::Sender<()>)>,
}

pub struct Builder {
    node: Arc<Node>,
    saves_first: bool,
}

pub fn meta(checkpoint: &CheckpointRow) -> io::Result<SnapshotMeta> {
    let members = checkpoint.roster.as_ref().and_then(|it| it.members.clone());
    Ok(SnapshotMeta {
        last_log_id: types::log_id(checkpoint.position()),
        last_membership: types::stored_membership(members)?,
    })
}

fn snapshot(node: Arc<Node>) -> io::Result<Snapshot> {
    Ok(Snapshot { meta: meta(&node.saved())?, snapshot: async move { node.pin().await }.boxed() })
}

impl Machine {
    pub fn start(node: Arc<Node>) -> io::Result<Self> {
        let (to_apply, mut inbox) = mpsc::channel::<(_, Bytes, oneshot::Sender<()>)>(1);
        node.spawn("apply", move |node| {
            while let Some((position, record, done)) = inbox.blocking_recv() {
                node.apply_committed(position, &record)?;
                _ = done.send(());
            }
            Ok(())
        })?;
        Ok(Self { node, to_apply })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Files;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((
            types::log_id(self.node.applied()?),
            types::stored_membership(self.node.roster().members)?,
        ))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let ((position, record), (done, applied)) = (types::encode(&entry), oneshot::channel());
            _ = self.to_apply.send((position, record, done)).await;
            applied.await.map_err(|_| io::Error::other("apply has stopped"))?;
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Builder> {
        Some(Builder { node: self.node.clone(), saves_first: force })
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder { node: self.node.clone(), saves_first: true }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, files: Files) -> io::Result<()> {
        self.node.install(files.await?).await?;
        assert_eq!(
            types::log_id(self.node.applied()?),
            meta.last_log_id,
            "a snapshot is what it says"
        );
        tracing::info!(index = self.node.saved().index, "installed a snapshot");
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(snapshot(self.node.clone())?).filter(|it| it.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Files;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        if self.saves_first {
            self.node.save().await?;
        }
        snapshot(self.node.clone())
    }
}
