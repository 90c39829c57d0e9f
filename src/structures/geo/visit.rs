//! Going through all members of an area, with no result held in memory.

use super::index::Span;
use super::{Filter, GeoSet, Point, Shape};

/// Testing this many members costs about as much as halving their span.
const SHORT_SPAN_ENTRIES: usize = 64;

impl GeoSet {
    /// Gives `visitor` the slot and position of each member that is in the shape and passes the
    /// filter, in the set's order.
    pub fn visit(
        &self,
        center: Point,
        shape: Shape,
        filter: &Filter,
        mut visitor: impl FnMut(u32, Point),
    ) {
        let Some(sieve) = filter.sieve(self.attributes()) else { return };
        let index = &self.by_score;
        let mut spans: Vec<Span> = index.by_kind_of_score().into_iter().rev().collect();
        while let Some(span) = spans.pop() {
            if !index.cell_of(&span).is_some_and(|cell| shape.may_overlap(center, &cell)) {
                continue;
            }
            let is_worth_halving = !matches!(shape, Shape::Everywhere);
            if is_worth_halving && let Some([lower, upper]) = index.halve(&span, SHORT_SPAN_ENTRIES)
            {
                spans.extend([upper, lower]);
                continue;
            }
            for entry in index.entries(span).filter(|entry| sieve.passes(entry.slot)) {
                let point = Point::from_score(entry.score);
                if shape.contains(center, point) {
                    visitor(entry.slot, point);
                }
            }
        }
    }
}
