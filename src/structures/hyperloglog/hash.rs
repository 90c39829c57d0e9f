//! From an element to a register and a rank. Every constant here is part of the format.

use super::parameters::{INDEX_BITS, Observation, REGISTERS};

const SEED: u64 = 0xadc8_3b19;

/// The hash's low bits pick the register. The rank is the place of the lowest set bit among the
/// other fifty, from 1, and 51 if there is none.
#[inline]
pub(super) fn observe(element: &[u8]) -> Observation {
    let hash = murmur64a(element);
    let rank = (hash >> INDEX_BITS).trailing_zeros().min(64 - INDEX_BITS) + 1;
    Observation { index: hash as usize % REGISTERS, rank: rank as u8 }
}

/// Austin Appleby's public-domain MurmurHash64A, reading little-endian on every machine.
#[inline]
fn murmur64a(bytes: &[u8]) -> u64 {
    let multiply = |value: u64| value.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let mix = |value: u64| value ^ (value >> 47);

    let (words, tail) = bytes.as_chunks();
    let mut hash = SEED ^ multiply(bytes.len() as u64);
    for &word in words {
        hash = multiply(hash ^ multiply(mix(multiply(u64::from_le_bytes(word)))));
    }
    if !tail.is_empty() {
        // One overlapping load is cheaper than a loop whose length changes with every element.
        let word = match bytes.last_chunk() {
            Some(&last) => u64::from_le_bytes(last) >> (64 - 8 * tail.len()),
            None => tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        hash = multiply(hash ^ word);
    }
    mix(multiply(mix(hash)))
}
