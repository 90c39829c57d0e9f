//! When each entry was added, which its ID need not tell.
//!
//! **Layout.** Spans of IDs, in order. One span covers any number of entries with IDs from the clock.
//! Other entries have a span for each millisecond in which some were added, and as those age,
//! neighbours are merged under the later time.
//!
//! **Invariants.** IDs and times both rise. No entry is taken for older than it is, nor for younger
//! by more than one part in `PRECISION`. An entry that no span covers goes by its ID.
//!
//! **Costs.** Amortised O(1) for an append, and O(log n) for a lookup. At most `SPANS_MAX` spans, of
//! 32 bytes each.

use super::EntryId;

const SPANS_MAX: usize = 4096;
const PRECISION: u64 = 64;

/// The entries above the previous span, up to `through`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub through: EntryId,
    /// None was added later.
    pub time_ms: u64,
    /// Each was added at the time in its ID.
    pub is_by_id: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Timeline(pub Vec<Span>);

impl Timeline {
    /// `previous` is the stream's last ID before this append.
    pub(super) fn note(&mut self, previous: EntryId, id: EntryId, now_ms: u64) {
        let span = Span { through: id, time_ms: now_ms, is_by_id: id.ms == now_ms };
        if self.0.last().map_or(EntryId::MIN, |last| last.through) != previous {
            self.end_at(previous, now_ms);
        }
        match self.0.last_mut() {
            Some(last) if last.is_by_id && span.is_by_id => *last = span,
            Some(last) if !last.is_by_id && last.time_ms == now_ms => last.through = id,
            _ => self.push(span),
        }
    }

    pub fn time_of(&self, id: EntryId) -> u64 {
        match self.0.get(self.0.partition_point(|span| span.through < id)) {
            Some(span) if span.is_by_id => span.time_ms.min(id.ms),
            Some(span) => span.time_ms,
            None => id.ms,
        }
    }

    /// The entries up to the ID that this gives are those that were added by this time.
    pub fn added_by(&self, time_ms: u64) -> EntryId {
        let by_id = EntryId::new(time_ms, u64::MAX);
        let whole = self.0.partition_point(|span| span.time_ms <= time_ms);
        let through = self.0[..whole].last().map_or(EntryId::MIN, |span| span.through);
        match self.0.get(whole) {
            Some(next) if next.is_by_id => through.max(by_id.min(next.through)),
            None if self.0.is_empty() => by_id,
            _ => through,
        }
    }

    pub(super) fn forget_below(&mut self, id: EntryId) {
        let gone = self.0.partition_point(|span| span.through < id);
        // Half at a time, so that a trim after every append moves each span only a few times.
        if gone > self.0.len() / 2 {
            self.0.drain(..gone.min(self.0.len() - 1));
        }
    }

    /// Takes no entry up to `last` to have been added after this time.
    pub(super) fn rewind(&mut self, last: EntryId, to_ms: u64) {
        if self.0.is_empty() && last.ms > to_ms {
            self.end_at(last, to_ms);
        }
        self.0.iter_mut().for_each(|span| span.time_ms = span.time_ms.min(to_ms));
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.0.len() * size_of::<Span>()
    }

    /// For a stream whose last ID was set, or that has entries from before it had a timeline.
    fn end_at(&mut self, last: EntryId, now_ms: u64) {
        let kept = self.0.partition_point(|span| span.through < last);
        self.0.truncate(kept + 1);
        match self.0.last_mut() {
            Some(span) => span.through = last,
            None => self.push(Span { through: last, time_ms: now_ms, is_by_id: true }),
        }
    }

    fn push(&mut self, span: Span) {
        if self.0.is_empty() {
            // Most streams never need a second.
            self.0.reserve_exact(1);
        }
        self.0.push(span);
        if self.0.len() == SPANS_MAX {
            self.thin(span.time_ms);
        }
    }

    fn thin(&mut self, now_ms: u64) {
        let mut thinned = Vec::<Span>::new();
        // No entry of the last thinned span was added before this.
        let mut start_ms = 0;
        for &span in &self.0 {
            match thinned.last_mut() {
                Some(last) if span.time_ms - start_ms <= (now_ms - span.time_ms) / PRECISION => {
                    *last = Span { is_by_id: false, ..span };
                }
                last => {
                    start_ms = last.map_or(0, |last| last.time_ms);
                    thinned.push(span);
                }
            }
        }
        self.0 = thinned;
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn no_entry_is_taken_for_older_or_much_younger_than_it_is() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let mut timeline = Timeline::default();
        let mut added = vec![(EntryId::MIN, 0)];
        let mut now_ms = 1_800_000_000_000;
        for number in 1..60_000 {
            now_ms += random.random_range(1..3) << random.random_range(0..14);
            let id = EntryId::new(now_ms - random.random_range(0..2), number);
            timeline.note(added[added.len() - 1].0, id, now_ms);
            added.push((id, now_ms));
        }
        assert!(timeline.0.len() < SPANS_MAX);
        for &(id, time_ms) in &added[1..] {
            let found_ms = timeline.time_of(id);
            assert!((time_ms..=time_ms + (now_ms - time_ms) / PRECISION).contains(&found_ms));
            assert!(timeline.added_by(found_ms - 1) < id && id <= timeline.added_by(found_ms));
        }
    }
}
