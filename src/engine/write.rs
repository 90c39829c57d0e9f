//! Locking the shards of a write, and accounting for what it changed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use compact_str::CompactString;
use itertools::Itertools;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::context::{Context, Locked};
use super::job::{Step, WriteResult};
use super::key_set::{Access, Indirect, Keys};
use super::keyspace::{Keyspace, ShardSet};
use super::shard::{Shard, Touched};
use super::value::Value;
use crate::api::Error;
use crate::format::Slots;

/// What writes did that concerns more than their keys.
#[derive(Default)]
pub struct Effects {
    pub streams: Vec<Touched>,
    /// Keys whose waiters were passed over: a job had borrowed them, or a delivery failed.
    pub returned: Vec<CompactString>,
    /// Any key may have gone, and `streams` does not list those.
    pub has_cleared: bool,
    /// Entries that are in no record. Like a record's own, they are in memory until a checkpoint.
    pub unsaved_bytes: u64,
    /// A round has let go of its keys.
    pub has_released: bool,
    /// How long a job ran.
    pub time: Duration,
    /// What stopped the last write, if that was damage.
    pub(super) unreadable: Option<Error>,
    /// What the last step left for jobs.
    pub(super) deferred: Vec<Step>,
}

impl Effects {
    pub fn after_install() -> Self {
        Self { has_cleared: true, has_released: true, ..Self::default() }
    }
}

/// What a record did apart from its jobs. Replying and waking subscribers are left to the caller.
#[derive(Default)]
pub struct Applied {
    pub effects: Effects,
    pub answers: Vec<(oneshot::Sender<WriteResult>, WriteResult)>,
}

impl Keyspace {
    /// Runs `change` on these keys at the keyspace's time. One thread at a time may call this.
    pub fn write<T>(
        &self,
        keys: &Keys,
        reply_bytes: u64,
        effects: &mut Effects,
        change: impl FnOnce(&mut Context) -> T,
    ) -> T {
        let fence_streams = self.fence_streams(keys);
        self.with_locked(
            self.shards_to_lock(keys, &fence_streams),
            &mut effects.streams,
            |shards| {
                let shards =
                    shards.into_iter().map(|(number, shard)| (number, Locked::Exclusive(shard)));
                let mut context =
                    Context::new(self, shards, keys, &fence_streams, self.time_ms(), reply_bytes);
                let is_split = self.common.slots.get() != Slots::ALL;
                let counts_before = is_split.then(|| context.key_counts());
                let result = change(&mut context);
                counts_before.inspect(|&counts| self.note_write(keys, counts, &context));
                effects.has_cleared |= context.has_cleared;
                effects.unsaved_bytes += context.unsaved_bytes;
                effects.unreadable = context.unreadable;
                result
            },
        )
    }

    /// Keeps what only a split partition needs: the steps of the last writes, and the list of outboxes.
    fn note_write(&self, keys: &Keys, counts_before: (usize, usize), context: &Context) {
        let common = &self.common;
        if context.has_cleared {
            common.last_writes.note_everything(self.step());
            common.outboxes.0.lock().clear();
        }
        if context.key_counts() != counts_before {
            common.last_writes.note_counts(self.step());
        }
        let written = keys.declared().iter().filter(|it| it.access == Access::Write);
        let appended = context.fence_streams().iter().map(CompactString::as_str);
        for key in written.map(|it| it.key).chain(appended) {
            if common.slots.get().owns(key) {
                common.last_writes.note(key, self.step());
            } else {
                self.note_outbox(key, context.value(key));
            }
        }
    }

    pub fn note_outbox(&self, key: &str, value: Option<&Value>) {
        let ids_and_len = value.and_then(|value| {
            let Value::Stream(stream) = value else { return None };
            let last = stream.marks().last_id;
            Some((stream.entries().first_id().unwrap_or(last), last, stream.entries().len()))
        });
        self.common.outboxes.note(key, ids_and_len);
    }

    /// The streams of fences that a write may append to, by itself or as it expires late members.
    pub fn appended_streams(&self, keys: &Keys) -> Vec<CompactString> {
        let late = keys.iter().filter(|key| self.has_late_members(key));
        let late = Keys::default().and("key", late, Access::Write, Indirect::Fences);
        [self.fence_streams(keys), self.fence_streams(&late)].concat()
    }

    /// Every stream that a write to the key, or its timers, can append to. `None` if there are none.
    pub fn reach_of(&self, key: &str) -> Option<Arc<[CompactString]>> {
        let shard = self.shard(key).read();
        let value = &shard.get(key)?.value;
        let streams =
            Vec::from_iter(value.fence_streams().chain(value.dead_letter_keys()).unique().cloned());
        (!streams.is_empty()).then(|| streams.into())
    }

    /// Fences stay as they are until the shards are locked, unless a job holds their key.
    pub fn fence_streams(&self, keys: &Keys) -> Vec<CompactString> {
        let mut streams = Vec::new();
        if self.common.has_fences.load(Ordering::Relaxed) {
            let fenced = keys.declared().iter().filter(|it| it.indirect.has_fences());
            for key in fenced.map(|it| it.key).unique() {
                if let Some(object) = self.shard(key).read().get(key) {
                    streams.extend(object.value.fence_streams().cloned());
                }
            }
        }
        streams
    }

    pub fn shards_to_lock(&self, keys: &Keys, fence_streams: &[CompactString]) -> ShardSet {
        let mut numbers = self.shards_of(keys);
        if !fence_streams.is_empty() {
            numbers.extend(fence_streams.iter().map(|key| self.shard_of(key)));
            numbers.sort_unstable();
            numbers.dedup();
        }
        numbers
    }

    pub fn with_locked<T>(
        &self,
        numbers: ShardSet,
        touched: &mut Vec<Touched>,
        change: impl FnOnce(SmallVec<[(usize, &mut Shard); 2]>) -> T,
    ) -> T {
        let mut guards: SmallVec<[_; 2]> =
            numbers.iter().map(|&it| self.shards[it].write()).collect();
        let shards = guards.iter_mut().map(|guard| &mut **guard);
        let result = change(numbers.into_iter().zip(shards).collect());
        for shard in &mut guards {
            // A negative growth wraps to a subtraction.
            self.data_bytes.fetch_add(shard.settle(self.stamp(), touched) as u64, Ordering::SeqCst);
            if let Some(deadline_ms) = shard.next_due_ms() {
                self.next_deadline_ms.fetch_min(deadline_ms, Ordering::Relaxed);
            }
        }
        result
    }
}
