//! Appends, batched by whatever arrives while the last call is in flight.

mod options;

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use prost::Message;
use tokio::sync::{Semaphore, oneshot};
use tonic::{Code, Status};

use self::options::Mode;
pub use self::options::SendOptions;
use crate::proto::stream_service_client::StreamServiceClient;
use crate::proto::{Deduplication, Field, NewEntry, StreamServiceAddRequest};
use crate::{Client, Result, request_id};

const BATCH_BYTES: usize = 1 << 20;
const BATCH_ENTRIES: usize = 1000;
const DEFAULT_BUFFER_BYTES: u32 = 32 << 20;
/// What a waiting entry takes besides its key and fields, so that tiny ones are bounded too.
const ENTRY_OVERHEAD_BYTES: usize = 256;

/// Appends entries to streams, each key's in the order in which they entered the buffer.
///
/// Each key has one call in flight, and what arrives meanwhile is the next. Clones share a buffer.
/// Call [`close`](Self::close) before the runtime ends, or what is still buffered is lost.
#[derive(Clone)]
pub struct Producer {
    shared: Arc<Shared>,
    deduplication_producer: Arc<str>,
}

struct Shared {
    client: Client,
    buffer_bytes: u32,
    /// A permit for each free byte. It is fair, so taking all waits for every earlier sender.
    room: Semaphore,
    /// A key is here exactly while a task is sending for it.
    queues: Mutex<HashMap<String, VecDeque<Waiting>>>,
}

struct Waiting {
    entry: NewEntry,
    mode: Mode,
    encoded_bytes: usize,
    permits: u32,
    reply: Reply,
}

type Reply = oneshot::Sender<Result<String>>;

/// Resolves to an entry's ID, or a delayed entry's handle, once it is stored. Dropping it does not
/// withdraw the entry.
#[derive(Debug)]
pub struct Receipt(oneshot::Receiver<Result<String>>);

impl Future for Receipt {
    type Output = Result<String>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|reply| {
            reply.unwrap_or_else(|_| Err(Status::cancelled("the producer's runtime ended").into()))
        })
    }
}

impl Producer {
    /// A producer with a buffer of 32 MiB.
    pub fn new(client: &Client) -> Self {
        Self::with_buffer(client, DEFAULT_BUFFER_BYTES)
    }

    /// A producer whose senders wait while about this many bytes are queued or in flight. An entry
    /// that is larger than the buffer waits until it is empty.
    pub fn with_buffer(client: &Client, bytes: u32) -> Self {
        let permits = (bytes as usize).clamp(1, Semaphore::MAX_PERMITS);
        let shared = Arc::new(Shared {
            client: client.clone(),
            buffer_bytes: permits as u32,
            room: Semaphore::new(permits),
            queues: Mutex::default(),
        });
        Self { shared, deduplication_producer: "default".into() }
    }

    /// Whose deduplication IDs these are, since each producer of a stream has its own. The default
    /// is `"default"`, so that they hold across restarts.
    #[must_use]
    pub fn deduplication_producer(self, name: &str) -> Self {
        Self { deduplication_producer: name.into(), ..self }
    }

    /// Appends an entry, and gives its ID once it is stored.
    pub async fn send(&self, key: &str, fields: impl Into<Vec<Field>>) -> Result<String> {
        self.enqueue(key, fields).await?.await
    }

    /// As [`send`](Self::send), with a delay or a deduplication ID.
    pub async fn send_with(
        &self,
        key: &str,
        fields: impl Into<Vec<Field>>,
        options: SendOptions,
    ) -> Result<String> {
        self.enqueue_with(key, fields, options).await?.await
    }

    /// Waits only for room in the buffer, so that one task can fill a batch, in order.
    pub async fn enqueue(&self, key: &str, fields: impl Into<Vec<Field>>) -> Result<Receipt> {
        self.enqueue_with(key, fields, SendOptions::default()).await
    }

    /// As [`enqueue`](Self::enqueue), with a delay or a deduplication ID.
    pub async fn enqueue_with(
        &self,
        key: &str,
        fields: impl Into<Vec<Field>>,
        options: SendOptions,
    ) -> Result<Receipt> {
        let mode = options.into_mode(&self.deduplication_producer)?;
        let entry = NewEntry { fields: fields.into(), ..Default::default() };
        let encoded_bytes = entry.encoded_len() + mode.bytes();
        let overhead = ENTRY_OVERHEAD_BYTES + key.len() + size_of_val(entry.fields.as_slice());
        let permits = (encoded_bytes + overhead).min(self.shared.buffer_bytes as usize) as u32;
        let room = self.shared.room.acquire_many(permits).await;
        room.map_err(|_| Status::failed_precondition("the producer is closed"))?.forget();

        let (reply, receipt) = oneshot::channel();
        let waiting = Waiting { entry, mode, encoded_bytes, permits, reply };
        let mut queues = self.shared.queues();
        if let Some(queue) = queues.get_mut(key) {
            queue.push_back(waiting);
        } else {
            queues.insert(key.to_owned(), VecDeque::from([waiting]));
            drop(queues);
            tokio::spawn(self.shared.clone().drain(key.to_owned()));
        }
        Ok(Receipt(receipt))
    }

