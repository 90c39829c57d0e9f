//! A string of up to 2^32 bits whose memory follows the bits that are set.
//!
//! # Layout
//!
//! As in Redis, a bitmap is a byte string, and bit 0 is the top bit of byte 0. The string is cut
//! into pages of 8 KiB, each absent, a sorted array, dense or full (see [`Page`]). Pages are
//! shared and copied on write, so a checkpoint can hold them while writes go on.
//!
//! # Invariants
//!
//! - No bit is set at or past `len() * 8`.
//! - A page is present exactly when it has a set bit.
//! - A page's form depends on its history, but reaches no result except `heap_bytes`.
//!
//! # Costs
//!
//! With `p` pages present: a bit or a field is O(log p). Counting and finding read at most two
//! pages and only the counts of those between. `clone` is O(1), and makes the next write O(p) if
//! the clone is still there. `take_dirty` is O(p). Neither copies any bits.
//! [`combine`] reads each page of each operand at most once, and makes one page at a time of a
//! nested result.

mod combine;
mod encoding;
mod field;
mod formula;
mod kernels;
mod operation;
mod page;
mod runs;
mod table;
#[cfg(test)]
mod tests;
mod workspace;

use std::ops::Range;
use std::sync::Arc;

pub use combine::{combine, combine_count, combine_offsets};
pub use field::{FieldType, Overflow};
pub use formula::{Formula, Term};
use kernels::PAGE_BYTES;
pub use operation::Operation;
use page::PAGE_BITS;
pub use page::Page;
use table::PageTable;

use super::undo::Undo;

/// The longest string, which holds bit offsets up to `u32::MAX`.
pub const MAX_BYTES: u64 = 1 << 29;

/// About what the pages for this many bytes take, if they are all full.
pub fn table_bytes(len: u64) -> u64 {
    48 * len.div_ceil(PAGE_BYTES as u64)
}

/// About the most that [`combine`]'s result can take.
pub fn combine_bytes(formula: &Formula, operands: &[&Bitmap]) -> u64 {
    let len = operands.iter().map(|it| it.len).max().unwrap_or(0);
    if formula.depth() > 1 && formula.inverts() {
        // A page that is neither absent nor full is one that an operand has, or ends in.
        let pages: usize = operands.iter().map(|it| it.page_count() + 1).sum();
        return len.min((pages * PAGE_BYTES) as u64) + table_bytes(len);
    }
    let bytes = |operand: &&Bitmap| match formula.operation {
        Operation::Not => (operand.page_count() * PAGE_BYTES) as u64 + table_bytes(len),
        _ => operand.nominal_bytes(),
    };
    operands.iter().map(bytes).sum::<u64>().min(len + table_bytes(len))
}

/// A byte string that is also addressed by bit.
#[derive(Clone, Debug, Default)]
pub struct Bitmap {
    len: u64,
    table: Arc<PageTable>,
}

