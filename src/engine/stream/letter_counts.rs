//! How many dead letters each group has waiting.
//!
//! A dead-letter stream is a plain stream: groups can share it, and anyone can add to it, trim it or
//! delete from it. So no write keeps a count. A read finds it from the letters' labels.
//!
//! **Layout.** The counts of each segment are cached under its summary, which any change to it alters.
//!
//! **Costs.** A lookup for each segment, and a read of those that have changed. Both are bounded for
//! each call, which past them gives lower bounds.

use std::io;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use itertools::Itertools;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::connected::{GroupHash, group_hash};
use super::dead_letters::first_id;
use crate::api::{DeadLetterLabels, Fields, GroupInfo};
use crate::engine::engine::Engine;
use crate::engine::object::Object;
use crate::engine::value::Value;
use crate::structures::stream::{Allowance, Direction, Entries, Loader, Summary};

const READ_BYTES_MAX: u64 = 32 << 20;
const CACHE_BYTES: u64 = 8 << 20;
/// What the cache spends on a segment besides its counts.
const ITEM_BYTES: u64 = 96;
/// A call uses no more than the cache can keep, or each would read what the last one did.
const USED_BYTES_MAX: u64 = CACHE_BYTES / 4 * 3;

type SegmentCounts = Arc<[(GroupHash, u64)]>;

fn weight(counts: &SegmentCounts) -> u64 {
    ITEM_BYTES + size_of_val(&**counts) as u64
}

#[derive(Clone)]
struct BySize;

impl Weighter<u128, SegmentCounts> for BySize {
    fn weight(&self, _: &u128, counts: &SegmentCounts) -> u64 {
        weight(counts)
    }
}

/// What a node remembers between calls.
pub struct LetterCache(Cache<u128, SegmentCounts, BySize>);

impl Default for LetterCache {
    fn default() -> Self {
        Self(Cache::with_weighter((CACHE_BYTES / ITEM_BYTES) as usize, CACHE_BYTES, BySize))
    }
}

#[derive(Default)]
struct StreamCounts {
    by_group: HashMap<GroupHash, u64>,
    is_partial: bool,
}

/// The counts that one call has taken. It blocks, and needs a tokio runtime at hand.
pub struct LetterCounts<'a> {
    engine: &'a Engine,
    cache: &'a LetterCache,
    by_stream: HashMap<CompactString, StreamCounts>,
    read_bytes: u64,
    used_bytes: u64,
}

impl<'a> LetterCounts<'a> {
    pub fn new(engine: &'a Engine, cache: &'a LetterCache) -> Self {
        Self { engine, cache, by_stream: HashMap::default(), read_bytes: 0, used_bytes: 0 }
    }

    /// Counts the letters of these streams. Small ones go first, so that a large one cannot starve them.
    pub fn include<'k>(&mut self, keys: impl Iterator<Item = &'k str>) {
        let engine = self.engine;
        let bytes = |key: &&str| engine.look_at(key, |it| Some(entries_of(it)?.bytes()));
        let new = keys.unique().filter(|&key| !self.by_stream.contains_key(key));
        for key in new.sorted_by_cached_key(bytes) {
            let counts = engine.look_at(key, |object| self.count_stream(object));
            self.by_stream.insert(key.into(), counts.unwrap_or_default());
        }
    }

    /// 0 if the dead-letter stream has not been included.
    pub fn waiting(&self, dead_letter_key: &str, group: GroupHash) -> u64 {
        let counts = self.by_stream.get(dead_letter_key);
        counts.and_then(|it| it.by_group.get(&group)).copied().unwrap_or(0)
    }

    /// Sets the waiting dead letters of groups, each of which comes with its stream's key.
    pub fn fill_in(
        &mut self,
        mut groups: Vec<(&str, &mut GroupInfo)>,
        may_count: impl Fn(&str) -> bool,
    ) {
        groups.retain(|(_, group)| group.dead_letter_key().is_some_and(&may_count));
        self.include(groups.iter().filter_map(|(_, group)| group.dead_letter_key()));
        for (key, group) in groups {
            let dead_letter_key = group.dead_letter_key().expect("the others were dropped");
            let waiting = self.waiting(dead_letter_key, group_hash(key, &group.name));
            group.waiting_dead_letters_is_lower_bound = self.by_stream[dead_letter_key].is_partial;
            group.waiting_dead_letters = Some(waiting);
        }
    }

    fn count_stream(&mut self, object: &Object) -> Option<StreamCounts> {
        let entries = entries_of(object)?;
        let mut total = StreamCounts::default();
        for summary in entries.summaries() {
            if self.used_bytes >= USED_BYTES_MAX {
                total.is_partial = true;
                break;
            }
            let counts = self.counts_of(object, entries, summary);
            self.used_bytes += counts.as_ref().map_or(ITEM_BYTES, weight);
            total.is_partial |= counts.is_none();
            for &(group, count) in counts.as_deref().unwrap_or_default() {
                *total.by_group.entry(group).or_default() += count;
            }
        }
        Some(total)
    }

    /// `None` if the call may read no more, or the segment is damaged.
    fn counts_of(
        &mut self,
        object: &Object,
        entries: &Entries,
        summary: &Summary,
    ) -> Option<SegmentCounts> {
        let name = segment_name(object, summary);
        if let Some(counts) = self.cache.0.get(&name) {
            return Some(counts);
        }
        if self.read_bytes >= READ_BYTES_MAX {
            return None;
        }
        self.read_bytes += u64::from(summary.bytes);
        let counts = count_segment(entries, summary).ok()?;
        self.cache.0.insert(name, counts.clone());
        Some(counts)
    }
}

fn entries_of(object: &Object) -> Option<&Entries> {
    if let Value::Stream(stream) = &object.value { Some(stream.entries()) } else { None }
}

fn segment_name(object: &Object, summary: &Summary) -> u128 {
    let &Summary { number, first, last, len, bytes, .. } = summary;
    let numbers = [
        [xxh3_64(object.key.as_bytes()), object.id, number],
        [first.ms, first.seq, len.into()],
        [last.ms, last.seq, bytes.into()],
    ];
    xxh3_128(numbers.map(|row| row.map(u64::to_le_bytes)).as_flattened().as_flattened())
}

fn count_segment(entries: &Entries, summary: &Summary) -> io::Result<SegmentCounts> {
    let mut allowance = Allowance::UNLIMITED;
    let letters =
        entries.select(summary.first..=summary.last, Direction::Forward, &mut allowance)?;
    let mut loader = Loader::default();
    let mut counts = HashMap::<GroupHash, u64>::default();
    for letter in letters.entries {
        let fields = Fields::from_bytes(loader.load(letter)?);
        if let Some((_, labels)) = DeadLetterLabels::split(&fields)
            && first_id(&labels).is_some()
        {
            *counts.entry(group_hash(labels.key, labels.group)).or_default() += 1;
        }
    }
    Ok(counts.into_iter().collect())
}
