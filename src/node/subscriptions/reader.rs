//! Blocking XREAD, as a stream and as one reply.

use std::collections::BTreeSet;

use futures_util::stream::{self, Stream, StreamExt};

use super::cursors::Cursors;
use super::pace::{Lull, Pace};
use crate::api::*;
use crate::engine::stream::Resolve;
use crate::engine::{Handler, distinct, limit_or, validate};
use crate::format::proposal::Action;
use crate::node::caller::Caller;
use crate::partition::Wakeup;

struct Reader {
    caller: Caller,
    /// These are IDs, where the last frame left them.
    cursors: Cursors,
    /// The most entries of one stream in a frame.
    batch_size: u64,
    /// The places of the streams that may have something to report.
    unread: BTreeSet<usize>,
    /// The place that the next look starts from, so that one busy stream does not fill every frame.
    first: usize,
    pace: Pace,
    wakeup: Wakeup,
}

impl Caller {
    pub async fn subscribe(
        &self,
        request: ReadRequest,
    ) -> Result<impl Stream<Item = Result<ReadResponse>> + use<>> {
        distinct("streams", request.streams.iter().map(|cursor| &cursor.key))?;
        let pace =
            Pace::of_stream(&self.node, &request.streams, request.limit, request.idle_timeout)?;
        let fetch = FetchRequest {
            streams: request.streams,
            limit: request.batch_size,
            ..Default::default()
        };
        let equivalent = [fetch.clone().into()];
        self.permit(&equivalent)?;
        let mut reader = Reader::start(self, fetch, pace, request.only_moved_cursors).await?;
        let first = ReadResponse { batches: Vec::new(), cursors: reader.cursors.for_first_frame() };
        let later = stream::try_unfold(reader, async |mut reader| {
            Ok(reader.next_frame().await?.map(|frame| (frame, reader)))
        });
        Ok(self.guard(
            move |caller| caller.permit(&equivalent),
            stream::iter([Ok(first)]).chain(later),
        ))
    }

    pub(in crate::node) async fn fetch_blocking(
        &self,
        fetch: FetchRequest,
    ) -> Result<FetchResponse> {
        let pace = Pace::of_one_reply(&self.node, &fetch.streams, fetch.block)?;
        let limits = FetchRequest { streams: Vec::new(), block: None, ..fetch };
        let reader = Reader::start(self, fetch, pace, false).await?;
        loop {
            let streams = reader.cursors.all().to_vec();
            let fetched = reader.look(FetchRequest { streams, ..limits }).await?;
            if fetched.batches.iter().any(|batch| !batch.entries.is_empty()) {
                return Ok(fetched);
            }
            match reader.wait().await {
                None | Some(Lull::Heartbeat) => {}
                Some(Lull::TimedOut) => return Ok(fetched),
                Some(Lull::Interrupted(error)) => return Err(error),
            }
        }
    }
}

impl Reader {
    async fn start(
        caller: &Caller,
        fetch: FetchRequest,
        pace: Pace,
        tells_only_moved: bool,
    ) -> Result<Self> {
        validate(&fetch, caller.reply_bytes)?;
        // Registered before the first look, so that no append can fall between the two.
        let wakeup = caller.node.partition().watch(fetch.keys().iter());
        let streams = caller.read(Resolve(fetch.streams)).await?;
        // That read was up to date, and each later one follows a record that was applied here.
        let caller = Caller { reads_locally: true, ..caller.clone() };
        let unread = (0..streams.len()).collect();
        let cursors = Cursors::new(streams, tells_only_moved);
        Ok(Self { caller, cursors, batch_size: fetch.limit, unread, first: 0, pace, wakeup })
    }

    async fn next_frame(&mut self) -> Result<Option<ReadResponse>> {
        if self.pace.remaining == 0 {
            return Ok(None);
        }
        let batches = loop {
            self.caller.node.check_uninterrupted()?;
            let batches = self.advance().await?;
            if !batches.is_empty() {
                break batches;
            }
            match self.wait().await {
                None => {}
                Some(Lull::Heartbeat) => {
                    // Nothing wakes it for a missing key that has since been given another type.
                    self.unread.extend(0..self.cursors.all().len());
                    break batches;
                }
                Some(Lull::TimedOut) => return Ok(None),
                Some(Lull::Interrupted(error)) => return Err(error),
            }
        };
        self.pace.count(&batches);
        Ok(Some(ReadResponse { batches, cursors: self.cursors.for_next_frame() }))
    }

    /// Reads what there is, and moves the cursors past it.
    async fn advance(&mut self) -> Result<Vec<EntryBatch>> {
        self.unread.extend(self.wakeup.take_changed());
        if self.unread.is_empty() {
            return Ok(Vec::new());
        }
        let in_turn = self.unread.range(self.first..).chain(self.unread.range(..self.first));
        let places = Vec::from_iter(in_turn.copied());
        let streams = places.iter().map(|&place| self.cursors.all()[place].clone()).collect();
        let mut wanted = self.pace.remaining;
        let limit = limit_or(self.batch_size, u64::MAX).min(wanted);
        let mut fetched = self.look(FetchRequest { streams, limit, ..Default::default() }).await?;
        self.first = places[0] + 1;

        let mut batches = fetched.batches.iter_mut().peekable();
        for (place, mut moved) in places.into_iter().zip(fetched.cursors) {
            let batch = batches.next_if(|batch| batch.key == moved.key);
            let len = batch.as_ref().map_or(0, |batch| batch.entries.len() as u64);
            if !fetched.truncated && len < limit {
                self.unread.remove(&place);
            }
            // The limit holds for each stream, so several together can give more than is wanted.
            if let Some(batch) = batch.filter(|_| len > wanted) {
                batch.entries.truncate(wanted as usize);
                let Some(last) = batch.entries.last() else { continue };
                moved.after = last.id.to_string();
            }
            wanted = wanted.saturating_sub(len);
            self.cursors.set(moved);
        }
        fetched.batches.retain(|it| !it.entries.is_empty() || !it.trimmed_through.is_empty());
        Ok(fetched.batches)
    }

    async fn look(&self, fetch: FetchRequest) -> Result<FetchResponse> {
        let answer = self.caller.answer_read(Action::Command(Box::new(fetch.into()))).await?;
        Ok(FetchRequest::response(answer.into_one()?)
            .expect("a command has its own kind of response"))
    }

    /// `None` if a stream has changed.
    async fn wait(&self) -> Option<Lull> {
        tokio::select! {
            () = self.wakeup.changed() => None,
            lull = self.pace.lull(&self.caller.node) => Some(lull),
        }
    }
}
