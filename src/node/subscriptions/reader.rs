//! Blocking XREAD, as a stream and as one reply.

use futures_util::stream::{self, Stream, StreamExt};

use super::pace::{Lull, Pace};
use crate::api::*;
use crate::engine::stream::Resolve;
use crate::engine::{Handler, distinct, limit_or, validate};
use crate::format::proposal::Action;
use crate::node::caller::Caller;
use crate::partition::Wakeup;

struct Reader {
    caller: Caller,
    /// Its cursors are IDs, where the last frame left them.
    fetch: FetchRequest,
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
        let fetch =
            FetchRequest { streams: request.streams, limit: request.batch_size, block: None };
        let equivalent = [fetch.clone().into()];
        self.permit(&equivalent)?;
        let reader = Reader::start(self, fetch, pace).await?;
        let first = ReadResponse { batches: Vec::new(), cursors: reader.fetch.streams.clone() };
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
        let reader = Reader::start(self, fetch, pace).await?;
        loop {
            let fetched = reader.look(reader.fetch.limit).await?;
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
    async fn start(caller: &Caller, fetch: FetchRequest, pace: Pace) -> Result<Self> {
        validate(&fetch, caller.reply_bytes)?;
        // Registered before the first look, so that no append can fall between the two.
        let wakeup = caller.node.partition().watch(fetch.keys().iter());
        let streams = caller.read(Resolve(fetch.streams)).await?;
        // That read was up to date, and each later one follows a record that was applied here.
        let caller = Caller { reads_locally: true, ..caller.clone() };
        Ok(Self { caller, fetch: FetchRequest { streams, ..fetch }, pace, wakeup })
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
                Some(Lull::Heartbeat) => break batches,
                Some(Lull::TimedOut) => return Ok(None),
                Some(Lull::Interrupted(error)) => return Err(error),
            }
        };
        self.pace.count(&batches);
        Ok(Some(ReadResponse { batches, cursors: self.fetch.streams.clone() }))
    }

    /// Reads what there is, and moves the cursors past it.
    async fn advance(&mut self) -> Result<Vec<EntryBatch>> {
        let mut wanted = self.pace.remaining;
        let limit = limit_or(self.fetch.limit, u64::MAX).min(wanted);
        let mut fetched = self.look(limit).await?;

        // The limit holds for each stream, so several together can give more than is wanted.
        let mut batches = fetched.batches.iter_mut().peekable();
        for (cursor, moved) in self.fetch.streams.iter_mut().zip(fetched.cursors) {
            let Some(batch) = batches.next_if(|batch| batch.key == cursor.key) else { continue };
            if batch.entries.len() as u64 <= wanted {
                cursor.after = moved.after;
            } else {
                batch.entries.truncate(wanted as usize);
                batch.entries.last().inspect(|last| cursor.after = last.id.to_string());
            }
            wanted -= batch.entries.len() as u64;
        }
        if fetched.truncated {
            // Otherwise a busy first stream would fill every frame.
            self.fetch.streams.rotate_left(1);
        }
        fetched.batches.retain(|it| !it.entries.is_empty() || !it.trimmed_through.is_empty());
        Ok(fetched.batches)
    }

    async fn look(&self, limit: u64) -> Result<FetchResponse> {
        let fetch = FetchRequest { limit, ..self.fetch.clone() };
        let answer = self.caller.answer_read(Action::Command(fetch.into())).await?;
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
