//! Locking the shards of a write, and accounting for what it changed.

use std::sync::atomic::Ordering;

use compact_str::CompactString;
use itertools::Itertools;
use smallvec::SmallVec;

use super::context::{Context, Locked};
use super::key_set::Keys;
use super::keyspace::{Engine, ShardSet};
use super::shard::{Shard, Touched};

impl Engine {
    /// Runs `change` on these keys at the log's time, and adds the streams that it changed to
    /// `touched`. Only the thread that applies records may call this.
    pub(super) fn write<T>(
        &self,
        keys: &Keys,
        reply_bytes: u64,
        touched: &mut Vec<Touched>,
        change: impl FnOnce(&mut Context) -> T,
    ) -> T {
        let fence_streams = self.fence_streams(keys);
        self.with_locked(self.shards_to_lock(keys, &fence_streams), touched, |shards| {
            let shards =
                shards.into_iter().map(|(number, shard)| (number, Locked::Exclusive(shard)));
            change(&mut Context::new(
                self,
                shards,
                keys,
                &fence_streams,
                self.time_ms(),
                reply_bytes,
            ))
        })
    }

    /// Only this thread changes fences, so they stay as they are until the shards are locked.
    pub(super) fn fence_streams(&self, keys: &Keys) -> Vec<CompactString> {
        let mut streams = Vec::new();
        if self.has_fences.load(Ordering::Relaxed) {
            let fenced = keys.declared().iter().filter(|it| it.indirect.has_fences());
            for key in fenced.map(|it| it.key).unique() {
                if let Some(object) = self.shards[self.shard_of(key)].read().get(key) {
                    streams.extend(object.value.fence_streams().cloned());
                }
            }
        }
        streams
    }

    pub(super) fn shards_to_lock(&self, keys: &Keys, fence_streams: &[CompactString]) -> ShardSet {
        let mut numbers = self.shards_of(keys);
        if !fence_streams.is_empty() {
            numbers.extend(fence_streams.iter().map(|key| self.shard_of(key)));
            numbers.sort_unstable();
            numbers.dedup();
        }
        numbers
    }

    pub(super) fn with_locked<T>(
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
            self.data_bytes.fetch_add(shard.settle(touched) as u64, Ordering::Relaxed);
            if let Some(deadline_ms) = shard.next_due_ms() {
                self.next_deadline_ms.fetch_min(deadline_ms, Ordering::Relaxed);
            }
        }
        result
    }
}