    /// Waits until every earlier entry is stored or has failed, as its own result tells. Later
    /// senders wait meanwhile.
    pub async fn flush(&self) {
        // This fails only once the producer is closed, and so empty.
        drop(self.shared.room.acquire_many(self.shared.buffer_bytes).await);
    }

    /// Flushes, and makes later sends fail, through every clone.
    pub async fn close(&self) {
        let _whole_buffer = self.shared.room.acquire_many(self.shared.buffer_bytes).await;
        self.shared.room.close();
    }
}

impl Shared {
    async fn drain(self: Arc<Self>, key: String) {
        loop {
            // Senders that were just answered get to join this batch. Otherwise they would split
            // into two halves that take turns.
            tokio::task::yield_now().await;
            let Some(batch) = self.next_batch(&key) else { return };
            let permits = batch.iter().map(|waiting| waiting.permits as usize).sum();
            let (request, replies) = into_request(&key, batch);
            self.store(request, replies).await;
            self.room.add_permits(permits);
        }
    }

    /// Takes the key's next batch, or forgets the key if it has none.
    fn next_batch(&self, key: &str) -> Option<Vec<Waiting>> {
        let mut queues = self.queues();
        let queue = queues.get_mut(key)?;
        let Some(first) = queue.front() else {
            queues.remove(key);
            return None;
        };
        let mut bytes = 0;
        let fitting = queue.iter().take(BATCH_ENTRIES).take_while(|waiting| {
            bytes += waiting.encoded_bytes;
            bytes <= BATCH_BYTES && waiting.mode.can_share_a_call(&first.mode)
        });
        let count = fitting.count().max(1);
        Some(queue.drain(..count).collect())
    }

    /// Answers every sender. One bad entry refuses a whole call, so a refused batch is halved until
    /// that entry stands alone.
    async fn store(&self, request: StreamServiceAddRequest, replies: Vec<Reply>) {
        let mut parts = vec![(request, replies)];
        while let Some((mut request, mut replies)) = parts.pop() {
            request.request_id = request_id::fresh();
            // A sender that has gone needs no reply, so failures to send one are ignored.
            match self.add(&request).await {
                Ok(ids) => replies.into_iter().zip(ids).for_each(|(it, id)| drop(it.send(Ok(id)))),
                Err(error) if error.code() == Code::InvalidArgument && replies.len() > 1 => {
                    let half = replies.len() / 2;
                    parts.push((split_off(&mut request, half), replies.split_off(half)));
                    parts.push((request, replies));
                }
                Err(error) => replies.into_iter().for_each(|it| drop(it.send(Err(error.clone())))),
            }
        }
    }

    /// As `StreamService::add`, but it leaves the entries with the caller. Gives IDs or handles.
    async fn add(&self, request: &StreamServiceAddRequest) -> Result<Vec<String>> {
        let send =
            |channel, request| async { StreamServiceClient::new(channel).add(request).await };
        let reply = self.client.command(request, send).await?;
        Ok(if reply.handles.is_empty() { reply.ids } else { reply.handles })
    }

    fn queues(&self) -> MutexGuard<'_, HashMap<String, VecDeque<Waiting>>> {
        self.queues.lock().expect("nothing panics under this lock")
    }
}

fn into_request(key: &str, batch: Vec<Waiting>) -> (StreamServiceAddRequest, Vec<Reply>) {
    let entries = Vec::with_capacity(batch.len());
    let mut request =
        StreamServiceAddRequest { key: key.to_owned(), entries, ..Default::default() };
    let mut replies = Vec::with_capacity(batch.len());
    for waiting in batch {
        request.entries.push(waiting.entry);
        waiting.mode.apply(&mut request);
        replies.push(waiting.reply);
    }
    (request, replies)
}

/// Moves the entries from `at` on into a request of their own.
fn split_off(request: &mut StreamServiceAddRequest, at: usize) -> StreamServiceAddRequest {
    let entries = request.entries.split_off(at);
    let deduplication = request
        .deduplication
        .as_mut()
        .map(|it| Deduplication { ids: it.ids.split_off(at), ..it.clone() });
    StreamServiceAddRequest {
        key: request.key.clone(),
        entries,
        deduplication,
        due: request.due,
        ..Default::default()
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("buffer_bytes", &self.shared.buffer_bytes)
            .finish_non_exhaustive()
    }
}
