//! Keys in shards, at the time and under the rules of a record.
//!
//! The engine has one keyspace for all its keys. A job or a long read has a private one, with only
//! its own keys, so the same code runs a command in either.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use parking_lot::RwLock;
use smallvec::SmallVec;

use super::changes::Epoch;
use super::held_keys::HeldKeys;
use super::key_set::Keys;
use super::last_writes::LastWrites;
use super::mailboxes::{Inboxes, Outboxes};
use super::object::Stamp;
use super::shard::Shard;
use super::slots::{OwnSlots, slot};
use crate::format::Version;
use crate::structures::stream::Moment;

pub struct Keyspace {
    pub shards: Box<[RwLock<Shard>]>,
    /// The time of the last record. A key is gone exactly when its deadline is not after this.
    pub time_ms: AtomicU64,
    /// The highest version of any record, which decides the rules.
    pub version: AtomicU32,
    /// How many steps of records there have been since the first version.
    pub step: AtomicU64,
    /// The step that revisions are made from, if that is another. A part gives those that its try gave.
    pub revision_step: Option<u64>,
    pub held: HeldKeys,
    /// Every delivery before this time has been through an outage.
    pub outage_ms: AtomicU64,
    /// How long replies are kept for repeats. Each record sets it.
    pub request_window_ms: AtomicU64,
    /// No later than the earliest deadline or timer of any key.
    pub next_deadline_ms: AtomicU64,
    pub data_bytes: AtomicU64,
    /// Private keyspaces share it.
    pub common: Arc<Common>,
}

#[derive(Default)]
pub struct Common {
    /// The highest ID that an object has had.
    pub last_object: AtomicU64,
    /// Set once any key has had fences, whose streams a write to it must lock too.
    pub has_fences: AtomicBool,
    pub slots: OwnSlots,
    pub last_writes: LastWrites,
    pub outboxes: Outboxes,
    pub inboxes: Inboxes,
}

/// The objects that a split gives to the new partition.
pub struct Handover {
    pub(super) shards: Vec<Shard>,
    pub(super) last_object: u64,
    pub(super) has_fences: bool,
}

/// Shard numbers, rising, which is the order in which they are locked.
pub type ShardSet = SmallVec<[usize; 2]>;

impl Keyspace {
    pub fn new(shards: NonZeroUsize) -> Self {
        Self {
            shards: (0..shards.get()).map(|_| RwLock::default()).collect(),
            time_ms: AtomicU64::new(0),
            version: AtomicU32::new(0),
            step: AtomicU64::new(0),
            revision_step: None,
            held: HeldKeys::default(),
            outage_ms: AtomicU64::new(0),
            request_window_ms: AtomicU64::new(0),
            next_deadline_ms: AtomicU64::new(u64::MAX),
            data_bytes: AtomicU64::new(0),
            common: Arc::default(),
        }
    }

    /// An empty keyspace of one shard, which stays at this one's present time and rules.
    pub fn private(&self) -> Self {
        Self {
            shards: Box::new([RwLock::default()]),
            time_ms: self.time_ms().into(),
            version: self.version.load(Ordering::Relaxed).into(),
            step: self.step().into(),
            revision_step: None,
            held: HeldKeys::default(),
            outage_ms: self.outage_ms().into(),
            request_window_ms: self.request_window_ms().into(),
            next_deadline_ms: AtomicU64::new(0),
            data_bytes: AtomicU64::new(0),
            common: self.common.clone(),
        }
    }

    /// The one shard of a private keyspace.
    pub fn own_shard(&mut self) -> &mut Shard {
        self.shards[0].get_mut()
    }

    /// Takes the state of the keyspace that `load` makes. The old state is freed first, so memory
    /// never holds both, and readers wait meanwhile.
    pub fn replace<E>(&self, load: impl FnOnce(NonZeroUsize) -> Result<Self, E>) -> Result<(), E> {
        let mut guards = Vec::from_iter(self.shards.iter().map(RwLock::write));
        guards.iter_mut().for_each(|shard| **shard = Shard::default());
        let Self {
            shards,
            time_ms,
            version,
            step,
            outage_ms,
            next_deadline_ms,
            data_bytes,
            common,
            ..
        } = load(NonZeroUsize::new(guards.len()).expect("there is a shard"))?;
        guards.iter_mut().zip(shards).for_each(|(guard, shard)| **guard = shard.into_inner());
        self.time_ms.store(time_ms.into_inner(), Ordering::SeqCst);
        self.next_deadline_ms.store(next_deadline_ms.into_inner(), Ordering::Relaxed);
        self.version.store(version.into_inner(), Ordering::Relaxed);
        self.step.store(step.into_inner(), Ordering::Relaxed);
        self.outage_ms.store(outage_ms.into_inner(), Ordering::Relaxed);
        self.data_bytes.store(data_bytes.into_inner(), Ordering::Relaxed);
        let Common { last_object, has_fences, slots, outboxes, .. } = &*common;
        self.common.slots.set(slots.get());
        self.common.last_writes.note_everything(self.step());
        *self.common.outboxes.0.lock() = std::mem::take(&mut outboxes.0.lock());
        self.common.last_object.store(last_object.load(Ordering::Relaxed), Ordering::Relaxed);
        self.common.has_fences.store(has_fences.load(Ordering::Relaxed), Ordering::Relaxed);
        Ok(())
    }

    pub fn time_ms(&self) -> u64 {
        self.time_ms.load(Ordering::SeqCst)
    }

    pub fn step(&self) -> u64 {
        self.step.load(Ordering::Relaxed)
    }

    pub fn stamp(&self) -> Stamp {
        Stamp {
            step: self.revision_step.unwrap_or_else(|| self.step()),
            time_ms: self.time_ms(),
            part: 0,
        }
    }

    pub fn outage_ms(&self) -> u64 {
        self.outage_ms.load(Ordering::Relaxed)
    }

    pub fn request_window_ms(&self) -> u64 {
        self.request_window_ms.load(Ordering::Relaxed)
    }

    pub fn set_request_window_ms(&self, ms: u64) {
        self.request_window_ms.store(ms, Ordering::Relaxed);
    }

    pub fn epoch(&self) -> Epoch {
        self.shards[0].read().epoch
    }

    pub fn version(&self) -> Version {
        Version::nearest(self.version.load(Ordering::Relaxed))
    }

    pub fn moment(&self, ms: u64) -> Moment {
        Moment { ms, outage_ms: self.outage_ms(), rules: self.version().stream_rules() }
    }

    pub fn shard(&self, key: &str) -> &RwLock<Shard> {
        &self.shards[self.shard_of(key)]
    }

    pub fn shard_of(&self, key: &str) -> usize {
        if self.shards.len() == 1 { 0 } else { usize::from(slot(key)) % self.shards.len() }
    }

    /// Whether any key's deadline or timer may have come.
    pub fn has_due_work(&self) -> bool {
        self.next_deadline_ms.load(Ordering::Relaxed) <= self.time_ms()
    }

    pub fn shards_of(&self, keys: &Keys) -> ShardSet {
        if keys.access_to_everything().is_some() {
            return (0..self.shards.len()).collect();
        }
        let mut shards: ShardSet = keys.iter().map(|key| self.shard_of(key)).collect();
        shards.sort_unstable();
        shards.dedup();
        shards
    }
}
