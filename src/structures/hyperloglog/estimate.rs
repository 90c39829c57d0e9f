//! From registers to a count, by the improved estimator of Otmar Ertl's "New cardinality estimation
//! algorithms for HyperLogLog sketches", which needs no bias tables.
//!
//! The order of the floating-point operations decides the last bit, and so whether a count rounds
//! the same way as Redis's.

use super::parameters::{INDEX_BITS, REGISTERS};

/// The highest rank that a hash can give.
pub(super) const RANK_MAX: usize = 64 - INDEX_BITS as usize + 1;

/// 1 / (2 ln 2).
const ALPHA: f64 = std::f64::consts::LOG2_E / 2.0;

/// A normal variable is within this many standard deviations 95% of the time.
pub(super) const DEVIATIONS: f64 = 1.96;

/// A count, and bounds that hold the true one at least 95% of the time.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Estimate {
    pub count: u64,
    pub lower: u64,
    pub upper: u64,
}

impl Estimate {
    pub fn around(count: u64) -> Self {
        let elements = count as f64;
        let registers = REGISTERS as f64;
        // While most registers are empty, the only error is from elements that share one.
        let load = elements / registers;
        let from_collisions = libm::sqrt(registers * (libm::expm1(load) - load));
        let margin =
            (DEVIATIONS * from_collisions.min(1.04 / registers.sqrt() * elements)).ceil() as u64;
        Self { count, lower: count.saturating_sub(margin), upper: count.saturating_add(margin) }
    }
}

/// How many registers hold each six-bit value.
pub(super) struct Histogram([u32; 64]);

impl Default for Histogram {
    fn default() -> Self {
        Self([0; 64])
    }
}

impl Histogram {
    pub fn add_run(&mut self, rank: u8, registers: usize) {
        self.0[usize::from(rank % 64)] += registers as u32;
    }

    pub fn estimate(&self) -> u64 {
        let registers = REGISTERS as f64;
        let holding = |rank: usize| f64::from(self.0[rank]);

        let mut sum = registers * tau((registers - holding(RANK_MAX)) / registers);
        for rank in (1..RANK_MAX).rev() {
            sum = (sum + holding(rank)) * 0.5;
        }
        sum += registers * sigma(holding(0) / registers);
        // Only a forged sketch reaches the limit at which this cast saturates.
        libm::round(ALPHA * registers * registers / sum) as i64 as u64
    }
}

/// The correction for the share of registers that are still zero.
fn sigma(share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let mut power = share;
    let mut weight = 1.0;
    let mut sum = share;
    loop {
        power *= power;
        let next = sum + power * weight;
        if next == sum {
            return sum;
        }
        sum = next;
        weight *= 2.0;
    }
}

/// The correction for saturated registers, from the share that are not.
fn tau(share: f64) -> f64 {
    if share == 0.0 || share == 1.0 {
        return 0.0;
    }
    let mut root = share;
    let mut weight = 1.0;
    let mut sum = 1.0 - share;
    loop {
        root = libm::sqrt(root);
        weight *= 0.5;
        let next = sum - (1.0 - root) * (1.0 - root) * weight;
        if next == sum {
            return sum / 3.0;
        }
        sum = next;
    }
}
