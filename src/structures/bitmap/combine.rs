//! BITOP: walks the operands' pages in step, on several threads when there are many.

use std::num::NonZero;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use super::page::{ABSENT, Page};
use super::workspace::{Combined, Workspace};
use super::{Bitmap, Formula, PAGE_BITS, PAGE_BYTES, pages_touched};

/// A thread is worth starting for this many input pages, about half a millisecond of work.
const PAGES_PER_THREAD_MIN: usize = 768;
/// Memory bandwidth runs out before more threads would help.
const THREADS_MAX: usize = 8;
/// Threads claim this many page indexes at a time, so that a slow one holds nobody up.
const STRIPE_PAGES: u32 = 32;

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

/// The result is as long as the longest operand, and all its pages are dirty.
pub fn combine(formula: &Formula, operands: &[&Bitmap]) -> Bitmap {
    let job = Job::new(formula, operands);
    let parts = job.run(|pages: &mut Vec<(u16, Page)>, index, combined| {
        let page = combined.to_page();
        if !page.is_absent() {
            pages.push((index, page));
        }
    });
    let mut result = Bitmap::default();
    result.grow(job.len);
    for (index, page) in parts.into_iter().flatten() {
        result.table_mut().insert(index, page);
    }
    result
}

/// How many bits [`combine`] would set, without building its result.
pub fn combine_count(formula: &Formula, operands: &[&Bitmap]) -> u64 {
    Job::new(formula, operands)
        .run(|ones: &mut u64, _, combined| *ones += combined.ones() as u64)
        .into_iter()
        .sum()
}

/// The first `limit` offsets of the range that [`combine`] would set. Stops reading soon after them.
pub fn combine_offsets(
    formula: &Formula,
    operands: &[&Bitmap],
    bits: Range<u64>,
    limit: usize,
) -> Vec<u64> {
    let job = Job::new(formula, operands);
    let mut workspace = Workspace::new();
    let mut offsets = Vec::new();
    let indexes = pages_touched(&(bits.start..bits.end.min(job.len * 8)), PAGE_BITS);
    for start in indexes.clone().step_by(STRIPE_PAGES as usize) {
        job.walk(
            start..indexes.end.min(start + STRIPE_PAGES),
            &mut workspace,
            |index, combined| {
                if offsets.len() < limit {
                    let base = u64::from(index) * PAGE_BITS as u64;
                    let page = combined.to_page();
                    let positions = page.positions();
                    let within = positions
                        .iter()
                        .map(|&it| base + u64::from(it))
                        .filter(|it| bits.contains(it));
                    offsets.extend(within.take(limit - offsets.len()));
                }
            },
        );
        if offsets.len() == limit {
            break;
        }
    }
    offsets
}

struct Job<'a> {
    formula: &'a Formula,
    is_flat: bool,
    inverts: bool,
    operands: &'a [&'a Bitmap],
    len: u64,
}

impl<'a> Job<'a> {
    fn new(formula: &'a Formula, operands: &'a [&'a Bitmap]) -> Self {
        let len = operands.iter().map(|operand| operand.len()).max();
        let is_flat = formula.depth() == 1;
        Self { formula, is_flat, inverts: formula.inverts(), operands, len: len.unwrap_or(0) }
    }

    /// Gives `gather` every page of the result that may have a bit set, and returns what each
    /// thread gathered.
    fn run<T: Default + Send>(&self, gather: impl Fn(&mut T, u16, Combined) + Sync) -> Vec<T> {
        let end = self.len.div_ceil(PAGE_BYTES as u64) as u32;
        let threads = self.threads().min(end.div_ceil(STRIPE_PAGES) as usize);
        let stripe = if threads > 1 { STRIPE_PAGES } else { end };
        let unclaimed = AtomicU32::new(0);
        let work = || {
            let mut workspace = Workspace::new();
            let mut gathered = T::default();
            loop {
                let start = unclaimed.fetch_add(stripe, Ordering::Relaxed);
                if start >= end {
                    return gathered;
                }
                let indexes = start..end.min(start + stripe);
                self.walk(indexes, &mut workspace, |index, combined| {
                    gather(&mut gathered, index, combined);
                });
                if threads > 1 {
                    // With every core taken, a small call would wait for the end of a time slice.
                    thread::yield_now();
                }
            }
        };
        if threads <= 1 {
            return vec![work()];
        }
        // Callers hold locks. A shared work-stealing pool could, while waiting for these stripes,
        // run a job that wants one of those locks; threads of our own cannot.
        thread::scope(|scope| {
            // A thread that fails to start leaves its share to the others.
            let spawned: Vec<_> = (1..threads)
                .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
                .collect();
            let mut parts = vec![work()];
            for thread in spawned {
                let part = thread.join();
                parts.push(part.unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            parts
        })
    }

    fn threads(&self) -> usize {
        let pages: usize = self.operands.iter().map(|bits| bits.page_count()).sum();
        match pages / PAGES_PER_THREAD_MIN {
            0 | 1 => 1,
            wanted => wanted.min(*CORES).min(THREADS_MAX),
        }
    }

    fn walk(
        &self,
        mut indexes: Range<u32>,
        workspace: &mut Workspace,
        mut visit: impl FnMut(u16, Combined),
    ) {
        let mut cursors: Vec<_> = self
            .operands
            .iter()
            .map(|operand| operand.table.range(indexes.clone()).peekable())
            .collect();
        let mut pages = Vec::with_capacity(cursors.len());
        loop {
            // Only NOT sets bits where no operand has a page.
            let next = if self.inverts {
                indexes.next().map(|index| index as u16)
            } else {
                let heads = cursors.iter_mut().filter_map(|cursor| cursor.peek());
                heads.map(|&(index, _)| index).min()
            };
            let Some(index) = next else { return };
            pages.clear();
            pages.extend(cursors.iter_mut().map(|cursor| {
                let head = cursor.next_if(|&(at, _)| at == index);
                head.map_or(&ABSENT, |(_, page)| page)
            }));
            let start = usize::from(index) * PAGE_BYTES;
            let len_here = |len: u64| PAGE_BYTES.min((len as usize).saturating_sub(start));
            if self.is_flat {
                visit(index, workspace.combine(self.formula.operation, &pages, len_here(self.len)));
            } else {
                let lens = self.operands.iter().map(|operand| len_here(operand.len()));
                let mut pages = pages.iter().copied().zip(lens);
                self.formula.with_page(&mut pages, workspace, |page, _| visit(index, page));
            }
        }
    }
}
