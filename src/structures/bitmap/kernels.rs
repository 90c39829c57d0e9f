//! The loops over dense bytes.
//!
//! The hot ones are plain Rust shaped for the compiler's vectoriser, built once per instruction
//! set and chosen at run time. NEON needs no version of its own: every AArch64 processor has it.

use std::ops::Range;

use multiversion::multiversion;

pub const PAGE_BYTES: usize = 8192;

/// The bytes of a whole page.
pub(super) type Block = [u8; PAGE_BYTES];

/// How much of a block a fold keeps in registers while it visits every input.
const LANE_BYTES: usize = 128;
const LANE_WORDS: usize = LANE_BYTES / 8;
type Lane = [u64; LANE_WORDS];

/// How a fold brings an input into its result.
#[derive(Clone, Copy, Debug)]
pub(super) enum Gate {
    And,
    Or,
    Xor,
    /// Keeps the result's bits that the input lacks.
    AndNot,
    /// Keeps the input's bits that the result lacks.
    NotAnd,
}

#[multiversion(targets(
    "x86_64+avx512f+avx512vl+avx512vpopcntdq+popcnt",
    "x86_64+avx2+popcnt",
    "x86_64+popcnt"
))]
pub(super) fn count_ones(bytes: &[u8]) -> usize {
    let (words, tail) = bytes.as_chunks();
    let mut ones = 0;
    for &word in words {
        ones += u64::from_ne_bytes(word).count_ones() as usize;
    }
    for byte in tail {
        ones += byte.count_ones() as usize;
    }
    ones
}

/// Brings each of `inputs` into `result` in one pass. Reading them side by side keeps more cache
/// misses in flight than reading one after another.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512vpopcntdq", "x86_64+avx2"))]
pub(super) fn fold(gate: Gate, result: &mut Block, inputs: &[&Block]) {
    match gate {
        Gate::And => fold_with(result, inputs, |result, input| result & input),
        Gate::Or => fold_with(result, inputs, |result, input| result | input),
        Gate::Xor => fold_with(result, inputs, |result, input| result ^ input),
        Gate::AndNot => fold_with(result, inputs, |result, input| result & !input),
        Gate::NotAnd => fold_with(result, inputs, |result, input| !result & input),
    }
}

/// Adds to `once` the bits seen at least once, and to `twice` those seen at least twice.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512vpopcntdq", "x86_64+avx2"))]
pub(super) fn tally(once: &mut Block, twice: &mut Block, inputs: &[&Block]) {
    for lane in 0..PAGE_BYTES / LANE_BYTES {
        let mut seen = load(once, lane);
        let mut repeated = load(twice, lane);
        for input in inputs {
            let input = load(input, lane);
            for word in 0..LANE_WORDS {
                repeated[word] |= seen[word] & input[word];
                seen[word] |= input[word];
            }
        }
        store(once, lane, seen);
        store(twice, lane, repeated);
    }
}

/// Adds each input's bits to counters that have one bit in each plane, and notes which overflow.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512vpopcntdq", "x86_64+avx2"))]
pub(super) fn count_up(planes: &mut [Block], overflowed: &mut Block, inputs: &[&Block]) {
    for lane in 0..PAGE_BYTES / LANE_BYTES {
        let mut overflows = load(overflowed, lane);
        for input in inputs {
            let mut carry = load(input, lane);
            for plane in &mut *planes {
                let mut bits = load(plane, lane);
                for word in 0..LANE_WORDS {
                    (bits[word], carry[word]) =
                        (bits[word] ^ carry[word], bits[word] & carry[word]);
                }
                store(plane, lane, bits);
            }
            for word in 0..LANE_WORDS {
                overflows[word] |= carry[word];
            }
        }
        store(overflowed, lane, overflows);
    }
}

// The helpers are always inlined so that they take on the instruction set of their caller.
#[inline(always)]
fn fold_with(result: &mut Block, inputs: &[&Block], gate: impl Fn(u64, u64) -> u64) {
    for lane in 0..PAGE_BYTES / LANE_BYTES {
        let mut words = load(result, lane);
        for input in inputs {
            let input = load(input, lane);
            for word in 0..LANE_WORDS {
                words[word] = gate(words[word], input[word]);
            }
        }
        store(result, lane, words);
    }
}

