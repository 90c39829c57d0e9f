//! Calls that last, at a replica here or on another node. Each frame is asked for, so one that stalls holds one frame.

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use super::routing::Search;
use crate::api::reply::Response;
use crate::api::{Command, Error, Reason, Reply, Result};
use crate::engine::Handler;
use crate::format::session_request::Open;
use crate::format::{SessionRequest, SessionResponse};
use crate::node::caller::Caller;
use crate::node::pinned_read::PinnedHere;

pub type Frames = BoxStream<'static, Result<SessionResponse>>;

pub enum Session {
    Frames(Frames),
    Pinned(PinnedHere),
    Remote(Remote),
}

pub struct Remote {
    caller: Caller,
    requests: mpsc::Sender<SessionRequest>,
    frames: mpsc::Receiver<Result<SessionResponse>>,
    /// It takes each frame off the connection, where one that waited would hold up other sessions.
    _reader: AbortOnDropHandle<()>,
}

impl Session {
    pub fn is_here(&self) -> bool {
        !matches!(self, Self::Remote(_))
    }

    /// `None` at its end. Only a pinned read takes a page.
    pub async fn next(&mut self, page: Option<Command>) -> Result<Option<SessionResponse>> {
        match self {
            Self::Frames(frames) => frames.next().await.transpose(),
            Self::Pinned(pinned) => {
                let Some(page) = page else { return Ok(Some(SessionResponse::default())) };
                let reply = Some(Reply { response: Some(pinned.read(page).await?) });
                Ok(Some(SessionResponse { reply, ..SessionResponse::default() }))
            }
            Self::Remote(remote) => {
                _ = remote
                    .requests
                    .send(SessionRequest { page, ..SessionRequest::default() })
                    .await;
                tokio::select! {
                    biased;
                    frame = remote.frames.recv() => frame.transpose(),
                    () = remote.caller.node.draining() => Err(Error::shutting_down()),
                }
            }
        }
    }

    pub fn into_frames(self) -> Frames {
        match self {
            Self::Frames(frames) => frames,
            session => stream::try_unfold(session, async |mut it| {
                Ok(it.next(None).await?.map(|frame| (frame, it)))
            })
            .boxed(),
        }
    }

    fn of<T>(
        items: impl Stream<Item = Result<T>> + Send + 'static,
        frame: fn(T) -> SessionResponse,
    ) -> Self
    where
        T: 'static,
    {
        Self::Frames(items.map(move |item| item.map(frame)).boxed())
    }
}

impl Caller {
    /// Opens a session at some replica of the partition. Opening has no effect that a repeat would double.
    pub(in crate::node) async fn open_session(
        &self,
        first_slot: u32,
        open: &Open,
    ) -> Result<Session> {
        let mut search = Search::default();
        loop {
            if let Some(replica) = self.node.replica(first_slot) {
                match self.at(replica).open_here(open.clone()).await {
                    Err(error) if Search::may_go_on(&error) && self.node.is_split() => {}
                    opened => return opened,
                }
            }
            let (node_ids, may_come_back) = self.nodes_for(first_slot, false);
            for node_id in node_ids {
                match self.open_there(node_id, first_slot, open.clone()).await {
                    Err(error) if Search::may_go_on(&error) => {}
                    opened => return opened,
                }
            }
            if !may_come_back {
                return Err(search.failure());
            }
            self.look_again(&mut search).await?;
        }
    }

    pub(in crate::node) async fn open_session_for(
        &self,
        key: &str,
        open: &Open,
    ) -> Result<Session> {
        self.by_the_map(|| async {
            self.open_session(self.node.map().layout.owner(key)?.first, open).await
        })
        .await
    }

    async fn open_there(&self, node_id: u64, first_slot: u32, open: Open) -> Result<Session> {
        let root = self.node.root_peer().ok_or_else(Error::no_cluster)?;
        let (requests, later) = mpsc::channel(1);
        let head = Some(self.head(first_slot));
        let opened = root.call(node_id, true, |mut client, route| async move {
            let first = SessionRequest { route, head, open: Some(open), page: None };
            client.session(stream::iter([first]).chain(ReceiverStream::new(later))).await
        });
        let mut incoming = opened.await?;
        let (sender, frames) = mpsc::channel(1);
        let reader = tokio::spawn(async move {
            while let Some(frame) = incoming.next().await
                && sender.send(frame.map_err(Error::from)).await.is_ok()
            {}
        });
        let reader = AbortOnDropHandle::new(reader);
        Ok(Session::Remote(Remote { caller: self.clone(), requests, frames, _reader: reader }))
    }

    pub(super) async fn open_here(&self, open: Open) -> Result<Session> {
        let replica = self.replica();
        let is_root = replica.first_slot().is_none();
        if !is_root
            && (!replica.takes_calls()
                || !self.reads_locally && replica.replication.quorum().check().is_err())
        {
            return Err(Reason::NoQuorum.error("this node takes no calls for that partition"));
        }
        Ok(match open {
            Open::Watch(keys) => Session::Frames(self.watch_here(keys.keys)?),
            Open::ReadGroup(leg) => Session::Frames(self.read_group_here(leg).await?),
            Open::AwaitGroup(leg) => Session::Frames(self.await_group_here(leg)?),
            Open::FetchGroup(proposal) => {
                let caller = self.clone();
                let fetched = stream::once(async move { caller.fetch_group_here(proposal).await });
                Session::of(fetched, |it| SessionResponse {
                    reply: Some(Reply { response: Some(it.into()) }),
                    ..<_>::default()
                })
            }
            Open::Pin(command) => Session::Pinned(self.pin_here(&command).await?),
            Open::Export(request) => Session::of(self.export_here(request).await?, |it| {
                SessionResponse { exported: Some(it), ..<_>::default() }
            }),
            Open::Backup(_) => Session::Frames(self.backup_here()),
        })
    }
}

/// A read whose pages all come from one moment.
pub struct PinnedRead(Session);

impl Caller {
    /// Pins the keys of a read that has just been made, and so is valid. They must be in one partition.
    pub async fn pin(&self, command: &Command) -> Result<PinnedRead> {
        let key = command.keys().iter().next().unwrap_or_default();
        self.open_session_for(key, &Open::Pin(command.clone())).await.map(PinnedRead)
    }
}

impl PinnedRead {
    /// One page, once there is room for it.
    pub async fn read(&mut self, command: Command) -> Result<Response> {
        let frame = self.0.next(Some(command)).await?;
        frame.and_then(|it| it.reply?.response).ok_or_else(Error::shutting_down)
    }
}
