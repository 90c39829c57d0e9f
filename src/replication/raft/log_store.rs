//! The partition's log, as Raft's.
//!
//! **Layout.** The log's own files, and its newest entries in memory. One thread writes, in the
//! order of the calls, and syncs whatever has arrived together.
//!
//! **Invariants.** An entry is in `tail` at least until it is in a file. Purging is not stored:
//! after a restart the log begins at the checkpoint, as on a single node.
//!
//! **Costs.** Memory is `TAIL_BYTES` and the commands that wait. Reading older entries is one `pread`.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::time::Instant;

use futures_util::stream::{self, Stream, TryStreamExt};
use itertools::Itertools;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::candidacy::Candidacy;
use super::link::BATCH_BYTES;
use super::types::{self, Entry, LogId, Types, Vote};
use crate::replication::Resources;
use crate::storage::log::{Log, Position, Segments};

/// For a partition with the usual gap between checkpoints. A smaller gap makes for a shorter tail.
const TAIL_BYTES: usize = 8 << 20;

const COMMANDS_MAX: usize = 8;

pub struct LogStore {
    reader: LogReader,
    commands: mpsc::Sender<Command>,
    candidacy: Arc<Candidacy>,
}

#[derive(Clone)]
pub struct LogReader {
    state: Arc<Mutex<State>>,
    segments: Arc<Segments>,
}

struct State {
    vote: Option<Vote>,
    purged: Option<LogId>,
    first_index: u64,
    last: Option<LogId>,
    tail: VecDeque<Entry>,
    tail_bytes: usize,
}

type Change = Box<dyn FnOnce(&mut Log) -> io::Result<()> + Send>;

enum Command {
    Append(Vec<Entry>, IOFlushed<Types>),
    Change(Change, oneshot::Sender<()>),
}

fn weight(entry: &Entry) -> usize {
    size_of::<Entry>()
        + if let EntryPayload::Normal(record) = &entry.payload { record.0.len() } else { 0 }
}

fn stopped<E>(_: E) -> io::Error {
    io::Error::other("the log has stopped")
}

impl State {
    fn drop_oldest_while(&mut self, mut goes: impl FnMut(&Entry, usize) -> bool) {
        while let Some(entry) = self.tail.pop_front_if(|it| goes(it, self.tail_bytes)) {
            self.tail_bytes -= weight(&entry);
        }
    }
}

impl LogStore {
    pub fn open(resources: Arc<Resources>, candidacy: Arc<Candidacy>) -> io::Result<Self> {
        let (vote, last) = resources.log.with(|log| Ok((log.head().vote, log.last())))?;
        let segments = resources.segments.clone();
        let purged = types::log_id(resources.partition.saved().position());
        let state = Arc::new(Mutex::new(State {
            vote: vote.is_some().then(|| types::vote_from_wire(vote)),
            purged,
            first_index: purged.next_index(),
            last: types::log_id(last),
            tail: VecDeque::new(),
            tail_bytes: 0,
        }));
        let (commands, inbox) = mpsc::channel(COMMANDS_MAX);
        let shared = state.clone();
        resources.spawn("log", move |resources| write(resources, &shared, inbox))?;
        Ok(Self { reader: LogReader { state, segments }, commands, candidacy })
    }

    /// Makes a change once every earlier entry is durable.
    async fn change(
        &self,
        change: impl FnOnce(&mut Log) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (reply, done) = oneshot::channel();
        self.commands.send(Command::Change(Box::new(change), reply)).await.map_err(stopped)?;
        done.await.map_err(stopped)
    }
}

fn write(
    resources: &Resources,
    state: &Mutex<State>,
    mut inbox: mpsc::Receiver<Command>,
) -> io::Result<()> {
    let mut commands = Vec::new();
    let mut flushes = Vec::new();
    let gap_bytes = resources.partition.options().checkpoint_bytes as usize;
    let tail_bytes = TAIL_BYTES.min(gap_bytes / 4).max(BATCH_BYTES);
    while inbox.blocking_recv_many(&mut commands, COMMANDS_MAX) > 0 {
        let written = resources.log.with(|log| {
            for command in commands.drain(..) {
                match command {
                    Command::Append(entries, flushed) => {
                        entries.iter().try_for_each(|entry| append(resources, log, entry))?;
                        flushes.push(flushed);
                    }
                    Command::Change(change, reply) => {
                        sync(resources, log, &mut flushes)?;
                        change(log)?;
                        _ = reply.send(());
                    }
                }
            }
            sync(resources, log, &mut flushes).map(|()| log.last().index)
        })?;
        state.lock().drop_oldest_while(|entry, bytes| {
            bytes > tail_bytes && types::our_index(entry.log_id.index) <= written
        });
    }
    Ok(())
}

