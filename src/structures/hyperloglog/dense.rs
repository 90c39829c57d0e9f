//! The dense encoding: six bits a register, lowest bits first, so that three bytes hold a group of
//! four registers.
//!
//! ```text
//! | 11000000 | 22221111 | 33333322 |
//! ```
//!
//! Any 12,288 bytes are valid, and a register is read or written in O(1).

use super::parameters::{Observation, REGISTERS};

pub(super) const GROUPS: usize = REGISTERS / 4;
pub(super) const BYTES: usize = GROUPS * 3;

/// The registers after one byte of anything, so that each of their bytes has one before it.
pub(super) type Packed = [u8; 1 + BYTES];

// Always inlined, so that it takes on the instruction set of the vector kernel that calls it.
#[inline(always)]
pub(super) fn unpack([low, middle, high]: [u8; 3]) -> [u8; 4] {
    [low & 63, (low >> 6 | middle << 2) & 63, (middle >> 4 | high << 4) & 63, high >> 2]
}

#[inline(always)]
pub(super) fn pack(ranks: [u8; 4]) -> [u8; 3] {
    [ranks[0] | ranks[1] << 6, ranks[1] >> 2 | ranks[2] << 4, ranks[2] >> 4 | ranks[3] << 2]
}

/// Returns whether the register rose.
#[inline]
pub(super) fn raise(packed: &mut [u8], Observation { index, rank }: Observation) -> bool {
    let group: &mut [u8; 3] = &mut packed.as_chunks_mut().0[index / 4];
    let shift = index % 4 * 6;
    let word = u32::from_le_bytes([group[0], group[1], group[2], 0]);
    let rises = u32::from(rank) > (word >> shift & 63);
    if rises {
        let word = (word & !(63 << shift)) | u32::from(rank) << shift;
        group.copy_from_slice(&word.to_le_bytes()[..3]);
    }
    rises
}
