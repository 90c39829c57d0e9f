//! Holds the bitmap to a plain byte vector, on data shaped to reach every form of page.

mod combining;
mod editing;
mod fields;
mod loops;
mod memory;
mod nesting;
mod runs;
mod storing;

use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::{Bitmap, PAGE_BITS, PAGE_BYTES};

const EVERYTHING: std::ops::Range<u64> = 0..u64::MAX;

fn seeded(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

/// The string, written the obvious way.
#[derive(Clone, Default)]
struct Model(Vec<u8>);

impl Model {
    fn grow(&mut self, len: usize) {
        self.0.resize(len.max(self.0.len()), 0);
    }

    fn get(&self, offset: usize) -> bool {
        offset / 8 < self.0.len() && self.0[offset / 8] << (offset % 8) >= 0x80
    }

    fn set(&mut self, offset: usize, value: bool) -> bool {
        self.grow(offset / 8 + 1);
        let old = self.get(offset);
        self.0[offset / 8] ^= u8::from(old != value) << (7 - offset % 8);
        old
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.grow(offset + bytes.len());
            self.0[offset..][..bytes.len()].copy_from_slice(bytes);
        }
    }
}

fn ones(bytes: &[u8]) -> u64 {
    bytes.iter().map(|byte| u64::from(byte.count_ones())).sum()
}

/// Bytes of one density: empty, full, even, or a few to a thousand bits away from empty or full.
fn texture(rng: &mut impl Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![if rng.random_ratio(1, 3) { 0xff } else { 0 }; len];
    match [0, 0, 1, 12, 500, 1080].get(rng.random_range(0..7)) {
        Some(&flips) if len > 0 => {
            // Some fall near the start, so that operands have bits in common.
            for _ in 0..flips {
                let near = rng.random_ratio(1, 4) && flips < 100;
                let at = rng.random_range(0..if near { len.min(2) } else { len });
                bytes[at] ^= 1 << rng.random_range(0..8);
            }
        }
        _ => rng.fill_bytes(&mut bytes),
    }
    bytes
}

/// A bit offset within three pages, often beside the edge of one.
fn offset(rng: &mut impl Rng) -> usize {
    if rng.random() {
        rng.random_range(0..3 * PAGE_BITS)
    } else {
        (rng.random_range(0..3) * PAGE_BITS + rng.random_range(0..160)).saturating_sub(80)
    }
}

/// Makes one random write to both.
fn edit(rng: &mut impl Rng, bitmap: &mut Bitmap, model: &mut Model) {
    let at = offset(rng);
    let (start, len) = match rng.random_range(0..8) {
        0..3 => {
            let value = rng.random();
            assert_eq!(bitmap.set(at as u32, value), model.set(at, value));
            return;
        }
        3 => {
            bitmap.grow(at as u64 / 8);
            model.grow(at / 8);
            return;
        }
        4 => (at / PAGE_BITS * PAGE_BYTES, PAGE_BYTES),
        5 => (at / 8, rng.random_range(0..PAGE_BYTES * 3 / 2)),
        _ => (at / 8, rng.random_range(0..24)),
    };
    let bytes = texture(rng, len);
    bitmap.write_bytes(start as u64, &bytes);
    model.write(start, &bytes);
}

/// Checks the bytes, and the counts that are kept beside them.
#[track_caller]
fn assert_holds(bitmap: &Bitmap, bytes: &[u8], context: &str) {
    assert_eq!(bitmap.len(), bytes.len() as u64, "{context}");
    assert!(bitmap.read_bytes(EVERYTHING) == bytes, "{context}");
    let expected: Vec<_> = (0..=u16::MAX)
        .zip(bytes.chunks(PAGE_BYTES).map(ones))
        .filter(|&(_, ones)| ones > 0)
        .collect();
    let pages = bitmap.pages().map(|(at, page)| (at, page.ones() as u64));
    assert_eq!(pages.collect::<Vec<_>>(), expected, "{context}");
    assert_eq!(bitmap.page_count(), expected.len(), "{context}");
}
