//! Questions about runs of bits, answered a word at a time, and setting a run.

use std::ops::Range;

use super::page::{ABSENT, FULL, Page};
use super::{Bitmap, PAGE_BITS, PAGE_BYTES, kernels, pages_touched, part_in_page};

/// The bits of word `index` that are within `bits`. A word's first bit is its top one.
fn mask(index: usize, bits: &Range<usize>) -> u64 {
    let from =
        |bit: usize| u64::MAX.checked_shr(bit.saturating_sub(index * 64) as u32).unwrap_or(0);
    from(bits.start) & !from(bits.end)
}

fn words(page: &Page) -> [u64; PAGE_BYTES / 8] {
    let mut bytes = [0; PAGE_BYTES];
    page.read_into_zeroed(0, &mut bytes);
    let words = bytes.as_chunks().0;
    std::array::from_fn(|index| u64::from_be_bytes(words[index]))
}

/// The longest run so far, and the latest, which may yet grow.
#[derive(Default)]
struct Longest {
    best: Range<u64>,
    latest: Range<u64>,
}

impl Longest {
    fn add(&mut self, start: u64, len: u64) {
        self.latest = if self.latest.end == start { self.latest.start } else { start }..start + len;
        if self.latest.end - self.latest.start > self.best.end - self.best.start {
            self.best = self.latest.clone();
        }
    }

    fn add_word(&mut self, base: u64, word: u64) {
        let head = word.leading_ones();
        let tail = word.trailing_ones();
        self.add(base, head.into());
        if head == 64 {
            return;
        }
        // Each step leaves a bit where a run that is one longer starts.
        let mut starts = word;
        let mut len = 1;
        if u64::from(word.count_ones()) > self.best.end - self.best.start {
            while starts & (starts << 1) != 0 {
                starts = starts & (starts << 1);
                len += 1;
            }
            if starts.leading_zeros() > 0 {
                self.add(base + u64::from(starts.leading_zeros()), len);
            }
        }
        self.latest = Range::default();
        self.add(base + u64::from(64 - tail), tail.into());
    }
}

impl Bitmap {
    /// The first of the longest runs of set bits within the range. Reads its mixed pages once.
    pub fn longest_run(&self, bits: Range<u64>) -> Range<u64> {
        let bits = bits.start..bits.end.min(self.len * 8);
        let mut longest = Longest::default();
        for (index, page) in self.table.range(pages_touched(&bits, PAGE_BITS)) {
            let base = u64::from(index) * PAGE_BITS as u64;
            let part = part_in_page(&bits, index.into(), PAGE_BITS);
            if page.is_full() {
                longest.add(base + part.start as u64, part.len() as u64);
                continue;
            }
            for (at, word) in words(page).into_iter().enumerate().filter(|&(_, word)| word != 0) {
                longest.add_word(base + at as u64 * 64, word & mask(at, &part));
            }
        }
        longest.best
    }

    /// The run of set bits that ends with the range.
    pub fn run_ending(&self, bits: Range<u64>) -> Range<u64> {
        if bits.is_empty() || bits.end > self.len * 8 {
            return Range::default();
        }
        self.find_last(false, bits.clone()).map_or(bits.start, |clear| clear + 1)..bits.end
    }

    /// The last offset of the range, within the string, whose bit is `value`.
    pub fn find_last(&self, value: bool, bits: Range<u64>) -> Option<u64> {
        let bits = bits.start..bits.end.min(self.len * 8);
        let flip = if value { 0 } else { u64::MAX };
        pages_touched(&bits, PAGE_BITS).rev().find_map(|index| {
            let page = self.table.get(index as u16);
            let part = part_in_page(&bits, index, PAGE_BITS);
            if page.ones() == if value { 0 } else { PAGE_BITS } {
                return None;
            }
            let mut matches = words(page)
                .into_iter()
                .enumerate()
                .map(|(at, it)| (at, (it ^ flip) & mask(at, &part)));
            let (at, word) = matches.rfind(|&(_, word)| word != 0)?;
            Some(
                u64::from(index) * PAGE_BITS as u64
                    + at as u64 * 64
                    + u64::from(63 - word.trailing_zeros()),
            )
        })
    }

    /// Gives every bit of the range this value, growing the string. Returns how many changed.
    pub fn fill(&mut self, bits: Range<u64>, value: bool) -> u64 {
        let ones = self.count(bits.clone());
        self.grow(bits.end.div_ceil(8));
        for index in pages_touched(&bits, PAGE_BITS) {
            let part = part_in_page(&bits, index, PAGE_BITS);
            self.table_mut().update(index as u16, |page| {
                let changes = page.count(part.clone()) != if value { part.len() } else { 0 };
                if changes {
                    *page = filled(page, &part, value);
                }
                changes
            });
        }
        if value { bits.end - bits.start - ones } else { ones }
    }
}

fn filled(page: &Page, bits: &Range<usize>, value: bool) -> Page {
    if bits.len() == PAGE_BITS {
        return if value { &FULL } else { &ABSENT }.clone();
    }
    let fill = |(at, word): (usize, u64)| {
        if value { word | mask(at, bits) } else { word & !mask(at, bits) }
    };
    let bytes: Vec<u8> =
        words(page).into_iter().enumerate().map(fill).flat_map(u64::to_be_bytes).collect();
    Page::from_counted_bytes(&bytes, kernels::count_ones(&bytes))
}