impl Bitmap {
    /// A bitmap holding `bytes`, with every page dirty.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut bitmap = Self::default();
        bitmap.write_bytes(0, bytes);
        bitmap
    }

    /// The length in bytes.
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Rises with any change to the string.
    pub fn edition(&self) -> u64 {
        self.len + self.table.edits()
    }

    /// Pads the string with zeros to `len` bytes, at most [`MAX_BYTES`]. Never shortens it.
    pub fn grow(&mut self, len: u64) {
        self.len = self.len.max(len.min(MAX_BYTES));
    }

    pub fn get(&self, offset: u32) -> bool {
        let (index, position) = split(offset);
        self.table.get(index).get(position)
    }

    /// Returns the bit's previous value. The string grows to hold it, even if `value` is false.
    pub fn set(&mut self, offset: u32, value: bool) -> bool {
        self.grow(u64::from(offset / 8) + 1);
        let (index, position) = split(offset);
        let changed = self.table_mut().update(index, |page| page.set(position, value));
        value != changed
    }

    /// The bytes of `range` that lie within the string.
    pub fn read_bytes(&self, range: Range<u64>) -> Vec<u8> {
        let len = range.end.min(self.len).saturating_sub(range.start);
        let mut bytes = vec![0; len as usize];
        self.read_into_zeroed(range.start, &mut bytes);
        bytes
    }

    /// Overwrites from byte `offset`, growing the string. Like SETRANGE, an empty write does
    /// nothing. Whatever would lie past [`MAX_BYTES`] is dropped.
    pub fn write_bytes(&mut self, offset: u64, bytes: &[u8]) {
        let end = offset.saturating_add(bytes.len() as u64).min(MAX_BYTES);
        let range = offset..end;
        if range.is_empty() {
            return;
        }
        self.grow(end);
        let mut rest = bytes;
        for index in pages_touched(&range, PAGE_BYTES) {
            let part = part_in_page(&range, index, PAGE_BYTES);
            let (head, tail) = rest.split_at(part.len());
            self.table_mut().update(index as u16, |page| page.write(part.start, head));
            rest = tail;
        }
    }

    /// How many bits of the range are set.
    pub fn count(&self, bits: Range<u64>) -> u64 {
        let bits = bits.start..bits.end.min(self.len * 8);
        self.table
            .range(pages_touched(&bits, PAGE_BITS))
            .map(|(index, page)| page.count(part_in_page(&bits, index.into(), PAGE_BITS)) as u64)
            .sum()
    }

    /// The first offset of the range, within the string, whose bit is `value`.
    pub fn find(&self, value: bool, bits: Range<u64>) -> Option<u64> {
        let bits = bits.start..bits.end.min(self.len * 8);
        let mut unsearched = bits.start;
        for (index, page) in self.table.range(pages_touched(&bits, PAGE_BITS)) {
            let base = u64::from(index) * PAGE_BITS as u64;
            if !value && unsearched < base {
                // An absent page comes first.
                break;
            }
            if let Some(position) = page.find(value, part_in_page(&bits, index.into(), PAGE_BITS)) {
                return Some(base + position as u64);
            }
            unsearched = base + PAGE_BITS as u64;
        }
        (!value && unsearched < bits.end).then_some(unsearched)
    }

    /// The pages that are present, in order.
    pub fn pages(&self) -> impl Iterator<Item = (u16, &Page)> {
        self.table.range(0..1 << 16)
    }

    /// How many pages are present.
    pub fn page_count(&self) -> usize {
        self.table.present()
    }

    /// The pages changed since the last call, in order; `None` for one that is now absent.
    pub fn take_dirty(&mut self) -> Vec<(u16, Option<Page>)> {
        self.table_mut().take_dirty()
    }

    pub fn mark_all_dirty(&mut self) {
        self.table_mut().mark_all_dirty();
    }

    /// Puts back a stored page without making it dirty. The string grows to hold its bits.
    pub fn restore_page(&mut self, index: u16, page: Page) {
        self.grow(u64::from(index) * PAGE_BYTES as u64 + page.used_bytes() as u64);
        self.table_mut().restore(index, page);
    }

    /// An estimate of the memory held, shared pages included. O(1).
    pub fn heap_bytes(&self) -> usize {
        self.table.heap_bytes()
    }

    /// About the most that these bits can take, whatever the forms of their pages. O(p).
    pub fn nominal_bytes(&self) -> u64 {
        let paged_bytes = (self.page_count() * PAGE_BYTES) as u64;
        paged_bytes.min(2 * self.count(0..self.len * 8)) + table_bytes(paged_bytes)
    }

    fn table_mut(&mut self) -> &mut PageTable {
        Arc::make_mut(&mut self.table)
    }

    fn read_into_zeroed(&self, offset: u64, out: &mut [u8]) {
        let range = offset..offset.saturating_add(out.len() as u64).min(self.len);
        for (index, page) in self.table.range(pages_touched(&range, PAGE_BYTES)) {
            let part = part_in_page(&range, index.into(), PAGE_BYTES);
            let start = usize::from(index) * PAGE_BYTES + part.start - offset as usize;
            page.read_into_zeroed(part.start, &mut out[start..start + part.len()]);
        }
    }
}

impl Undo for Bitmap {
    type Mark = (u64, u64);

    fn begin(&mut self) -> Self::Mark {
        (self.len, self.table_mut().begin())
    }

    fn keep(&mut self) {
        self.table_mut().keep();
    }

    fn undo(&mut self, (len, table): Self::Mark) {
        self.len = len;
        self.table_mut().undo(table);
    }
}

/// A bit's page and its position there.
fn split(offset: u32) -> (u16, u16) {
    ((offset >> 16) as u16, offset as u16)
}

/// The indexes of the pages that `range` overlaps. It and `page_size` are both in bits or bytes.
fn pages_touched(range: &Range<u64>, page_size: usize) -> Range<u32> {
    if range.is_empty() {
        return 0..0;
    }
    let page_size = page_size as u64;
    (range.start / page_size) as u32..range.end.div_ceil(page_size) as u32
}

/// The part of `range` that lies in a page it overlaps, counted from the start of that page.
fn part_in_page(range: &Range<u64>, index: u32, page_size: usize) -> Range<usize> {
    let base = u64::from(index) * page_size as u64;
    range.start.saturating_sub(base) as usize..(range.end - base).min(page_size as u64) as usize
}
