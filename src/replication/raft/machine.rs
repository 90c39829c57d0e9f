//! The partition, as Raft's state machine. A snapshot is a checkpoint.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use tokio::sync::{mpsc, oneshot};

use super::gate::Gate;
use super::split;
use super::types::{self, LogId, SnapshotMeta, StoredMembership, Types, stopped};
use crate::format::{CheckpointRow, Record, Version};
use crate::partition::Submitter;
use crate::replication::Resources;
use crate::storage::log::Position;
use crate::storage::snapshot::Snapshot;

pub type Raft = openraft::Raft<Types, Machine>;

/// Raft asks for a snapshot far more often than one is sent, so the files are taken and verified
/// only when this is awaited. They may then be newer than Raft was told.
pub type Files = BoxFuture<'static, io::Result<Snapshot>>;
pub type RaftSnapshot = SnapshotOf<Types, Files>;

pub struct Machine {
    resources: Arc<Resources>,
    submitter: Arc<Submitter>,
    gate: Arc<Gate>,
    /// Apply has a thread of its own, so that long reads cannot hold it up.
    to_apply: mpsc::Sender<Committed>,
}

struct Committed {
    position: Position,
    record: Bytes,
    applied: oneshot::Sender<()>,
}

pub struct Builder {
    resources: Arc<Resources>,
    saves_first: bool,
}

pub fn meta(checkpoint: &CheckpointRow) -> io::Result<SnapshotMeta> {
    let membership = checkpoint.cluster.as_ref().and_then(|it| it.membership.clone());
    Ok(SnapshotMeta {
        last_log_id: types::log_id(checkpoint.position()),
        last_membership: types::stored_membership(membership)?,
    })
}

fn snapshot(resources: &Resources) -> io::Result<RaftSnapshot> {
    let checkpointer = resources.checkpointer.clone();
    let files = async move {
        let snapshot = checkpointer.snapshot().await.ok_or_else(stopped)??;
        checkpointer.verify(snapshot).await
    };
    Ok(RaftSnapshot { meta: meta(&resources.partition.saved())?, snapshot: files.boxed() })
}

impl Machine {
    pub fn start(
        resources: Arc<Resources>,
        submitter: Arc<Submitter>,
        gate: Arc<Gate>,
    ) -> io::Result<Self> {
        let (to_apply, mut inbox) = mpsc::channel(1);
        let own = submitter.clone();
        let runtime = tokio::runtime::Handle::current();
        resources.spawn("apply", move |resources| {
            while let Some(Committed { position, record: bytes, applied }) = inbox.blocking_recv() {
                let record = Record::read(&bytes)?;
                let version = Version::nearest(record.version);
                resources.disk.with_space(|| resources.directory.raise_format(version))?;
                resources.partition.wait_for_checkpoints();
                let apply = |record| own.apply(&resources.partition, position, record, bytes.len());
                split::around(resources, &runtime, record, apply)?;
                _ = applied.send(());
            }
            Ok(())
        })?;
        Ok(Self { resources, submitter, gate, to_apply })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Files;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let partition = &self.resources.partition;
        let applied = types::log_id(partition.applied()?);
        Ok((applied, types::stored_membership(partition.cluster().membership)?))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let (position, record) = types::encode(&entry);
            self.gate.pass(position.index).await;
            let (applied, done) = oneshot::channel();
            _ = self.to_apply.send(Committed { position, record, applied }).await;
            if done.await.is_err() {
                // The apply thread is about to report the cause, which this error must not precede.
                self.resources.partition.failed().await;
                return Err(stopped());
            }
            self.gate.note_applied();
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Builder> {
        Some(Builder { resources: self.resources.clone(), saves_first: force })
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder { resources: self.resources.clone(), saves_first: true }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, files: Files) -> io::Result<()> {
        let Resources { partition, checkpointer, .. } = &*self.resources;
        self.gate.pass(types::position(meta.last_log_id).index).await;
        checkpointer.install(files.await?).await.ok_or_else(stopped)??;
        self.submitter.note_snapshot(partition);
        self.gate.note_applied();
        let applied = partition.applied()?;
        assert_eq!(
            types::log_id(applied),
            meta.last_log_id,
            "a snapshot ends where its sender says"
        );
        tracing::info!(index = applied.index, "installed a snapshot");
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<RaftSnapshot>> {
        Ok(Some(snapshot(&self.resources)?).filter(|it| it.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Files;

    async fn build_snapshot(&mut self) -> io::Result<RaftSnapshot> {
        if self.saves_first {
            self.resources.checkpointer.save().await.ok_or_else(stopped)?;
        }
        snapshot(&self.resources)
    }
}
