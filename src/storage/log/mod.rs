//! The write-ahead log.
//!
//! **Layout.** Numbered segment files, and a `HEAD` file that names the newest. A segment is a
//! header and then frames (see `frame`). Its records end where a later segment's begin, so nothing
//! is ever cut or overwritten in place: a torn tail, or a suffix that Raft removes, is left behind
//! by starting a new segment. That may be an old one's file (see `spare`).
//!
//! **Invariants.** Indexes rise by one. A segment is synced before the next is created, and that
//! one is synced before `HEAD` names it. Each frame says how far the log was synced when it was
//! written, which is how recovery tells damage from a torn tail. That is why the framing is our
//! own: the libraries we tried take a damaged length for the end of the log.
//!
//! **Costs.** An append is one `pwrite`, and a sync one `fdatasync`.

mod frame;
mod recovery;
mod segment;
mod spans;
mod spare;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use fs_err as fs;
use parking_lot::Mutex;
use prost::Message;

use super::{Disk, files};
use crate::format::{Identity, LogHead, Vote};
pub use frame::Position;
pub(super) use recovery::{salvage, verify};
use segment::SegmentWriter;
pub use spans::Segments;
use spans::Span;
use spare::Spare;

const HEAD: &str = "HEAD";

/// The buffer is kept between appends up to this size.
const BUFFER_BYTES: usize = 8 << 20;

/// After any error the log's state on disk is unknown, and it must not be used again.
pub struct Log {
    segments: Arc<Segments>,
    segment_bytes: u64,
    head: LogHead,
    writer: SegmentWriter,
    last: Position,
    synced_index: u64,
    buffer: Vec<u8>,
    /// With this, a write waits for space on it. Without, it fails.
    disk: Option<Arc<Disk>>,
}

pub struct PendingSync {
    file: Arc<fs::File>,
    index: u64,
}

pub struct Synced {
    index: u64,
}

impl PendingSync {
    pub fn run(self) -> io::Result<Synced> {
        self.file.sync_data().map(|()| Synced { index: self.index })
    }
}

impl Log {
    pub(super) fn create(directory: &Path, first_index: u64) -> io::Result<()> {
        Self::create_with(directory, first_index, LogHead::default())
    }

    pub(super) fn create_for_member(
        directory: &Path,
        first_index: u64,
        identity: Identity,
        vote: Option<Vote>,
    ) -> io::Result<()> {
        let head = LogHead { identity: Some(identity), vote, ..LogHead::default() };
        Self::create_with(directory, first_index, head)
    }

    fn create_with(directory: &Path, first_index: u64, head: LogHead) -> io::Result<()> {
        fs::create_dir_all(directory)?;
        SegmentWriter::create(directory, 1, first_index, 0, None)?;
        write_head(directory, &LogHead { last_segment: 1, ..head })
    }

    /// Passes `replay` every record after the checkpoint, and readies the log for appends.
    pub fn open(
        directory: &Path,
        segment_bytes: u64,
        checkpoint: Position,
        replay: impl FnMut(Position, &[u8]) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut head = read_head(directory)?;
        let (mut spans, last) = recovery::recover(directory, &head, checkpoint, replay)?;
        let spare = Spare::open(directory)?;
        let writer = start_segment(directory, &mut head, last.index + 1, segment_bytes, &spare)?;
        spans.push_back(Span::new(head.last_segment, last.index + 1, writer.salt()));
        let segments =
            Arc::new(Segments { directory: directory.to_owned(), spans: Mutex::new(spans), spare });
        segments.cut_through(checkpoint.index)?;
        Ok(Self {
            segments,
            segment_bytes,
            head,
            writer,
            last,
            synced_index: last.index,
            buffer: Vec::new(),
            disk: None,
        })
    }

    /// Has writes wait from now on, if they find the disk full.
    pub fn wait_for_space_on(&mut self, disk: Arc<Disk>) {
        self.disk = Some(disk);
    }

    pub fn last(&self) -> Position {
        self.last
    }

    pub fn segments(&self) -> Arc<Segments> {
        self.segments.clone()
    }

    /// Writes a record, which is not durable until `sync`. Returns its place and size.
    pub fn append(&mut self, term: u64, record: &impl Message) -> io::Result<(Position, usize)> {
        self.append_with(term, |buffer| Ok(record.encode(buffer)?))
    }

