//! Combines the pages that the operands have at one index.
//!
//! The cheapest method that applies is used: the forms alone may decide the result, a few bits
//! are compared by position, and the rest is folded in a buffer that stays in the first-level
//! cache.

use super::kernels::{self, Block, Gate};
use super::page::{ABSENT, FULL, Page};
use super::{Operation, PAGE_BYTES};

/// Up to this many set bits in all, sorting them is quicker than a pass over 8 KiB.
const FEW_BITS: usize = 64;

/// Pages read side by side; with many more the hardware prefetcher loses track.
const STREAMS_MAX: usize = 8;

/// A combined page, not yet allocated in case only its count is wanted.
pub(super) enum Combined<'a> {
    Shared(&'a Page),
    Positions(&'a [u16]),
    Bytes(&'a [u8]),
}

impl Combined<'_> {
    pub fn ones(&self) -> usize {
        match self {
            Self::Shared(page) => page.ones(),
            Self::Positions(positions) => positions.len(),
            Self::Bytes(bytes) => kernels::count_ones(bytes),
        }
    }

    pub fn to_page(&self) -> Page {
        match *self {
            Self::Shared(page) => page.clone(),
            Self::Positions(positions) => Page::from_positions(positions.to_vec()),
            Self::Bytes(bytes) => Page::from_counted_bytes(bytes, self.ones()),
        }
    }
}

/// Buffers reused from page to page.
#[repr(C, align(64))]
pub(super) struct Workspace {
    result: Block,
    repeated: Block,
    expanded: Block,
    positions: Vec<u16>,
    /// One bit of a counter for each bit of the page.
    planes: Vec<Block>,
}

impl Workspace {
    pub fn new() -> Self {
        Self {
            result: [0; PAGE_BYTES],
            repeated: [0; PAGE_BYTES],
            expanded: [0; PAGE_BYTES],
            positions: Vec::new(),
            planes: Vec::new(),
        }
    }

    /// `pages` has one page per operand, absent ones included. The result's string has `len` bytes
    /// in this page.
    pub fn combine<'a>(
        &'a mut self,
        operation: Operation,
        pages: &[&'a Page],
        len: usize,
    ) -> Combined<'a> {
        let Some((&first, others)) = pages.split_first() else {
            return Combined::Shared(&ABSENT);
        };
        if operation == Operation::Not {
            if first.is_absent() && len == PAGE_BYTES {
                return Combined::Shared(&FULL);
            }
        } else if let Some(page) = decide_by_form(operation, first, others) {
            return Combined::Shared(page);
        } else if pages.iter().map(|page| page.ones()).sum::<usize>() <= FEW_BITS {
            self.combine_positions(operation, pages);
            return Combined::Positions(&self.positions);
        }
        self.combine_bytes(operation, pages);
        Combined::Bytes(&self.result[..len])
    }

    fn combine_positions(&mut self, operation: Operation, pages: &[&Page]) {
        // Each set bit, and whether it is from an operand after the first.
        let mut bits = [(0, false); FEW_BITS];
        let mut len = 0;
        for (operand, page) in pages.iter().enumerate() {
            for &position in page.positions().iter() {
                bits[len] = (position, operand > 0);
                len += 1;
            }
        }
        bits[..len].sort_unstable();
        self.positions.clear();
        for same in bits[..len].chunk_by(|a, b| a.0 == b.0) {
            let position = same[0].0;
            let first = !same[0].1;
            if operation.bit(first, same.len() - usize::from(first), pages.len() - 1) {
                self.positions.push(position);
            }
        }
    }

    fn combine_bytes(&mut self, operation: Operation, pages: &[&Page]) {
        let (first, others) = pages.split_at(1);
        let starts_set = matches!(operation, Operation::And | Operation::Not);
        self.result.fill(if starts_set { 0xff } else { 0 });
        match operation {
            Operation::And => self.fold(Gate::And, pages),
            Operation::Or => self.fold(Gate::Or, pages),
            Operation::Xor => self.fold(Gate::Xor, pages),
            Operation::Not => self.fold(Gate::AndNot, first),
            Operation::Diff => {
                self.fold(Gate::Or, others);
                self.fold(Gate::NotAnd, first);
            }
            Operation::Diff1 => {
                self.fold(Gate::Or, others);
                self.fold(Gate::AndNot, first);
            }
            Operation::AndOr => {
                self.fold(Gate::Or, others);
                self.fold(Gate::And, first);
            }
            Operation::One => {
                self.repeated.fill(0);
                for_each_batch(pages, &mut self.expanded, |blocks| {
                    kernels::tally(&mut self.result, &mut self.repeated, blocks);
                });
                kernels::fold(Gate::AndNot, &mut self.result, &[&self.repeated]);
            }
            Operation::AtLeast(least) => {
                // The counters start `least` short of overflowing, so a carry out is the answer.
                let capacity = least.next_power_of_two();
                let plane = |bit: u32| {
                    [if (capacity - least) >> bit & 1 == 1 { 0xff } else { 0 }; PAGE_BYTES]
                };
                self.planes.clear();
                self.planes.extend((0..capacity.ilog2()).map(plane));
                for_each_batch(pages, &mut self.expanded, |blocks| {
                    kernels::count_up(&mut self.planes, &mut self.result, blocks);
                });
            }
        }
    }

    fn fold(&mut self, gate: Gate, pages: &[&Page]) {
        for_each_batch(pages, &mut self.expanded, |blocks| {
            kernels::fold(gate, &mut self.result, blocks);
        });
    }
}

/// The result, if it is absent, full or one of the operands' own pages. Not for `Operation::Not`.
///
/// Absent pages are skipped when bytes are folded, so this settles every case where one matters.
fn decide_by_form<'a>(
    operation: Operation,
    first: &'a Page,
    others: &[&'a Page],
) -> Option<&'a Page> {
    let needs_absent_page = match operation {
        Operation::And => first.is_absent() || others.iter().any(|page| page.is_absent()),
        Operation::Diff | Operation::AndOr => first.is_absent(),
        _ => false,
    };
    if needs_absent_page {
        return Some(&ABSENT);
    }

    // With at most one page that has both kinds of bit, the result is a function of its bit.
    let is_mixed = |page: &Page| !page.is_absent() && !page.is_full();
    let all = std::iter::once(first).chain(others.iter().copied());
    let mut mixed = all.filter(|page| is_mixed(page));
    let only_mixed = mixed.next();
    if mixed.next().is_some() {
        return None;
    }
    let result_when = |bit: bool| {
        let is_set = |page: &Page| page.is_full() || (bit && is_mixed(page));
        let others_set = others.iter().filter(|page| is_set(page)).count();
        operation.bit(is_set(first), others_set, others.len())
    };
    match (result_when(false), result_when(true)) {
        (false, false) => Some(&ABSENT),
        (true, true) => Some(&FULL),
        (false, true) => only_mixed,
        (true, false) => None,
    }
}

/// Hands `visit` the bytes of the present pages, a few at a time and in no particular order.
fn for_each_batch(pages: &[&Page], expanded: &mut Block, mut visit: impl FnMut(&[&Block])) {
    let mut batch = [&[0; PAGE_BYTES]; STREAMS_MAX];
    let mut len = 0;
    for page in pages.iter().filter(|page| !page.is_absent()) {
        if let Some(block) = page.as_block() {
            batch[len] = block;
            len += 1;
            if len == STREAMS_MAX {
                visit(&batch);
                len = 0;
            }
        } else {
            expanded.fill(0);
            page.read_into_zeroed(0, expanded);
            visit(&[expanded]);
        }
    }
    if len > 0 {
        visit(&batch[..len]);
    }
}
