//! Following streams without a group.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use tonic::transport::Channel;

use crate::keys::FirstKey;
use crate::proto::stream_service_client::StreamServiceClient;
use crate::proto::{Cursor, Entry, EntryBatch, ReadRequest, ReadResponse};
use crate::subscription::{Opened, Resumable, subscribe};
use crate::{Client, Result};

/// What a [`Reader`] finds next.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The next entry of a stream.
    Entry {
        /// The stream.
        key: String,
        /// Its ID is the place to start from after a restart of the program.
        entry: Entry,
    },
    /// A trim removed entries before the reader got to them.
    Gap {
        /// The stream.
        key: String,
        /// The highest ID that was removed.
        trimmed_through: String,
    },
}

/// Every entry of some streams, once and in each stream's order, through broken connections and
/// restarts of the server. It ends only after an error that retrying cannot cure.
pub struct Reader(BoxStream<'static, Result<Event>>);

impl Reader {
    /// Starts on pairs of a key and the ID to read after: `"0"` for everything, or `"$"` for what
    /// is added once this has returned.
    pub async fn open(
        client: &Client,
        streams: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self> {
        let streams =
            streams.into_iter().map(|(key, after)| Cursor { key: key.into(), after: after.into() });
        let mut request = ReadRequest {
            streams: streams.collect(),
            only_moved_cursors: true,
            ..Default::default()
        };
        // `advance` looks them up.
        request.streams.sort_by(|a, b| a.key.cmp(&b.key));
        let mut frames = subscribe(client, request);
        let first = frames.try_next().await?;
        let events = stream::iter(first.map(Ok))
            .chain(frames)
            .map_ok(|frame| stream::iter(frame.batches.into_iter().flat_map(events).map(Ok)))
            .try_flatten();
        Ok(Self(events.fuse().boxed()))
    }

    /// The next event, with no need for a `StreamExt`. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<Event>> {
        self.0.next().await
    }
}

impl Resumable for ReadRequest {
    type Frame = ReadResponse;

    fn key(&self) -> Option<&str> {
        self.first_key()
    }

    async fn open(&mut self, client: &Client, channel: Channel) -> Opened<ReadResponse> {
        StreamServiceClient::new(channel).read(client.request(self.clone())).await
    }

    fn advance(&mut self, frame: &ReadResponse) {
        for cursor in &frame.cursors {
            if let Ok(place) = self.streams.binary_search_by(|it| it.key.cmp(&cursor.key)) {
                self.streams[place].after.clone_from(&cursor.after);
            }
        }
    }
}

fn events(batch: EntryBatch) -> impl Iterator<Item = Event> {
    let EntryBatch { key, entries, trimmed_through, .. } = batch;
    let gap =
        (!trimmed_through.is_empty()).then(|| Event::Gap { key: key.clone(), trimmed_through });
    gap.into_iter()
        .chain(entries.into_iter().map(move |entry| Event::Entry { key: key.clone(), entry }))
}

impl Stream for Reader {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").finish_non_exhaustive()
    }
}
