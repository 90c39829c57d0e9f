//! Where each record is, for cutting the log and for reading it to other nodes.
//!
//! **Layout.** A span for each segment, oldest first, with the offset at which each frame ends.
//!
//! **Invariants.** A record is in the newest span that does not begin after it.
//!
//! **Costs.** Four bytes for a record.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use fs_err as fs;
use fs_err::os::unix::fs::FileExt;
use parking_lot::Mutex;

use super::Position;
use super::frame::Header;
use super::segment::{self, FRAMES_OFFSET};
use super::spare::Spare;
use crate::storage::files::damaged;
use crate::storage::shortage::with_descriptor;

/// The segment files, shared with whoever cuts or reads the log.
pub struct Segments {
    pub(super) directory: PathBuf,
    pub(super) spans: Mutex<VecDeque<Span>>,
    pub(super) spare: Spare,
}

pub(super) struct Span {
    number: u64,
    first_index: u64,
    salt: u32,
    ends: Vec<u32>,
    /// Each read of the file holds a copy.
    readers: Arc<()>,
}

impl Span {
    pub fn new(number: u64, first_index: u64, salt: u32) -> Self {
        Self { number, first_index, salt, ends: Vec::new(), readers: Arc::default() }
    }

    pub fn push(&mut self, frame_bytes: usize) {
        self.ends.push(
            (self.offset(self.ends.len()) + frame_bytes).try_into().expect("a segment is small"),
        );
    }

    /// Where the frame after this many begins.
    fn offset(&self, frames: usize) -> usize {
        frames.checked_sub(1).map_or(0, |last| self.ends[last] as usize)
    }
}

impl Segments {
    /// Deletes the segments that hold nothing after `index`.
    pub fn cut_through(&self, index: u64) -> io::Result<()> {
        self.spare.delete_if_stale()?;
        loop {
            let mut spans = self.spans.lock();
            let is_behind = spans.get(1).is_some_and(|next| next.first_index <= index + 1);
            let Some(oldest) = spans.pop_front_if(|_| is_behind) else { return Ok(()) };
            drop(spans);
            let path = segment::path(&self.directory, oldest.number);
            match Arc::into_inner(oldest.readers) {
                Some(()) => self.spare.retire(&path)?,
                None => fs::remove_file(path)?,
            }
        }
    }

    /// The last record before the newest `bytes` of the log, to a segment. 0 if the log is shorter.
    pub fn index_behind(&self, mut bytes: u64) -> u64 {
        let mut start = u64::MAX;
        for span in self.spans.lock().iter().rev() {
            let records = start.saturating_sub(span.first_index).min(span.ends.len() as u64);
            start = start.min(span.first_index);
            bytes = bytes.saturating_sub(span.offset(records as usize) as u64);
            if bytes == 0 {
                return start - 1;
            }
        }
        0
    }

    /// The first records of a range, up to the one that crosses `bytes_max`. None if the log does
    /// not have the very first.
    pub fn read(
        &self,
        indexes: Range<u64>,
        bytes_max: usize,
    ) -> io::Result<Vec<(Position, Bytes)>> {
        with_descriptor(|| self.try_read(indexes.clone(), bytes_max))
    }

    fn try_read(
        &self,
        indexes: Range<u64>,
        bytes_max: usize,
    ) -> io::Result<Vec<(Position, Bytes)>> {
        let spans = self.spans.lock();
        let Some(at) = spans.iter().rposition(|it| it.first_index <= indexes.start) else {
            return Ok(Vec::new());
        };
        let span = &spans[at];
        let end = spans.range(at + 1..).map(|it| it.first_index).fold(indexes.end, u64::min);
        let [first, end] = [indexes.start, end.max(indexes.start)]
            .map(|it| ((it - span.first_index) as usize).min(span.ends.len()));
        let start = span.offset(first);
        let fitting = span.ends[first..end].partition_point(|&it| it as usize - start < bytes_max);
        let mut frames = vec![0; span.offset(end.min(first + fitting + 1)) - start];
        let path = segment::path(&self.directory, span.number);
        let salt = span.salt;
        // Once it is open, a cut cannot take it away, or have it written again.
        let file = fs::File::open(&path)?;
        let _reader = span.readers.clone();
        drop(spans);

        file.read_exact_at(&mut frames, FRAMES_OFFSET + start as u64)?;
        let mut rest = Bytes::from(frames);
        let mut records = Vec::new();
        while !rest.is_empty() {
            let index = indexes.start + records.len() as u64;
            let header = Header::parse(&rest, salt).filter(|it| it.position.index == index);
            let Some((header, payload)) =
                header.and_then(|it| it.payload(&rest).map(|payload| (it, payload)))
            else {
                return Err(damaged(&path, format!("record {index} cannot be read")));
            };
            records.push((header.position, rest.slice_ref(payload)));
            rest = rest.slice(header.frame_bytes()..);
        }
        Ok(records)
    }
}