#[inline(always)]
fn load(block: &Block, lane: usize) -> Lane {
    let bytes = block[lane * LANE_BYTES..][..LANE_BYTES].as_chunks().0;
    let mut words = [0; LANE_WORDS];
    for word in 0..LANE_WORDS {
        words[word] = u64::from_ne_bytes(bytes[word]);
    }
    words
}

#[inline(always)]
fn store(block: &mut Block, lane: usize, words: Lane) {
    let bytes = block[lane * LANE_BYTES..][..LANE_BYTES].as_chunks_mut().0;
    for word in 0..LANE_WORDS {
        bytes[word] = words[word].to_ne_bytes();
    }
}

/// Counts the set bits in a range. Past the end of `bytes` there are none.
pub(super) fn count_range(bytes: &[u8], bits: Range<usize>) -> usize {
    let end = bits.end.min(bytes.len() * 8);
    if bits.start >= end {
        return 0;
    }
    let first = bits.start / 8;
    let last = (end - 1) / 8;
    let before = bytes[first] & !(0xff >> (bits.start % 8));
    let after = bytes[last] & (0x7f >> ((end - 1) % 8));
    count_ones(&bytes[first..=last]) - (before.count_ones() + after.count_ones()) as usize
}

/// The first bit at or after `start` that is `value`. Past the end of `bytes` all are clear.
pub(super) fn find_from(bytes: &[u8], value: bool, start: usize) -> Option<usize> {
    let flip = if value { 0 } else { u64::MAX };
    let mut wanted = u64::MAX >> (start % 64);
    let words = bytes.len().div_ceil(8);
    for index in start / 64..words {
        let matches = (word_at(bytes, index) ^ flip) & wanted;
        if matches != 0 {
            return Some(index * 64 + matches.leading_zeros() as usize);
        }
        wanted = u64::MAX;
    }
    (!value).then_some(start.max(words * 64))
}

/// The positions of the `ones` set bits of `bytes`, whose own first bit is at `base`.
///
/// Whether a word of a sparse page has no bit, one or two is unpredictable, so nothing branches on
/// it: a mask picks out the nonzero words, and each writes two positions and keeps the real ones.
#[multiversion(targets("x86_64+avx512f+avx512bw+bmi1", "x86_64+avx2+bmi1"))]
pub(super) fn positions(bytes: &[u8], base: usize, ones: usize) -> Vec<u16> {
    let mut positions = vec![0; ones + 1];
    let mut len = 0;
    for (group, bytes) in bytes.chunks(64 * 8).enumerate() {
        let mut nonzero = nonzero_words(bytes);
        while nonzero != 0 {
            let index = nonzero.trailing_zeros() as usize;
            nonzero &= nonzero - 1;
            let first = base + (group * 64 + index) * 64;
            let mut word = word_at(bytes, index).reverse_bits();
            while word != 0 {
                for _ in 0..2 {
                    positions[len] = (first + word.trailing_zeros() as usize) as u16;
                    len += usize::from(word != 0);
                    word &= word.wrapping_sub(1);
                }
            }
        }
    }
    positions.truncate(len);
    positions
}

/// A bit for each word of `bytes`, 64 at most, that is nonzero or incomplete.
#[inline(always)]
fn nonzero_words(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks();
    let mut mask = if tail.is_empty() { 0 } else { 1 << words.len() };
    for (index, &word) in words.iter().enumerate() {
        mask |= u64::from(u64::from_ne_bytes(word) != 0) << index;
    }
    mask
}

/// `bytes` without its trailing zeros.
pub(super) fn trim_zeros(mut bytes: &[u8]) -> &[u8] {
    while let Some((rest, &tail)) = bytes.split_last_chunk()
        && u128::from_ne_bytes(tail) == 0
    {
        bytes = rest;
    }
    while let [rest @ .., 0] = bytes {
        bytes = rest;
    }
    bytes
}

/// Eight bytes, the first bit topmost, padded with zeros where `bytes` ends.
#[inline(always)]
fn word_at(bytes: &[u8], index: usize) -> u64 {
    let rest = &bytes[index * 8..];
    u64::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 8];
        padded[..rest.len()].copy_from_slice(rest);
        padded
    }))
}
