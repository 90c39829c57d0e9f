//! The groups that most need attention.
//!
//! Exact figures can read the disk. So the groups are chosen by estimates, and then put in order by
//! their exact figures.

use std::cmp::Reverse;

use compact_str::CompactString;
use foldhash::HashSet;
use itertools::Itertools;

use super::viewer::Viewer;
use super::walk::{self, Top};
use crate::api::*;
use crate::engine::engine::Engine;
use crate::engine::stream::info::{consumer_info, group_info};
use crate::engine::stream::{Connected, LetterCounts, group_hash};
use crate::engine::value::Value;
use crate::structures::stream::{Allowance, Consumer, Direction, EntryId, Group, Stream};

const CONSUMERS: usize = 8;
/// An entry that is still unacknowledged at this age is a sign of trouble.
const OVERDUE_MS: u64 = 60_000;
/// The choice of groups goes by the dead letters in this many streams.
const DEAD_LETTER_KEYS_MAX: usize = 4096;

#[derive(Eq, Ord, PartialEq, PartialOrd)]
struct Urgency {
    needs_attention: bool,
    unfinished: u64,
}

impl Urgency {
    fn new(backlog: u64, oldest_age_ms: u64, dead_letters: u64) -> Self {
        Self {
            needs_attention: dead_letters > 0 || oldest_age_ms >= OVERDUE_MS,
            unfinished: backlog.saturating_add(dead_letters),
        }
    }

    fn of(overview: &GroupOverview) -> Self {
        let group = overview.group.as_ref().expect("`describe` sets it");
        let age_ms = overview.oldest_age().and_then(time::duration_ms).unwrap_or(0) as u64;
        Self::new(group.lag().saturating_add(group.pending()), age_ms, group.waiting_dead_letters())
    }
}

/// Also returns how many groups there are.
pub fn most_urgent(engine: &Engine, count: usize, viewer: &Viewer) -> (Vec<GroupOverview>, u64) {
    let mut letters = LetterCounts::new(engine, viewer.letter_cache);
    if count > 0 {
        letters.include(dead_letter_keys(engine, viewer).iter().map(CompactString::as_str));
    }
    let mut chosen = Top::<_, [CompactString; 2]>::new(count);
    let mut group_count = 0;
    walk_groups(engine, viewer, |key, stream, name, group| {
        let dead_letter_key = group.policy().and_then(|it| it.dead_letter_key.as_deref());
        let waiting = dead_letter_key.map_or(0, |it| letters.waiting(it, group_hash(key, name)));
        chosen.offer(estimate(stream, group, waiting, viewer.now_ms), || [key.into(), name.into()]);
        group_count += 1;
    });

    let chosen = chosen.into_sorted().collect_vec();
    let hashes = chosen.iter().map(|[key, name]| group_hash(key, name)).collect_vec();
    let connected = (viewer.connected)(&hashes);
    let described = chosen.iter().filter_map(|[key, name]| {
        engine.look_at(key, |object| {
            let Value::Stream(stream) = &object.value else { return None };
            describe(key, stream, name, &connected, viewer.now_ms)
        })
    });
    let mut groups = described.collect_vec();
    let infos = groups.iter_mut().filter_map(|it| Some((it.key.as_str(), it.group.as_mut()?)));
    letters.fill_in(infos.collect(), viewer.may_count);
    sort_by_urgency(&mut groups);
    (groups, group_count)
}

/// It also says which need attention, so their dead letters must have been counted.
pub fn sort_by_urgency(groups: &mut [GroupOverview]) {
    for group in groups.iter_mut() {
        group.needs_attention = Urgency::of(group).needs_attention;
    }
    groups.sort_by_key(|group| Reverse(Urgency::of(group)));
}

fn walk_groups(
    engine: &Engine,
    viewer: &Viewer,
    mut visit: impl FnMut(&str, &Stream, &str, &Group),
) {
    walk::grouped_streams(engine, |key, stream| {
        if (viewer.shows)(key) {
            for (name, group) in stream.groups().iter_from("") {
                visit(key, stream, name, group);
            }
        }
    });
}

/// Those of the groups that have ever given up on an entry.
fn dead_letter_keys(engine: &Engine, viewer: &Viewer) -> HashSet<CompactString> {
    let mut keys = HashSet::default();
    walk_groups(engine, viewer, |_, _, _, group| {
        if let Some(key) = group.policy().and_then(|it| it.dead_letter_key.as_ref())
            && group.dead_letters() > 0
            && keys.len() < DEAD_LETTER_KEYS_MAX
            && (viewer.may_count)(key)
        {
            keys.insert(key.clone());
        }
    });
    keys
}

/// It takes no I/O, and the next entry to be delivered for as old as the last that was.
fn estimate(stream: &Stream, group: &Group, dead_letters: u64, now_ms: u64) -> Urgency {
    let last_delivered = group.progress().last_delivered;
    let lag = stream.entries().guess_after(last_delivered);
    let next = last_delivered.next().max(stream.entries().first_id()).filter(|_| lag > 0);
    let oldest = group.pending().first_from(EntryId::MIN).into_iter().chain(next).min();
    let age_ms = oldest.map_or(0, |id| now_ms.saturating_sub(stream.timeline().time_of(id)));
    Urgency::new(lag + group.pending().len(), age_ms, dead_letters)
}

fn describe(
    key: &str,
    stream: &Stream,
    name: &str,
    connected: &Connected,
    now_ms: u64,
) -> Option<GroupOverview> {
    let group = stream.groups().get(name)?;
    let hash = group_hash(key, name);
    let age = |id| time::duration(now_ms.saturating_sub(stream.timeline().time_of(id)));
    let rank = |&(slot, consumer): &(_, &Consumer)| {
        let held = group.pending().held_by(slot).count();
        (held, connected.has(hash, &consumer.name), consumer.seen_ms, Reverse(slot))
    };
    let consumers = group.consumers_from("").k_largest_by_key(CONSUMERS, rank).map(|it| {
        let connected = Some(connected.has(hash, &it.1.name));
        ConsumerInfo { connected, ..consumer_info(group, it, now_ms) }
    });
    let is_active = |(_, consumer): &(_, &Consumer)| {
        now_ms.saturating_sub(consumer.seen_ms) < ACTIVE_MS || connected.has(hash, &consumer.name)
    };
    let mut info = group_info(stream, (name, group)).ok()?;
    connected.fill_in(key, &mut info);
    Some(GroupOverview {
        key: key.into(),
        group: Some(info),
        oldest_pending_age: group.pending().first_from(EntryId::MIN).map(age),
        consumers: consumers.collect(),
        lag_age: next_to_deliver(stream, group).map(age),
        needs_attention: false,
        active_consumers: Some(group.consumers_from("").filter(is_active).count() as u64),
    })
}

fn next_to_deliver(stream: &Stream, group: &Group) -> Option<EntryId> {
    let ids = group.progress().last_delivered.next()?..=EntryId::MAX;
    let mut nothing = Allowance { entries: 0, bytes: 0 };
    stream.entries().select(ids, Direction::Forward, &mut nothing).ok()?.next
}
