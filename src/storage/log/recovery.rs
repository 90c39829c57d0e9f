//! Reading the log back, and telling a torn tail from damage.

use std::collections::VecDeque;
use std::io;
use std::path::Path;

use fs_err as fs;

use super::Position;
use super::frame::{ALIGNMENT, Header};
use super::segment::{self, SegmentReader};
use super::spans::Span;
use crate::format::LogHead;
use crate::storage::files::damaged;

/// Replays the records after the checkpoint. Returns the segments kept and the last position.
pub fn recover(
    directory: &Path,
    head: &LogHead,
    checkpoint: Position,
    replay: impl FnMut(Position, &[u8]) -> io::Result<()>,
) -> io::Result<(VecDeque<Span>, Position)> {
    let segments = needed_segments(directory, head, checkpoint)?;
    let (spans, last) = read_segments(&segments, checkpoint, replay)?;
    // Older ones are behind the checkpoint. A newer one was being created, and holds nothing.
    let kept = segments[0].number..=head.last_segment;
    for number in segment::numbers(directory)? {
        if !kept.contains(&number) {
            fs::remove_file(segment::path(directory, number))?;
        }
    }
    Ok((spans, last))
}

/// Reads the log as recovery would, and changes nothing. Returns the last position.
pub fn verify(directory: &Path, checkpoint: Position) -> io::Result<Position> {
    let segments = needed_segments(directory, &super::read_head(directory)?, checkpoint)?;
    Ok(read_segments(&segments, checkpoint, |_, _| Ok(()))?.1)
}

/// Calls `keep` with each record after the checkpoint, as far as they can be read. Only the errors
/// of `keep` are returned.
pub fn salvage(
    directory: &Path,
    checkpoint: Position,
    mut keep: impl FnMut(Position, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let numbers = segment::numbers(directory).unwrap_or_default();
    let mut segments: Vec<_> =
        numbers.into_iter().flat_map(|it| SegmentReader::open_any_length(directory, it)).collect();
    let Some(first) = segments.iter().rposition(|it| it.first_index <= checkpoint.index + 1) else {
        return Ok(());
    };
    segments.drain(..first);
    let mut kept = Ok(());
    _ = read_segments(&segments, checkpoint, |position, record| {
        kept = keep(position, record);
        if kept.is_ok() { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    });
    kept
}

fn read_segments(
    segments: &[SegmentReader],
    checkpoint: Position,
    mut replay: impl FnMut(Position, &[u8]) -> io::Result<()>,
) -> io::Result<(VecDeque<Span>, Position)> {
    let mut spans = VecDeque::new();
    let mut last = checkpoint;
    for (at, segment) in segments.iter().enumerate() {
        let end = segments[at + 1..].iter().map(|it| it.first_index).min();
        let span = read_segment(segment, end, |position, payload| {
            if position.index <= checkpoint.index {
                return Ok(());
            }
            assert_eq!(position.index, last.index + 1, "the log has no gaps");
            last = position;
            replay(position, payload)
        })?;
        spans.push_back(span);
    }
    Ok((spans, last))
}

/// Walks back from the newest segment to the checkpoint, so that a missing one is an error.
fn needed_segments(
    directory: &Path,
    head: &LogHead,
    checkpoint: Position,
) -> io::Result<Vec<SegmentReader>> {
    let mut segments = vec![SegmentReader::open(directory, head.last_segment)?];
    while let Some(oldest) = segments.last().filter(|it| it.first_index > checkpoint.index + 1) {
        segments.push(SegmentReader::open(directory, oldest.number - 1)?);
    }
    segments.reverse();
    Ok(segments)
}

/// Reads records up to the index `end`, which only the newest segment lacks.
fn read_segment(
    segment: &SegmentReader,
    end: Option<u64>,
    mut visit: impl FnMut(Position, &[u8]) -> io::Result<()>,
) -> io::Result<Span> {
    let mut span = Span::new(segment.number, segment.first_index, segment.salt);
    let frames = segment.read_frames()?;
    let mut rest = &frames[..];
    for index in segment.first_index..end.unwrap_or(u64::MAX) {
        if let Some(header) = Header::parse(rest, segment.salt)
            && header.position.index == index
            && let Some(payload) = header.payload(rest)
        {
            visit(header.position, payload)?;
            span.push(header.frame_bytes());
            rest = rest.get(header.frame_bytes()..).unwrap_or_default();
        } else if end.is_some() || was_synced(index, rest, segment.salt) {
            let fault = format!("record {index} was durable, and cannot be read");
            return Err(damaged(&segment.path, fault));
        } else {
            break;
        }
    }
    Ok(span)
}

/// Whether any frame in `bytes` was written after record `index` had been synced.
fn was_synced(index: u64, bytes: &[u8], salt: u32) -> bool {
    // A frame opens with its index, which rules out most places before any checksum.
    let possible = index + 1..=index + bytes.len() as u64;
    let words = bytes.as_chunks::<ALIGNMENT>().0.iter().enumerate();
    words
        .filter(|(_, word)| possible.contains(&u64::from_le_bytes(**word)))
        .filter_map(|(at, _)| Header::parse(&bytes[at * ALIGNMENT..], salt))
        .any(|header| header.synced_index >= index)
}
