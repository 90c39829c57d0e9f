//! When keys were last written, so that a read of several partitions can show that its parts belong together.
//!
//! **Layout.** A table of steps, by a hash of the key. It has missing keys too, which a revision would not.
//!
//! **Invariants.** It errs only towards "written". Steps are the same on every replica, so any of them
//! can check a read that another made.
//!
//! **Costs.** 256 KiB in a partition that has been split, and one store for each key of a write.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::object::key_hash;

const PLACES: usize = 1 << 15;

#[derive(Default)]
pub struct LastWrites {
    by_hash: OnceLock<Box<[AtomicU64]>>,
    /// Any key may have been written at this step.
    to_everything: AtomicU64,
    /// The number of keys, or of those that expire, changed.
    to_counts: AtomicU64,
}

impl LastWrites {
    pub fn note(&self, key: &str, step: u64) {
        self.place(key).fetch_max(step, SeqCst);
    }

    pub fn note_everything(&self, step: u64) {
        self.to_everything.fetch_max(step, SeqCst);
    }

    pub fn note_counts(&self, step: u64) {
        self.to_counts.fetch_max(step, SeqCst);
    }

    pub fn of<'a>(&self, keys: impl Iterator<Item = &'a str>) -> u64 {
        keys.map(|key| self.place(key).load(SeqCst)).fold(self.to_everything.load(SeqCst), u64::max)
    }

    pub fn of_counts(&self) -> u64 {
        self.to_counts.load(SeqCst)
    }

    fn place(&self, key: &str) -> &AtomicU64 {
        let table = self.by_hash.get_or_init(|| (0..PLACES).map(|_| AtomicU64::new(0)).collect());
        &table[key_hash(key) as usize % PLACES]
    }
}
