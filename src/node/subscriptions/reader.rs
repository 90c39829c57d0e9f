//! Blocking XREAD, as a stream and as one reply.

use std::collections::BTreeSet;

use futures_util::stream::{self, Stream, StreamExt};

use super::cursors::Cursors;
use super::pace::{Lull, Pace};
use super::watches::Watches;
use crate::api::*;
use crate::engine::{distinct, limit_or, validate};
use crate::format::part_step::Step;
use crate::format::proposal::Action;
use crate::format::{Proposal, Slots};
use crate::node::caller::Caller;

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
    watches: Watches,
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
        let mut reader = Reader::start(self, fetch, pace, false).await?;
        loop {
            reader.watches.take_changed().await?;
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

    /// Turns the "$" and "+" among cursors into IDs.
    async fn resolve_cursors(&self, cursors: &[Cursor]) -> Result<Vec<Cursor>> {
        let mut resolved = cursors.to_vec();
        for (slots, places) in
            self.node.map().layout.places(cursors.iter().map(|it| it.key.as_str()))?
        {
            let streams = places.iter().map(|&place| cursors[place].clone()).collect();
            let step = Step::Resolve(FetchRequest { streams, ..FetchRequest::default() });
            let response = self.read_step(slots, step).await?.reply.and_then(|it| it.response);
            let found = response.and_then(FetchRequest::response).unwrap_or_default().cursors;
            places.into_iter().zip(found).for_each(|(place, cursor)| resolved[place] = cursor);
        }
        Ok(resolved)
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
        let watches =
            Watches::open(caller, fetch.streams.iter().map(|it| it.key.clone()).collect()).await?;
        let streams = caller.by_the_map(|| caller.resolve_cursors(&fetch.streams)).await?;
        let caller = caller.clone();
        let unread = (0..streams.len()).collect();
        let cursors = Cursors::new(streams, tells_only_moved);
        Ok(Self { caller, cursors, batch_size: fetch.limit, unread, first: 0, pace, watches })
    }

    async fn next_frame(&mut self) -> Result<Option<ReadResponse>> {
        if self.pace.remaining == 0 {
            return Ok(None);
        }
        let batches = loop {
            if self.caller.node.is_draining() {
                return Err(Error::shutting_down());
            }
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
        self.unread.extend(self.watches.take_changed().await?);
        let in_turn = self.unread.range(self.first..).chain(self.unread.range(..self.first));
        let mut places = Vec::from_iter(in_turn.copied());
        // A frame promises no moment across streams, so each partition is read by itself.
        while let Some(&first) = places.first() {
            let all = self.cursors.all();
            let slots = self.caller.node.map().layout.owner(&all[first].key).unwrap_or(Slots::ALL);
            let own = places.extract_if(.., |place| slots.owns(&all[*place].key)).collect();
            let batches = self.advance_in(own).await?;
            if !batches.is_empty() {
                return Ok(batches);
            }
        }
        Ok(Vec::new())
    }

    async fn advance_in(&mut self, places: Vec<usize>) -> Result<Vec<EntryBatch>> {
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

    async fn look(&mut self, fetch: FetchRequest) -> Result<FetchResponse> {
        // The first read was up to date, and each later one follows a record that was applied here.
        let reads_locally = self.caller.reads_locally || self.watches.is_one_here;
        let caller = Caller { reads_locally, ..self.caller.clone() };
        let answer = caller.route(Proposal::of(Action::Command(Box::new(fetch.into())))).await?;
        Ok(FetchRequest::response(answer.into_one()?)
            .expect("a command has its own kind of response"))
    }

    /// `None` if a stream has changed.
    async fn wait(&mut self) -> Option<Lull> {
        tokio::select! {
            () = self.watches.changed() => None,
            lull = self.pace.lull(self.caller.node.drained()) => Some(lull),
        }
    }
}
