//! The engine's state: its keys, the jobs that hold some of them, and replies kept for repeats.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};

use super::damage::Damage;
use super::effort::Effort;
use super::growth::Grants;
use super::holds::Holds;
use super::job::Job;
use super::keyspace::Keyspace;
use super::open_rounds::OpenRounds;
use super::requests::RequestWindow;

pub struct Engine {
    pub(super) keyspace: Keyspace,
    pub(super) holds: Holds<Box<Job>>,
    pub rounds: OpenRounds,
    /// The last step that has been run or made a job.
    pub(super) ended_steps: AtomicU64,
    pub requests: RequestWindow,
    pub grants: Grants,
    pub damage: Damage,
    /// A write that takes more becomes a job.
    pub(super) short_write: Effort,
}

impl Engine {
    pub fn new(shards: NonZeroUsize, short_write: Effort) -> Self {
        Self {
            keyspace: Keyspace::new(shards),
            holds: Holds::default(),
            rounds: OpenRounds::default(),
            ended_steps: AtomicU64::new(0),
            requests: RequestWindow::default(),
            grants: Grants::default(),
            damage: Damage::default(),
            short_write,
        }
    }

    pub fn shard_count(&self) -> usize {
        self.keyspace.shards.len()
    }

    /// The time of the last record.
    pub fn time_ms(&self) -> u64 {
        self.keyspace.time_ms()
    }

    /// How many steps of records have been counted.
    pub fn steps(&self) -> u64 {
        self.keyspace.step()
    }

    pub fn ended_steps(&self) -> u64 {
        self.ended_steps.load(Ordering::SeqCst)
    }

    /// With those that have expired and are yet to be freed.
    pub fn key_count(&self) -> u64 {
        self.keyspace.shards.iter().map(|shard| shard.read().counts().0 as u64).sum()
    }

    pub fn outage_ms(&self) -> u64 {
        self.keyspace.outage_ms()
    }

    /// Excuses every delivery so far. Only the thread that applies records may call this.
    pub fn note_outage(&self) {
        if self.keyspace.moment(0).is_current() {
            self.keyspace.outage_ms.store(self.time_ms() + 1, Ordering::Relaxed);
        }
    }

    /// When a record will next have work to do even if it has no proposals.
    pub fn next_deadline_ms(&self) -> Option<u64> {
        Some(self.keyspace.next_deadline_ms.load(Ordering::Relaxed)).filter(|&ms| ms != u64::MAX)
    }

    /// An estimate of the memory that keys and values hold.
    pub fn data_bytes(&self) -> u64 {
        self.keyspace.data_bytes.load(Ordering::SeqCst) + self.rounds.bytes()
    }
}