    pub fn append_encoded(&mut self, term: u64, record: &[u8]) -> io::Result<(Position, usize)> {
        self.append_with(term, |buffer| buffer.write_all(record))
    }

    fn append_with(
        &mut self,
        term: u64,
        encode: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
    ) -> io::Result<(Position, usize)> {
        let index = self.last.index + 1;
        let mut buffer = std::mem::take(&mut self.buffer);
        frame::begin(&mut buffer);
        encode(&mut buffer)?;
        let frame_bytes = frame::padded_len(buffer.len());
        if !self.writer.has_room_for(frame_bytes) {
            self.roll(self.segment_bytes.max(frame_bytes as u64))?;
        }
        self.last = Position { index, term };
        frame::finish(&mut buffer, self.last, self.synced_index, self.writer.salt());
        let may_pad = !self.disk.as_deref().is_some_and(Disk::is_nearly_full);
        with_space(self.disk.as_deref(), || self.writer.write(&buffer, may_pad))?;
        self.segments.spans.lock().back_mut().expect("the newest is never cut").push(frame_bytes);
        if buffer.capacity() <= BUFFER_BYTES {
            self.buffer = buffer;
        }
        Ok((self.last, frame_bytes))
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if let Some(sync) = self.start_sync() {
            self.finish_sync(sync.run()?);
        }
        Ok(())
    }

    /// A sync of the records so far, which can run while more are appended. `None` if they are synced.
    pub fn start_sync(&self) -> Option<PendingSync> {
        let file = self.writer.file().clone();
        let index = self.last.index;
        (self.synced_index < index).then_some(PendingSync { file, index })
    }

    /// No record may have been removed since the sync was started.
    pub fn finish_sync(&mut self, synced: Synced) {
        self.synced_index = self.synced_index.max(synced.index);
    }

    /// Durably forgets the records after `last`, none of which may be in a checkpoint.
    pub fn remove_after(&mut self, last: Position) -> io::Result<()> {
        assert!(last.index <= self.last.index, "the log has no such record");
        self.skip_to(last)
    }

    /// Durably has the next record follow `last`. If that is ahead, a checkpoint must hold it.
    pub fn skip_to(&mut self, last: Position) -> io::Result<()> {
        self.sync()?;
        self.last = last;
        self.synced_index = last.index;
        self.roll(self.segment_bytes)
    }

    pub fn head(&self) -> &LogHead {
        &self.head
    }

    /// Durably changes the vote or the identity.
    pub fn change_head(&mut self, change: impl FnOnce(&mut LogHead)) -> io::Result<()> {
        change(&mut self.head);
        with_space(self.disk.as_deref(), || write_head(&self.segments.directory, &self.head))
    }

    fn roll(&mut self, capacity: u64) -> io::Result<()> {
        self.sync()?;
        let Segments { directory, spare, .. } = &*self.segments;
        let first_index = self.last.index + 1;
        let start = || start_segment(directory, &mut self.head, first_index, capacity, spare);
        self.writer = with_space(self.disk.as_deref(), start)?;
        let span = Span::new(self.head.last_segment, first_index, self.writer.salt());
        self.segments.spans.lock().push_back(span);
        Ok(())
    }
}

fn with_space<T>(disk: Option<&Disk>, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    match disk {
        Some(disk) => disk.with_space(attempt),
        None => attempt(),
    }
}

/// `head` changes only if this succeeds.
fn start_segment(
    directory: &Path,
    head: &mut LogHead,
    first_index: u64,
    capacity: u64,
    spare: &Spare,
) -> io::Result<SegmentWriter> {
    let mut next = *head;
    next.last_segment += 1;
    let writer =
        SegmentWriter::create(directory, next.last_segment, first_index, capacity, Some(spare))?;
    write_head(directory, &next)?;
    *head = next;
    Ok(writer)
}

fn write_head(directory: &Path, head: &LogHead) -> io::Result<()> {
    let mut bytes = head.encode_to_vec();
    files::seal(&mut bytes, 1);
    files::replace(directory, HEAD, &bytes)
}

pub fn read_head(directory: &Path) -> io::Result<LogHead> {
    let path = directory.join(HEAD);
    let sealed = fs::read(&path)?;
    let head = files::unseal(&sealed, 1).and_then(|bytes| LogHead::decode(bytes).ok());
    head.ok_or_else(|| files::damaged(&path, "its checksum does not match"))
}
