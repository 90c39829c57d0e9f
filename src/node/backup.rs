//! Backups. That of a split cluster is a checkpoint of each partition, all pinned while a round holds every key.

use futures_util::future::try_join_all;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};

use super::caller::Caller;
use super::node::BACKUPS_MAX;
use super::partitions::sessions::{Frames, Session};
use super::partitions::spanning::Coordinator;
use crate::api::{BackupResponse, Error, Reason, Result};
use crate::format::SessionResponse;
use crate::format::session_request::Open;
use crate::rounds;
use crate::storage::partition_name;
use crate::storage::snapshot::Snapshot;

type Pieces = BoxStream<'static, Result<BackupResponse>>;

fn frame(piece: BackupResponse) -> SessionResponse {
    SessionResponse { piece: Some(piece), ..SessionResponse::default() }
}

impl Caller {
    pub async fn backup(&self) -> Result<impl Stream<Item = Result<BackupResponse>> + use<>> {
        self.permit_admin()?;
        let Ok(slot) = self.node.turns.backups.clone().try_acquire_owned() else {
            let message = format!("{BACKUPS_MAX} backups are running, which is the limit");
            return Err(Reason::Overloaded.error(message));
        };
        let caller = self.clone();
        // The round is ended even if the caller goes.
        let pinning = tokio::spawn(async move { caller.by_the_map(|| caller.pin_backup()).await });
        let pieces = pinning.await.map_err(|_| Error::shutting_down())??.map(move |piece| {
            // The stream owns the slot.
            let _slot = &slot;
            piece
        });
        Ok(self.guard(Self::permit_admin, pieces))
    }

    async fn pin_backup(&self) -> Result<Pieces> {
        if !self.node.is_split() {
            let snapshot = self.snapshot_here().await?;
            let is_whole = snapshot.summary.slots().is_none();
            return if is_whole {
                Ok(snapshot.into_pieces().err_into().boxed())
            } else {
                Err(Error::moved())
            };
        }
        let caller = Self { reads_locally: false, ..self.clone() };
        let map = self.node.map();
        let all = map.layout.all()?;
        let open = async |first_slot| {
            let mut session = caller.open_session(first_slot, &Open::Backup(true)).await?;
            session.next(None).await.map(|_| session)
        };
        let mut sessions =
            try_join_all(all.iter().map(|slots| open(slots.first)).collect::<Vec<_>>()).await?;
        caller.checkpoint_here().await?;
        let pin_all = async {
            let pinning =
                try_join_all(sessions.iter_mut().map(|it| it.next(None)).collect::<Vec<_>>());
            tokio::try_join!(caller.snapshot_here(), pinning)
        };
        let (root, sizes) =
            rounds::with_everything_held(all, &Coordinator::new(&caller), pin_all).await?;

        let sizes = sizes.into_iter().flatten().filter_map(|it| it.piece).map(|it| it.total_bytes);
        let total_bytes = root.bytes() + sizes.sum::<u64>();
        let of_partition = |(session, first_slot): (Session, u32)| {
            session.into_frames().map_ok(move |frame| {
                let piece = frame.piece.unwrap_or_default();
                BackupResponse {
                    path: format!("{}/{}", partition_name(first_slot), piece.path),
                    ..piece
                }
            })
        };
        let others = Vec::from_iter(
            sessions.into_iter().zip(all.iter().map(|it| it.first)).map(of_partition),
        );
        let pieces = root.into_pieces().err_into().chain(stream::iter(others).flatten());
        Ok(pieces.map_ok(move |piece| BackupResponse { total_bytes, ..piece }).boxed())
    }

    /// The first frame follows a checkpoint, so that the next is a small one. The second says that this has
    /// been pinned, and how large it is. The rest are its pieces.
    pub(super) fn backup_here(&self) -> Frames {
        let caller = self.clone();
        let saved =
            stream::once(async move { caller.checkpoint_here().await.map(|_| <_>::default()) });
        let caller = self.clone();
        let pinned = stream::once(async move {
            let snapshot = caller.snapshot_here().await?;
            let size =
                BackupResponse { total_bytes: snapshot.bytes(), ..BackupResponse::default() };
            Result::<_>::Ok(
                stream::iter([Ok(size)]).chain(snapshot.into_pieces().err_into::<Error>()),
            )
        });
        saved.chain(pinned.try_flatten().map_ok(frame)).boxed()
    }

    async fn snapshot_here(&self) -> Result<Snapshot> {
        self.read_barrier().await?;
        let resources = &self.replica().resources;
        let snapshot =
            resources.room.unless_stalled(resources.checkpointer.quick_snapshot()).await?;
        Ok(snapshot.ok_or_else(Error::shutting_down)??)
    }
}
