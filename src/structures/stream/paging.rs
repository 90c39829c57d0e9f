//! Which way a read goes, and how much it may take.

use either::Either;

/// At least what a reply spends on an entry besides its payload.
pub const ENTRY_OVERHEAD: u32 = 80;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Direction {
    Forward,
    Backward,
}

impl Direction {
    pub fn apply<I: DoubleEndedIterator>(self, items: I) -> impl Iterator<Item = I::Item> {
        match self {
            Self::Forward => Either::Left(items),
            Self::Backward => Either::Right(items.rev()),
        }
    }
}

/// How much more a read may take. The entry that crosses the byte limit is still taken, so that a
/// large one cannot block its stream.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub entries: u64,
    pub bytes: u64,
}

impl Allowance {
    pub const UNLIMITED: Self = Self { entries: u64::MAX, bytes: u64::MAX };
    pub fn is_spent(self) -> bool {
        self.entries == 0 || self.bytes == 0
    }

    pub fn min(self, other: Self) -> Self {
        Self { entries: self.entries.min(other.entries), bytes: self.bytes.min(other.bytes) }
    }

    /// Spends what was spent of a part of it.
    pub fn deduct(&mut self, granted: Self, left: Self) {
        self.entries -= granted.entries - left.entries;
        self.bytes -= granted.bytes - left.bytes;
    }

    pub fn spend(&mut self, weight: u32) {
        self.entries = self.entries.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(weight.into());
    }
}
