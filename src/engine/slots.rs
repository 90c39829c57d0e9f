//! Which keys a partition owns.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use crc::{CRC_16_XMODEM, Crc, Table};

use crate::format::Slots;

/// Redis Cluster's number of slots.
pub const SLOTS: usize = 16384;

static SLOT_HASH: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

/// A key's slot in Redis Cluster: a hash of the key, or of its first `{tag}` if that is not empty.
pub fn slot(key: impl AsRef<[u8]>) -> u16 {
    let key = key.as_ref();
    let rest = key.iter().position(|&byte| byte == b'{').map(|at| &key[at + 1..]);
    let tag = rest.and_then(|rest| Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]));
    let hashed = tag.filter(|tag| !tag.is_empty());
    SLOT_HASH.checksum(hashed.unwrap_or(key)) % SLOTS as u16
}

impl Slots {
    pub const ALL: Self = Self { first: 0, end: SLOTS as u32 };

    pub fn width(self) -> u32 {
        self.end - self.first
    }

    pub fn has_slot(self, slot: u32) -> bool {
        (self.first..self.end).contains(&slot)
    }

    pub fn owns(self, key: &str) -> bool {
        self == Self::ALL || self.has_slot(slot(key).into())
    }

    /// Those before this slot, and the rest.
    pub fn split_at(self, slot: u32) -> (Self, Self) {
        (Self { end: slot, ..self }, Self { first: slot, ..self })
    }
}

/// Such as "0-4095".
impl fmt::Display for Slots {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.first, self.end.saturating_sub(1))
    }
}

/// Every call looks at these, so they take no lock.
pub struct OwnSlots(AtomicU64);

impl Default for OwnSlots {
    fn default() -> Self {
        Self(AtomicU64::new(Slots::ALL.end.into()))
    }
}

impl OwnSlots {
    pub fn get(&self) -> Slots {
        let packed = self.0.load(Ordering::SeqCst);
        Slots { first: (packed >> 32) as u32, end: packed as u32 }
    }

    pub fn set(&self, Slots { first, end }: Slots) {
        self.0.store(u64::from(first) << 32 | u64::from(end), Ordering::SeqCst);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn slots_are_those_of_redis_cluster() {
        let keys = ["123456789", "foo", "{foo}bar", "a{foo}{b}", "foo{}{bar}", "foo{{bar}}", ""];
        assert_eq!(keys.map(super::slot), [12739, 12182, 12182, 12182, 8363, 4015, 0]);
    }
}
