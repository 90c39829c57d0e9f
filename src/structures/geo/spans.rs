//! The score index as a spatial tree: a geohash cell is a span, and one binary search halves it.

use super::cell::Cell;
use super::index::{Entry, ScoreIndex, Span};

/// Scores from zero up to here are in hash order. The rest can only come from ZADD or a stored
/// distance, and decode to positions in no useful order.
const HASH_SCORES_END: f64 = (1u64 << 54) as f64;

impl ScoreIndex {
    /// The scores below the hashes, the hashes, and those above.
    pub fn by_kind_of_score(&self) -> [Span; 3] {
        let all = self.all();
        let start = self.partition(self.all(), |entry| is_below(entry, 0.0));
        let end = self.partition(self.all(), |entry| is_below(entry, HASH_SCORES_END));
        [all.start..start, start..end, end..all.end]
    }

    /// `None` if the span is empty.
    pub fn end_scores(&self, span: &Span) -> Option<(f64, f64)> {
        let mut entries = self.entries(span.clone());
        let first = entries.next()?;
        Some((first.score, entries.next_back().unwrap_or(first).score))
    }

    /// A cell that holds all of the span. `None` if that is empty.
    pub fn cell_of(&self, span: &Span) -> Option<Cell> {
        self.end_scores(span).map(cell_between)
    }

    /// `None` if it has no more than `short` entries, or they are not in several cells.
    pub fn halve(&self, span: &Span, short: usize) -> Option<[Span; 2]> {
        self.entries(span.clone()).nth(short)?;
        let (first, last) = as_hashes(self.end_scores(span)?)?;
        let highest_differing_bit = (first ^ last).checked_ilog2()?;
        let upper_half = (last >> highest_differing_bit << highest_differing_bit) as f64;
        let middle = self.partition(span.clone(), |entry| is_below(entry, upper_half));
        Some([span.start..middle, middle..span.end])
    }
}

pub(super) fn cell_between(scores: (f64, f64)) -> Cell {
    as_hashes(scores).map_or_else(Cell::world, |(first, last)| Cell::spanning(first, last))
}

fn is_below(entry: Entry, limit: f64) -> bool {
    let score = entry.score;
    score.total_cmp(&limit).is_lt()
}

fn as_hashes((first, last): (f64, f64)) -> Option<(u64, u64)> {
    (first >= 0.0 && last < HASH_SCORES_END).then_some((first as u64, last as u64))
}
