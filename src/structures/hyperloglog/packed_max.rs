//! The union of dense sketches, found without unpacking them.
//!
//! A register that lies within one byte can be compared there, once the rest is masked. Two of a group's
//! four do. The other two do in the same bytes moved by half a byte:
//!
//! ```text
//! as they are   | 11000000 | 22221111 | 33333322 |
//! moved         | ........ | 11111100 | 33222222 |
//! ```
//!
//! So a vector of any width is merged with shifts, masks and maxima, and no shuffle.

use std::array;

use multiversion::multiversion;

use super::dense::{BYTES, Packed};

/// Whole groups, and whole vectors.
const BLOCK: usize = 192;

/// Reading this many side by side keeps more cache misses in flight, and the maxima in registers.
const TOGETHER: usize = 8;

const LOW: u8 = 0x3f;
const HIGH: u8 = 0xfc;
const STRAIGHT_MASK: [u8; BLOCK] = repeated([LOW, 0, HIGH]);
const MOVED_MASK: [u8; BLOCK] = repeated([0, HIGH, LOW]);

const fn repeated(group: [u8; 3]) -> [u8; BLOCK] {
    let mut block = [0; BLOCK];
    let mut at = 0;
    while at < BLOCK {
        block[at] = group[at % 3];
        at += 1;
    }
    block
}

#[repr(align(64))]
struct Maxima {
    straight: [u8; BYTES],
    moved: [u8; BYTES],
}

pub(super) fn packed_max(sketches: &[&Packed]) -> [u8; BYTES] {
    let mut maxima = Maxima { straight: [0; BYTES], moved: [0; BYTES] };
    for some in sketches.chunks(TOGETHER) {
        // A repeat changes no maximum.
        raise(&mut maxima, array::from_fn(|at| some[at % some.len()]));
    }
    let Maxima { mut straight, moved } = maxima;
    for at in 0..BYTES - 1 {
        straight[at] |= moved[at] >> 4 | moved[at + 1] << 4;
    }
    straight[BYTES - 1] |= moved[BYTES - 1] >> 4;
    straight
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn raise(maxima: &mut Maxima, sketches: [&Packed; TOGETHER]) {
    let blocks = maxima.straight.as_chunks_mut::<BLOCK>().0.iter_mut();
    for (number, (straight, moved)) in blocks.zip(maxima.moved.as_chunks_mut().0).enumerate() {
        let mut highest: [[u8; BLOCK]; 2] = [*straight, *moved];
        for sketch in sketches {
            let bytes = &sketch[number * BLOCK..][..1 + BLOCK];
            for at in 0..BLOCK {
                let moved = bytes[at] >> 4 | bytes[at + 1] << 4;
                highest[0][at] = highest[0][at].max(bytes[at + 1] & STRAIGHT_MASK[at]);
                highest[1][at] = highest[1][at].max(moved & MOVED_MASK[at]);
            }
        }
        [*straight, *moved] = highest;
    }
}
