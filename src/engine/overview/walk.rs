//! Looking at many keys. A walk lets go of its lock after every few.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tokio::runtime::Handle;

use crate::engine::engine::Engine;
use crate::engine::key_set::Keys;
use crate::engine::object::Object;
use crate::engine::read::MayBlock;
use crate::engine::shard::Shard;
use crate::engine::value::Value;
use crate::structures::stream::Stream;

const KEYS_LOOKED_AT: usize = 1 << 20;
const KEYS_PER_LOCK: usize = 256;

type Objects<'a> = Box<dyn Iterator<Item = (u64, &'a Object)> + 'a>;

/// The greatest few of what it is shown.
pub struct Top<Score, T> {
    kept: BinaryHeap<Reverse<(Score, Reverse<T>)>>,
    count: usize,
}

impl<Score: Ord, T: Ord> Top<Score, T> {
    pub fn new(count: usize) -> Self {
        Self { kept: BinaryHeap::new(), count }
    }

    pub fn offer(&mut self, score: Score, item: impl FnOnce() -> T) {
        if self.kept.len() < self.count || self.kept.peek().is_some_and(|least| least.0.0 < score) {
            self.kept.push(Reverse((score, Reverse(item()))));
        }
        if self.kept.len() > self.count {
            self.kept.pop();
        }
    }

    /// Those with one score come in their own order.
    pub fn into_sorted(self) -> impl Iterator<Item = T> {
        self.kept.into_sorted_vec().into_iter().map(|Reverse((_, Reverse(item)))| item)
    }
}

impl Engine {
    /// Shows `look` a key with no lock held, once any job on it has ended.
    pub(in crate::engine) fn look_at<T>(
        &self,
        key: &str,
        look: impl FnOnce(&Object) -> Option<T>,
    ) -> Option<T> {
        let pinning = self.pin(&[key.into()], MayBlock::Yes).ok()?;
        let pinned = Handle::current().block_on(pinning.finish()).ok()?;
        pinned.inspect(&Keys::read(key), |context| look(context.object(key)?))
    }
}

/// Returns false if there are too many keys, and some were left out.
pub fn keys(engine: &Engine, visit: impl FnMut(&Object)) -> bool {
    let per_shard = KEYS_LOOKED_AT / engine.shard_count();
    walk(engine, |shard, from| Box::new(shard.scan_from(from)), per_shard, visit)
}

/// Every stream that has had a group.
pub fn grouped_streams(engine: &Engine, mut visit: impl FnMut(&str, &Stream)) {
    let visit = |object: &Object| {
        if let Value::Stream(stream) = &object.value {
            visit(&object.key, stream);
        }
    };
    walk(engine, |shard, from| Box::new(shard.grouped_from(from)), usize::MAX, visit);
}

fn walk(
    engine: &Engine,
    objects_from: fn(&Shard, u64) -> Objects,
    per_shard: usize,
    mut visit: impl FnMut(&Object),
) -> bool {
    let mut is_whole = true;
    let mut lent = Vec::new();
    for shard in &engine.keyspace.shards {
        let mut next = Some(0);
        for _ in 0..per_shard.div_ceil(KEYS_PER_LOCK) {
            let Some(from) = next else { break };
            let shard = shard.read();
            let mut objects = objects_from(&shard, from);
            let chunk = objects.by_ref().take(KEYS_PER_LOCK).map(|(_, object)| object);
            let is_shown =
                |it: &&Object| it.is_alive_at(engine.time_ms()) && engine.slots().owns(&it.key);
            for object in chunk.filter(is_shown) {
                if object.is_stand_in { lent.push(object.key.clone()) } else { visit(object) }
            }
            next = objects.next().map(|(hash, _)| hash);
        }
        is_whole &= next.is_none();
    }
    for key in lent {
        engine.look_at(&key, |object| {
            visit(object);
            Some(())
        });
    }
    is_whole
}
