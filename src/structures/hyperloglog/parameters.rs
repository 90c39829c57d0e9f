//! The dimensions of a sketch, which are Redis's.

pub const INDEX_BITS: u32 = 14;
pub const REGISTERS: usize = 1 << INDEX_BITS;
pub const HEADER_BYTES: usize = 16;

/// What an element's hash gives: a register, and a rank for it.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub index: usize,
    pub rank: u8,
}
