//! Taking the log's time back, after clocks that were ahead.
//!
//! What has expired stays gone. Times that the server noted for itself come back with the log's.
//! Deadlines of keys and members, and the times of delayed entries, stay as they are: a caller may
//! have named them, and nothing must go or come early.
//!
//! It looks at every key, one shard at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::engine::Engine;
use super::keyspace::ShardSet;
use super::shard::{Shard, Touched};
use super::value::Value;
use crate::structures::rewind::Rewind;

impl Engine {
    /// Returns the streams that changed. No write may be in progress.
    pub fn rewind(&self, to_ms: u64) -> Vec<Touched> {
        let rewind = Rewind { from_ms: self.time_ms(), to_ms };
        let mut touched = Vec::new();
        if to_ms >= rewind.from_ms {
            return touched;
        }
        for number in 0..self.keyspace.shards.len() {
            self.keyspace.with_locked(
                ShardSet::from_slice(&[number]),
                &mut touched,
                |mut shards| {
                    rewind_shard(shards[0].1, rewind);
                },
            );
        }

        // Only now, since a reader would otherwise see keys that had expired.
        self.keyspace.time_ms.store(to_ms, Ordering::SeqCst);
        self.requests.note_rewind(rewind.from_ms - to_ms);
        // A delivery whose deadline was cut short is not its entry's fault.
        self.note_outage();
        touched
    }
}

fn rewind_shard(shard: &mut Shard, rewind: Rewind) {
    shard.sweep(rewind.from_ms, usize::MAX, |_| false);
    let has_times =
        |value: &Value| matches!(value, Value::Stream(_)) || value.next_due_ms().is_some();
    let timed = shard.scan_from(0).filter(|(_, object)| has_times(&object.value));
    for key in Vec::from_iter(timed.map(|(_, object)| object.key.clone())) {
        match shard.get_mut(&key).map(|object| &mut object.value) {
            Some(Value::Stream(stream)) => Arc::make_mut(stream).rewind(rewind),
            Some(Value::Geo(set)) => Arc::make_mut(set).rewind(rewind),
            _ => {}
        }
    }
}
