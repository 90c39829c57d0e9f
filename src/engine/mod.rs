//! The keyspace, in shards, and the commands that read and change it.
//!
//! Writes come only from [`Engine::apply`], one log record at a time, and depend on nothing but the
//! state and the record. Reads come from any thread, and lock only the shards of their keys.
//!
//! - `handler`: what every command implements. `dispatch` and `batch` build on it.
//! - `keys`, `bitmap`, `hyperloglog`, `geo` and `stream`: the commands.
//! - `shard`, `value` and `context`: the state, and a command's view of it.
//! - `apply`, `read` and `requests`: running commands, and running them once.
//! - `chores`: what happens as time passes. `roster`: what a cluster keeps here.
//! - `reach` and `overview`: what access checks and metrics ask of the state.
//! - `checkpoint`: the state as rows, both ways.

mod apply;
mod batch;
mod bitmap;
mod check;
pub mod checkpoint;
mod chores;
mod context;
mod dispatch;
mod geo;
mod handler;
mod hyperloglog;
mod keys;
mod overview;
mod reach;
mod read;
mod requests;
mod roster;
mod shard;
pub mod stream;
mod value;

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;

pub use apply::{Applied, ENVELOPE_VERSION};
pub use check::{NAME_BYTES_MAX, duration_ms, limit_or};
pub use context::Context;
pub use dispatch::Answer;
pub use handler::{Effect, Handler, Keys, Outcome, validate};
pub use reach::Reach;
pub use read::{Patience, Unready};
use requests::RequestWindow;
use shard::Shard;
pub use shard::Touched;

use crate::api::internal::Roster;

/// Redis Cluster's number of slots.
pub const SLOTS: usize = 16384;

pub struct Engine {
    shards: Box<[RwLock<Shard>]>,
    requests: Mutex<RequestWindow>,
    roster: Mutex<Roster>,
    /// The time of the last record. A key is gone exactly when its deadline is not after this.
    time_ms: AtomicU64,
    /// No later than the earliest deadline or chore of any key.
    next_deadline_ms: AtomicU64,
    /// Names an object's rows. It differs between replays, and so reaches no result.
    next_object: AtomicU64,
    data_bytes: AtomicU64,
    /// Set once any key has had fences, whose streams a write to it must lock too.
    has_links: AtomicBool,
}

/// Shard numbers, rising, which is the order in which they are locked.
type ShardSet = SmallVec<[usize; 2]>;

impl Engine {
    pub fn new(shards: NonZeroUsize) -> Self {
        Self {
            shards: (0..shards.get()).map(|_| RwLock::default()).collect(),
            requests: Mutex::default(),
            roster: Mutex::default(),
            time_ms: AtomicU64::new(0),
            next_deadline_ms: AtomicU64::new(u64::MAX),
            next_object: AtomicU64::new(1),
            data_bytes: AtomicU64::new(0),
            has_links: AtomicBool::new(false),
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
            roster,
            time_ms,
            next_deadline_ms,
            next_object,
            data_bytes,
            has_links,
        } = new;
        guards.iter_mut().zip(shards).for_each(|(guard, shard)| **guard = shard.into_inner());
        *self.requests.lock() = requests.into_inner();
        *self.roster.lock() = roster.into_inner();
        self.time_ms.store(time_ms.into_inner(), Ordering::SeqCst);
        self.next_deadline_ms.store(next_deadline_ms.into_inner(), Ordering::Relaxed);
        self.next_object.store(next_object.into_inner(), Ordering::Relaxed);
        self.data_bytes.store(data_bytes.into_inner(), Ordering::Relaxed);
        self.has_links.store(has_links.into_inner(), Ordering::Relaxed);
        Ok(filled)
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    pub fn time_ms(&self) -> u64 {
        self.time_ms.load(Ordering::SeqCst)
    }

    /// When a record will next have work to do even if it has no proposals.
    pub fn next_deadline_ms(&self) -> Option<u64> {
        Some(self.next_deadline_ms.load(Ordering::Relaxed)).filter(|&ms| ms != u64::MAX)
    }

    /// An estimate of the memory that keys and values hold.
    pub fn data_bytes(&self) -> u64 {
        self.data_bytes.load(Ordering::Relaxed)
    }

    fn shard_of(&self, key: &str) -> usize {
        usize::from(slot(key)) % self.shards.len()
    }

    fn shards_of(&self, keys: &Keys) -> ShardSet {
        if keys.is_everything() {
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