fn append(resources: &Resources, log: &mut Log, entry: &Entry) -> io::Result<()> {
    let (Position { index, term }, record) = types::encode(entry);
    // An empty log may begin anywhere.
    if log.last().index == 0 && index > 1 {
        log.skip_to(Position { index: index - 1, term: 0 })?;
    }
    let (written, bytes) = log.append_encoded(term, &record)?;
    assert_eq!(written.index, index, "Raft leaves no gaps");
    resources.logged_bytes.inc_by(bytes as u64);
    Ok(())
}

fn sync(
    resources: &Resources,
    log: &mut Log,
    flushes: &mut Vec<IOFlushed<Types>>,
) -> io::Result<()> {
    if !flushes.is_empty() {
        resources.time_sync(|| log.sync())?;
    }
    flushes.drain(..).for_each(|flushed| flushed.io_completed(Ok(())));
    Ok(())
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.reader.state.lock();
        Ok(LogState { last_purged_log_id: state.purged, last_log_id: state.last })
    }

    async fn get_log_reader(&mut self) -> LogReader {
        self.reader.clone()
    }

    async fn save_vote(&mut self, &vote: &Vote) -> io::Result<()> {
        let started = Instant::now();
        self.change(move |log| log.change_head(|head| head.vote = types::vote_to_wire(vote)))
            .await?;
        self.candidacy.note_vote_saved(started.elapsed());
        self.reader.state.lock().vote = Some(vote);
        Ok(())
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let entries = Vec::from_iter(entries);
        for entry in &entries {
            let mut state = self.reader.state.lock();
            state.tail_bytes += weight(entry);
            if state.last.replace(entry.log_id).is_none() {
                state.first_index = entry.log_id.index;
            }
            state.tail.push_back(entry.clone());
        }
        self.commands.send(Command::Append(entries, flushed)).await.map_err(stopped)
    }

    async fn truncate_after(&mut self, kept: Option<LogId>) -> io::Result<()> {
        {
            let state = &mut *self.reader.state.lock();
            if kept.next_index() >= state.last.next_index() {
                return Ok(());
            }
            state.last = kept;
            state.tail.retain(|entry| entry.log_id.index < kept.next_index());
            state.tail_bytes = state.tail.iter().map(weight).sum();
        }
        self.change(move |log| log.remove_after(types::position(kept))).await
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        let position = types::position(Some(through));
        let is_overtaken = {
            let mut state = self.reader.state.lock();
            state.purged = Some(through);
            state.first_index = through.index + 1;
            state.drop_oldest_while(|entry, _| entry.log_id.index <= through.index);
            let is_overtaken = state.last.next_index() <= through.index;
            state.last = if is_overtaken { Some(through) } else { state.last };
            is_overtaken
        };
        if is_overtaken {
            self.change(move |log| log.skip_to(position)).await?;
        }
        // Raft waits for this call, and a large file is slow to delete. Start-up deletes what is left.
        let segments = self.reader.segments.clone();
        rayon::spawn(move || {
            _ = segments
                .cut_through(position.index)
                .inspect_err(|error| tracing::warn!(%error, "cannot cut the log"))
        });
        Ok(())
    }
}

fn indexes(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before + 1,
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(&last) => start..last.saturating_add(1),
        Bound::Excluded(&end) => start..end,
        Bound::Unbounded => start..u64::MAX,
    }
}

impl LogReader {
    /// The first entries that the log has in the range.
    async fn batch(&self, range: Range<u64>) -> io::Result<Vec<Entry>> {
        let on_disk = {
            let state = self.state.lock();
            let start = range.start.max(state.first_index);
            let tail_start =
                state.tail.front().map_or(state.last.next_index(), |it| it.log_id.index);
            if start >= tail_start {
                let tail = state.tail.iter().skip((start - tail_start) as usize);
                let mut bytes = 0;
                let wanted = tail.take_while(|it| it.log_id.index < range.end);
                let batch = wanted.take_while_inclusive(|entry| {
                    bytes += weight(entry);
                    bytes < BATCH_BYTES
                });
                return Ok(batch.cloned().collect());
            }
            types::our_index(start)..types::our_index(range.end.min(tail_start))
        };
        let segments = self.segments.clone();
        let records =
            tokio::task::spawn_blocking(move || segments.read(on_disk, BATCH_BYTES)).await??;
        records.into_iter().map(|(position, record)| types::decode(position, record)).collect()
    }

    fn entries(&self, range: Range<u64>) -> impl Stream<Item = io::Result<Entry>> + Send + use<> {
        let batches = stream::try_unfold((self.clone(), range), async |(reader, range)| {
            let batch =
                if range.is_empty() { Vec::new() } else { reader.batch(range.clone()).await? };
            let rest = batch.last().map(|last| (reader, last.log_id.index + 1..range.end));
            io::Result::Ok(rest.map(|rest| (stream::iter(batch.into_iter().map(Ok)), rest)))
        });
        batches.try_flatten()
    }
}

impl RaftLogReader<Types> for LogReader {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        self.entries(indexes(range)).try_collect().await
    }

    async fn entries_stream<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<Entry>> + Send {
        self.entries(indexes(range))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.batch(start..end).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.state.lock().vote)
    }
}
