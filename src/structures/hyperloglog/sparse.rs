//! The sparse encoding: the registers in order, as runs of one value.
//!
//! ```text
//! 00llllll            l + 1 zeros, up to 64
//! 01llllll llllllll   l + 1 zeros, up to 16,384
//! 1rrrrrll            l + 1 registers of rank r + 1: up to 4, of rank up to 32
//! ```
//!
//! The runs cover exactly 16,384 registers. The same registers can be written in many ways, and the
//! length decides when a sketch turns dense, so [`Editor`] splits and joins runs where Redis does.

use std::ops::Range;

use super::parameters::{HEADER_BYTES, Observation, REGISTERS};

/// One run of 16,384 zeros.
pub(super) const EMPTY: [u8; 2] = [0x7f, 0xff];

/// Redis's default `hll-sparse-max-bytes`. It counts the header.
const SKETCH_BYTES_MAX: usize = 3000;
const RANK_MAX: u8 = 32;
const RANKED_RUN_MAX: usize = 4;
const SHORT_ZERO_RUN_MAX: usize = 64;

/// How many steps a write takes, from the run before its own, in search of runs to join.
const JOIN_STEPS: usize = 5;
/// A search that passes this many bytes leaves a bookmark.
const BOOKMARK_SPACING: usize = 48;

#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub rank: u8,
    pub len: usize,
}

impl Run {
    /// The run that starts at byte `at`, and where the next one starts.
    #[inline]
    fn decode(bytes: &[u8], at: usize) -> Option<(Self, usize)> {
        let head = *bytes.get(at)?;
        let (rank, len_less_one, size) = match head {
            0x00..0x40 => (0, usize::from(head), 1),
            0x40..0x80 => {
                let low = *bytes.get(at + 1)?;
                (0, usize::from(u16::from_be_bytes([head & 0x3f, low])), 2)
            }
            0x80.. => ((head >> 2 & 0x1f) + 1, usize::from(head & 3), 1),
        };
        let len = len_less_one + 1;
        Some((Self { rank, len }, at + size))
    }
}

/// Up to three runs, encoded.
struct Patch {
    bytes: [u8; 5],
    len: usize,
}

impl Patch {
    /// Empty runs are left out.
    fn new(runs: &[Run]) -> Self {
        let mut patch = Self { bytes: [0; 5], len: 0 };
        for run in runs.iter().filter(|run| run.len > 0) {
            let [high, low] = (run.len as u16 - 1).to_be_bytes();
            if run.rank > 0 {
                patch.push(0x80 | (run.rank - 1) << 2 | low);
                continue;
            }
            if run.len > SHORT_ZERO_RUN_MAX {
                patch.push(0x40 | high);
            }
            patch.push(low);
        }
        patch
    }

    fn push(&mut self, byte: u8) {
        self.bytes[self.len] = byte;
        self.len += 1;
    }
}

pub(super) fn runs(body: &[u8]) -> impl Iterator<Item = Run> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (run, next) = Run::decode(body, at)?;
        at = next;
        Some(run)
    })
}

pub(super) fn is_valid(body: &[u8]) -> bool {
    let mut at = 0;
    let mut registers = 0;
    while registers < REGISTERS
        && let Some((run, next)) = Run::decode(body, at)
    {
        at = next;
        registers += run.len;
    }
    registers == REGISTERS && at == body.len()
}

/// The write needs the dense encoding. Nothing was changed.
pub(super) struct Outgrown;

/// The start of a run: its byte in the sketch and its first register.
#[derive(Clone, Copy)]
struct Place {
    at: usize,
    register: usize,
}

const START: Place = Place { at: HEADER_BYTES, register: 0 };

/// The run that holds a register.
struct Found {
    run: Run,
    first_register: usize,
    bytes: Range<usize>,
    /// Where the run before it starts, or the run itself if it is the first.
    previous_at: usize,
}

/// Makes a batch of writes to a valid sparse sketch, header included.
///
/// Runs can only be decoded forwards. Each search leaves a bookmark for later ones to start from,
/// so a batch does not walk the whole sketch for every element.
pub(super) struct Editor<'a> {
    bytes: &'a mut Vec<u8>,
    /// In order, and each at the start of a run.
    bookmarks: Vec<Place>,
}

impl<'a> Editor<'a> {
    pub fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes, bookmarks: Vec::new() }
    }

    /// Returns whether the register rose.
    pub fn raise(&mut self, Observation { index, rank }: Observation) -> Result<bool, Outgrown> {
        if rank > RANK_MAX {
            return Err(Outgrown);
        }
        let Some(found) = self.find(index).filter(|found| found.run.rank < rank) else {
            return Ok(false);
        };
        let before = index - found.first_register;
        let unchanged = |len| Run { len, ..found.run };
        let patch = Patch::new(&[
            unchanged(before),
            Run { rank, len: 1 },
            unchanged(found.run.len - before - 1),
        ]);
        let growth = patch.len.saturating_sub(found.bytes.len());
        if growth > 0 && self.bytes.len() + growth > SKETCH_BYTES_MAX {
            return Err(Outgrown);
        }
        self.replace(found.bytes, &patch);
        self.join_from(found.previous_at);
        Ok(true)
    }

    fn find(&mut self, index: usize) -> Option<Found> {
        // The run before the wanted one is needed too, so start at one that ends short of `index`.
        let passed = self.bookmarks.partition_point(|mark| {
            Run::decode(self.bytes, mark.at)
                .is_some_and(|(run, _)| mark.register + run.len <= index)
        });
        let start = self.bookmarks[..passed].last().copied().unwrap_or(START);
        let mut previous = start;
        let mut place = start;
        loop {
            let (run, next) = Run::decode(self.bytes, place.at)?;
            if index < place.register + run.len {
                if previous.at - start.at >= BOOKMARK_SPACING {
                    self.bookmarks.insert(passed, previous);
                }
                return Some(Found {
                    run,
                    first_register: place.register,
                    bytes: place.at..next,
                    previous_at: previous.at,
                });
            }
            previous = place;
            place = Place { at: next, register: place.register + run.len };
        }
    }

    fn join_from(&mut self, mut at: usize) {
        for _ in 0..JOIN_STEPS {
            let Some((run, next)) = Run::decode(self.bytes, at) else {
                return;
            };
            if run.rank > 0
                && let Some((following, end)) = Run::decode(self.bytes, next)
                && following.rank == run.rank
                && run.len + following.len <= RANKED_RUN_MAX
            {
                let len = run.len + following.len;
                self.replace(at..end, &Patch::new(&[Run { len, ..run }]));
            } else {
                at = next;
            }
        }
    }

    /// Replaces whole runs with others that cover the same registers.
    fn replace(&mut self, old: Range<usize>, patch: &Patch) {
        self.bookmarks.retain(|mark| mark.at <= old.start || mark.at >= old.end);
        for mark in self.bookmarks.iter_mut().filter(|mark| mark.at >= old.end) {
            mark.at = mark.at - old.len() + patch.len;
        }
        self.bytes.splice(old, patch.bytes[..patch.len].iter().copied());
    }
}
