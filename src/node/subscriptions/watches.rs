//! Learning which of a plain reader's streams have changed, wherever they are.

use std::collections::BTreeSet;

use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, SelectAll, StreamExt, TryStreamExt};

use crate::api::{Error, Reason, Result};
use crate::engine::Keys;
use crate::format::session_request::Open;
use crate::format::{self, SessionResponse};
use crate::node::caller::Caller;
use crate::node::partitions::routing::Search;
use crate::node::partitions::sessions::Frames;

/// One watch in each partition that has some of the streams.
pub struct Watches {
    caller: Caller,
    keys: Vec<String>,
    /// Each gives places among `keys`.
    changes: SelectAll<BoxStream<'static, Result<Vec<usize>>>>,
    /// If so, a read that a change has woken needs no barrier.
    pub is_one_here: bool,
    /// A watch has ended, and they must all be opened again.
    ended: Option<Error>,
    changed: BTreeSet<usize>,
}

impl Watches {
    /// No change from now on is missed.
    pub async fn open(caller: &Caller, keys: Vec<String>) -> Result<Self> {
        let (changes, is_one_here) = caller.by_the_map(|| Self::open_all(caller, &keys)).await?;
        Ok(Self {
            caller: caller.clone(),
            keys,
            changes,
            is_one_here,
            ended: None,
            changed: BTreeSet::new(),
        })
    }

    async fn open_all(
        caller: &Caller,
        keys: &[String],
    ) -> Result<(SelectAll<BoxStream<'static, Result<Vec<usize>>>>, bool)> {
        let groups = caller.node.map().layout.places(keys.iter().map(String::as_str))?;
        let mut is_one_here = groups.len() == 1;
        let mut changes = SelectAll::new();
        for (slots, places) in groups {
            let own =
                format::Keys { keys: places.iter().map(|&place| keys[place].clone()).collect() };
            let session = caller.open_session(slots.first, &Open::Watch(own)).await?;
            is_one_here &= session.is_here();
            let among_all = move |frame: SessionResponse| {
                frame.changed.into_iter().map(|it| places[it as usize]).collect()
            };
            changes.push(
                session
                    .into_frames()
                    .map_ok(among_all)
                    .chain(stream::iter([Err(Error::moved())]))
                    .boxed(),
            );
        }
        Ok((changes, is_one_here))
    }

    /// Resolves when `take_changed` has something. It may be cancelled.
    pub async fn changed(&mut self) {
        while self.changed.is_empty() && self.ended.is_none() {
            let next = self.changes.next().await;
            self.note(next);
        }
    }

    /// The places of the streams that may have changed since the last call.
    pub async fn take_changed(&mut self) -> Result<BTreeSet<usize>> {
        while self.ended.is_none()
            && let Some(next) = self.changes.next().now_or_never()
        {
            self.note(next);
        }
        if let Some(error) = self.ended.take() {
            self.caller.check_may_reroute(error)?;
            *self = Self::open(&self.caller, std::mem::take(&mut self.keys)).await?;
            return Ok((0..self.keys.len()).collect());
        }
        Ok(std::mem::take(&mut self.changed))
    }

    fn note(&mut self, next: Option<Result<Vec<usize>>>) {
        match next.unwrap_or(Err(Error::moved())) {
            Ok(places) => self.changed.extend(places),
            Err(error) => self.ended = Some(error),
        }
    }
}

impl Caller {
    /// Passes if a subscription goes on at another replica after this error.
    pub(super) fn check_may_reroute(&self, error: Error) -> Result<()> {
        let is_elsewhere =
            error.reason == Reason::Moved || self.node.is_split() && Search::may_go_on(&error);
        if self.node.is_draining() {
            return Err(Error::shutting_down());
        }
        if is_elsewhere { Ok(()) } else { Err(error) }
    }

    pub(in crate::node) fn watch_here(&self, keys: Vec<String>) -> Result<Frames> {
        let wakeup = self.partition().watch(keys.iter().map(String::as_str));
        self.check_serves(&Keys::read_all("keys", &keys))?;
        let frames = stream::try_unfold((self.clone(), wakeup), async |(caller, wakeup)| {
            tokio::select! {
                () = wakeup.changed() => {}
                error = caller.interruption() => return Err(error),
            }
            let changed = wakeup.take_changed().into_iter().map(|place| place as u32).collect();
            Ok(Some((SessionResponse { changed, ..SessionResponse::default() }, (caller, wakeup))))
        });
        Ok(frames.boxed())
    }
}
