//! The largest keys and the slowest groups. A walk lets go of its lock after every few keys.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use compact_str::CompactString;
use prost::Message;
use tokio::runtime::Handle;

use super::object::Object;
use super::shard::Shard;
use super::stream::info::{consumer_info, group_info};
use super::value::Value;
use super::{Engine, Keys, MayBlock, Pinned};
use crate::api::*;

const KEYS_MAX: u32 = 100;
const GROUPS_MAX: u32 = 1000;
const CONSUMERS: usize = 8;
const KEYS_LOOKED_AT: usize = 1 << 20;
const KEYS_PER_LOCK: usize = 256;
const REPLY_BYTES: usize = 1 << 20;

type Objects<'a> = Box<dyn Iterator<Item = (u64, &'a Object)> + 'a>;

/// The greatest few of what it is shown.
struct Top<T>(BinaryHeap<Reverse<(u64, T)>>, usize);

impl<T: Ord> Top<T> {
    fn offer(&mut self, score: u64, item: impl FnOnce() -> T) {
        if self.0.len() < self.1 || self.0.peek().is_some_and(|least| least.0.0 < score) {
            self.0.push(Reverse((score, item())));
        }
        if self.0.len() > self.1 {
            self.0.pop();
        }
    }

    fn into_sorted(self) -> impl Iterator<Item = T> {
        self.0.into_sorted_vec().into_iter().map(|Reverse((_, item))| item)
    }
}

impl Engine {
    /// It blocks, and needs a tokio runtime at hand.
    pub fn overview(
        &self,
        request: OverviewRequest,
        now_ms: u64,
        shows: impl Fn(&str) -> bool,
    ) -> Result<OverviewResponse> {
        for (field, asked, limit) in
            [("keys", request.keys, KEYS_MAX), ("groups", request.groups, GROUPS_MAX)]
        {
            if asked > limit {
                return Err(Reason::TooLarge.error(format!("{field} is over the limit of {limit}")));
            }
        }
        let mut response = OverviewResponse::default();
        if request.keys > 0 {
            self.add_keys(&mut response, request.keys as usize, &shows);
        }
        self.add_groups(&mut response, request.groups as usize, now_ms, &shows);
        Ok(response)
    }

    fn add_keys(
        &self,
        response: &mut OverviewResponse,
        count: usize,
        shows: &impl Fn(&str) -> bool,
    ) {
        let mut largest = Top(BinaryHeap::new(), count);
        let per_shard = KEYS_LOOKED_AT / self.keyspace.shards.len();
        response.keys_sampled = !self.walk(
            |it, from| Box::new(it.scan_from(from)),
            per_shard,
            |object| {
                let memory = object.value.heap_bytes() as u64;
                let entries = if let Value::Stream(it) = &object.value {
                    Some(it.entries().bytes())
                } else {
                    None
                };
                if shows(object.key.as_str()) {
                    let item = || {
                        (
                            object.key.as_str().to_owned(),
                            object.value.key_type().into(),
                            memory,
                            entries,
                        )
                    };
                    largest.offer(memory + entries.unwrap_or(0), item);
                }
            },
        );
        let overview = |(key, r#type, memory, entry_bytes)| KeyOverview {
            key,
            r#type,
            memory_bytes: Some(memory),
            entry_bytes,
        };
        response.keys = largest.into_sorted().map(overview).collect();
    }

    fn add_groups(
        &self,
        response: &mut OverviewResponse,
        count: usize,
        now_ms: u64,
        shows: &impl Fn(&str) -> bool,
    ) {
        let mut slowest = Top::<[CompactString; 2]>(BinaryHeap::new(), count);
        let mut seen = 0;
        self.walk(
            |it, from| Box::new(it.grouped_from(from)),
            usize::MAX,
            |object| {
                let Value::Stream(stream) = &object.value else { return };
                for (name, group) in
                    stream.groups().iter_from("").filter(|_| shows(object.key.as_str()))
                {
                    // An exact lag can read the disk, so only the chosen groups get one.
                    let lag = stream.entries().guess_after(group.progress().last_delivered);
                    slowest.offer(lag + group.pending().len(), || {
                        [object.key.as_str().into(), name.into()]
                    });
                    seen += 1;
                }
            },
        );
        let mut bytes = response.encoded_len();
        let groups = slowest
            .into_sorted()
            .filter_map(|[key, name]| self.group_overview(&key, &name, now_ms));
        response.groups.extend(groups.take_while(|group| {
            bytes += group.encoded_len();
            bytes < REPLY_BYTES
        }));
        response.group_count = Some(seen);
    }

    fn group_overview(&self, key: &str, name: &str, now_ms: u64) -> Option<GroupOverview> {
        self.pin_blocking(key)?.inspect(&Keys::read(key), |context| {
            let stream = context.stream(key).ok()??;
            let group = stream.groups().get(name)?;
            let oldest = group.pending().first_from(Default::default());
            Some(GroupOverview {
                key: key.into(),
                group: Some(group_info(stream, (name, group)).ok()?),
                oldest_pending_age: oldest
                    .map(|id| time::duration(now_ms.saturating_sub(stream.timeline().time_of(id)))),
                consumers: group
                    .consumers_from("")
                    .take(CONSUMERS)
                    .map(|it| consumer_info(group, it, now_ms))
                    .collect(),
            })
        })
    }

    fn pin_blocking(&self, key: &str) -> Option<Pinned> {
        let pinning = self.pin(&[key.into()], MayBlock::Yes).ok()?;
        Handle::current().block_on(pinning.finish()).ok()
    }

    /// Returns false if a shard had more than `per_shard` objects, and some were left out.
    fn walk(
        &self,
        objects_from: fn(&Shard, u64) -> Objects,
        per_shard: usize,
        mut visit: impl FnMut(&Object),
    ) -> bool {
        let mut is_whole = true;
        let mut lent = Vec::new();
        for shard in &self.keyspace.shards {
            let mut next = Some(0);
            for _ in 0..per_shard.div_ceil(KEYS_PER_LOCK) {
                let Some(from) = next else { break };
                let shard = shard.read();
                let mut objects = objects_from(&shard, from);
                let chunk = objects.by_ref().take(KEYS_PER_LOCK).map(|(_, object)| object);
                for object in chunk.filter(|object| object.is_alive_at(self.time_ms())) {
                    if object.is_stand_in { lent.push(object.key.clone()) } else { visit(object) }
                }
                next = objects.next().map(|(hash, _)| hash);
            }
            is_whole &= next.is_none();
        }
        for (key, pinned) in lent.iter().filter_map(|key| Some((key, self.pin_blocking(key)?))) {
            pinned.inspect(&Keys::read(key), |context| context.object(key).map(&mut visit));
        }
        is_whole
    }
}
