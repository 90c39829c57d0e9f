//! The engine's state: the shards, and the replies that are kept for repeated requests.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;

use super::key_set::Keys;
use super::requests::RequestWindow;
use super::shard::Shard;
use crate::format::{ReplyId, Version};
use crate::structures::stream::Moment;

/// Redis Cluster's number of slots.
pub const SLOTS: usize = 16384;

pub struct Engine {
    pub(super) shards: Box<[RwLock<Shard>]>,
    pub(super) requests: Mutex<RequestWindow>,
    /// The time of the last record. A key is gone exactly when its deadline is not after this.
    pub(super) time_ms: AtomicU64,
    /// The highest version of any record, which decides the rules.
    pub(super) version: AtomicU32,
    /// Every delivery before this time has been through an outage.
    pub(super) outage_ms: AtomicU64,
    /// No later than the earliest deadline or timer of any key.
    pub(super) next_deadline_ms: AtomicU64,
    /// Names an object's rows. It differs between replays, and so reaches no result.
    pub(super) next_object: AtomicU64,
    pub(super) data_bytes: AtomicU64,
    /// Set once any key has had fences, whose streams a write to it must lock too.
    pub(super) has_fences: AtomicBool,
}

/// Shard numbers, rising, which is the order in which they are locked.
pub(super) type ShardSet = SmallVec<[usize; 2]>;

impl Engine {
    pub fn new(shards: NonZeroUsize) -> Self {
        Self {
            shards: (0..shards.get()).map(|_| RwLock::default()).collect(),
            requests: Mutex::default(),
            time_ms: AtomicU64::new(0),
            version: AtomicU32::new(0),
            outage_ms: AtomicU64::new(0),
            next_deadline_ms: AtomicU64::new(u64::MAX),
            next_object: AtomicU64::new(1),
            data_bytes: AtomicU64::new(0),
            has_fences: AtomicBool::new(false),
        }
    }

    /// Takes the state that `fill` puts into an empty engine. The old state is freed first, so
    /// memory never holds both, and readers wait meanwhile.
    pub fn replace<T>(&self, fill: impl FnOnce(&Self) -> std::io::Result<T>) -> std::io::Result<T> {
        let mut guards = Vec::from_iter(self.shards.iter().map(RwLock::write));
        guards.iter_mut().for_each(|shard| **shard = Shard::default());
        let new = Self::new(NonZeroUsize::new(guards.len()).expect("there is a shard"));
        let filled = fill(&new)?;
        let Self {
            shards,
            requests,
            time_ms,
            version,
            outage_ms,
            next_deadline_ms,
            next_object,
            data_bytes,
            has_fences,
        } = new;
        guards.iter_mut().zip(shards).for_each(|(guard, shard)| **guard = shard.into_inner());
        *self.requests.lock() = requests.into_inner();
        self.time_ms.store(time_ms.into_inner(), Ordering::SeqCst);
        self.next_deadline_ms.store(next_deadline_ms.into_inner(), Ordering::Relaxed);
        self.version.store(version.into_inner(), Ordering::Relaxed);
        self.outage_ms.store(outage_ms.into_inner(), Ordering::Relaxed);
        self.next_object.store(next_object.into_inner(), Ordering::Relaxed);
        self.data_bytes.store(data_bytes.into_inner(), Ordering::Relaxed);
        self.has_fences.store(has_fences.into_inner(), Ordering::Relaxed);
        Ok(filled)
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    pub fn time_ms(&self) -> u64 {
        self.time_ms.load(Ordering::SeqCst)
    }

    pub fn outage_ms(&self) -> u64 {
        self.outage_ms.load(Ordering::Relaxed)
    }

    /// Excuses every delivery so far. Only the thread that applies records may call this.
    pub fn note_outage(&self) {
        if self.moment(0).is_current() {
            self.outage_ms.store(self.time_ms() + 1, Ordering::Relaxed);
        }
    }

    pub(super) fn moment(&self, ms: u64) -> Moment {
        let version = Version::nearest(self.version.load(Ordering::Relaxed));
        Moment { ms, outage_ms: self.outage_ms(), rules: version.stream_rules() }
    }

    /// When a record will next have work to do even if it has no proposals.
    pub fn next_deadline_ms(&self) -> Option<u64> {
        Some(self.next_deadline_ms.load(Ordering::Relaxed)).filter(|&ms| ms != u64::MAX)
    }

    /// An estimate of the memory that keys and values hold.
    pub fn data_bytes(&self) -> u64 {
        self.data_bytes.load(Ordering::Relaxed)
    }

    /// The last reply that must leave the request window for the rest to fit this size.
    pub fn request_window_excess(&self, bytes_max: u64) -> Option<ReplyId> {
        self.requests.lock().excess(bytes_max)
    }

    pub(super) fn shard_of(&self, key: &str) -> usize {
        usize::from(slot(key)) % self.shards.len()
    }

    /// Whether any key's deadline or timer may have come.
    pub(super) fn has_due_work(&self) -> bool {
        self.next_deadline_ms.load(Ordering::Relaxed) <= self.time_ms()
    }

    pub(super) fn shards_of(&self, keys: &Keys) -> ShardSet {
        if keys.access_to_everything().is_some() {
            return (0..self.shards.len()).collect();
        }
        let mut shards: ShardSet = keys.iter().map(|key| self.shard_of(key)).collect();
        shards.sort_unstable();
        shards.dedup();
        shards
    }
}

/// A key's slot in Redis Cluster: a hash of the key, or of its first `{tag}` if that is not empty.
pub fn slot(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    let hashed = tag.map(|(tag, _)| tag).filter(|tag| !tag.is_empty());
    crc16::State::<crc16::XMODEM>::calculate(hashed.unwrap_or(key).as_bytes()) % SLOTS as u16
}

#[cfg(test)]
mod tests {
    #[test]
    fn slots_are_those_of_redis_cluster() {
        let keys = ["123456789", "foo", "{foo}bar", "a{foo}{b}", "foo{}{bar}", "foo{{bar}}", ""];
        assert_eq!(keys.map(super::slot), [12739, 12182, 12182, 12182, 8363, 4015, 0]);
    }
}
