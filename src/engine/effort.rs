//! How long a command is expected to take, which decides on which thread it runs.
//!
//! No result depends on it, so it may go by what is cached, and differ between replicas.

use std::iter::Sum;
use std::ops::{Add, Mul};

/// In steps of about a lookup in memory, which is a few hundred nanoseconds.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Effort(pub u64);

impl Effort {
    pub const NONE: Self = Self(0);
    /// For work that may read the disk, or that nothing at hand bounds.
    pub const LONG: Self = Self(1 << 32);
    /// The most for a read on a thread that serves other calls.
    pub(super) const SHORT_READ: Self = Self(512);
    /// The most for a write on the thread that applies records.
    pub const SHORT_WRITE: Self = Self(8192);

    pub(super) fn of(steps: usize) -> Self {
        Self(steps as u64)
    }

    pub(super) fn long_if(is_long: bool) -> Self {
        if is_long { Self::LONG } else { Self::NONE }
    }
}

impl Add for Effort {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Mul<u64> for Effort {
    type Output = Self;

    fn mul(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Sum for Effort {
    fn sum<I: Iterator<Item = Self>>(efforts: I) -> Self {
        efforts.fold(Self::NONE, Add::add)
    }
}

/// What one record may still spend on the thread that applies it.
pub(super) struct Patience {
    each: Effort,
    left: u64,
}

impl Patience {
    /// Making a job of a write takes about this long.
    const TRIVIAL: Effort = Effort(32);

    pub fn new(each: Effort) -> Self {
        Self { each, left: (each * 2).0 }
    }

    /// Returns false if the work is better left to a job.
    pub fn spend(&mut self, effort: Effort) -> bool {
        let is_short = effort <= self.each.min(Effort(self.left).max(Self::TRIVIAL));
        if is_short {
            self.left = self.left.saturating_sub(effort.0);
        }
        is_short
    }
}
