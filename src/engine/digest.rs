//! A hash of a part of the state, which is equal on replicas that have applied the same records.
//!
//! **Layout.** Keys go in the order of a scan. Each gives a header, and then the items of its
//! collections, in the encoding of a checkpoint's rows. A cursor can point into any collection, so a
//! large value is covered over several digests.
//!
//! **Invariants.** Nothing is hashed that depends on the shards or on when checkpoints came, such as
//! the numbers of objects, blocks and groups. A stream's entries count by their number, size and
//! ends, since hashing them would read the disk; their blocks have checksums.
//!
//! **Costs.** The audit's bytes bound the work, and each item counts for `ITEM_BYTES` more.

use std::cmp::Ordering;
use std::ops::ControlFlow::{self, Break, Continue};

use itertools::Itertools;
use prost::Message;
use xxhash_rust::xxh3::Xxh3;

use super::key_set::{Access, Keys};
use super::object::{Object, key_hash};
use super::value::Value;
use super::{Context, Engine, MayBlock};
use crate::format::*;
use crate::structures::bitmap::Bitmap;
use crate::structures::geo::GeoSet;
use crate::structures::id_map::IdMap;
use crate::structures::stream::{EntryId, Group, Handle, Header, Stream};

const ITEM_BYTES: u64 = 64;
const PAGE_BYTES: u64 = 8192;

/// With more expired keys than this still to be freed, a replica takes no digest.
const EXPIRED_KEYS_MAX: usize = 4096;

pub struct PartDigest {
    pub hash: u64,
    /// Where the next part begins. `None` after the last key.
    pub next: Option<DigestCursor>,
}

/// Within a value or a group, they are walked in this order.
#[derive(Clone, Copy)]
enum Collection {
    Pages = 1,
    Members,
    Fences,
    Delayed,
    Receipts,
    Consumers,
    Pending,
    Ids,
    Stays,
    Tombstones,
}

impl Collection {
    fn start(self) -> DigestCursor {
        DigestCursor { collection: self as u32, ..DigestCursor::default() }
    }

    fn at(self, number: u64) -> DigestCursor {
        DigestCursor { number, ..self.start() }
    }

    fn at_name(self, name: &str) -> DigestCursor {
        DigestCursor { name: name.into(), ..self.start() }
    }

    /// Where a walk from this cursor enters the collection. `None` if the cursor is past it.
    fn entry(self, from: &DigestCursor) -> Option<DigestCursor> {
        match from.collection.cmp(&(self as u32)) {
            Ordering::Less => Some(self.start()),
            Ordering::Equal => Some(from.clone()),
            Ordering::Greater => None,
        }
    }
}

/// It breaks with the place of the first item that it leaves out.
type Walked = ControlFlow<DigestCursor>;

struct Walk {
    hasher: Xxh3,
    bytes_left: u64,
}

impl Engine {
    /// No record may be applied meanwhile. `None` if the work could not be bounded, or a job holds
    /// a key of this part, or this replica is known to differ.
    pub fn digest(&self, audit: &Audit) -> Option<PartDigest> {
        let mut walk = Walk { hasher: Xxh3::new(), bytes_left: audit.bytes };
        let from = audit.from.clone().unwrap_or_default();
        let held = Vec::from_iter(self.holds.lines().held_keys().map(|key| key_hash(key)));
        let walked = self.inspect(&Keys::everything(Access::Read), MayBlock::Yes, |context| {
            walk.keys(context, &from)
        });
        let next = walked.ok()??.break_value();
        let part = from.key_hash..=next.as_ref().map_or(u64::MAX, |next| next.key_hash);
        let is_sure = !held.iter().any(|hash| part.contains(hash)) && !self.damage.has_diverged();
        is_sure.then(|| PartDigest { hash: walk.hasher.digest(), next })
    }
}

impl Walk {
    fn add(&mut self, bytes: &[u8]) {
        self.add_numbers([bytes.len() as u64]);
        self.hasher.update(bytes);
        self.bytes_left = self.bytes_left.saturating_sub(ITEM_BYTES + bytes.len() as u64);
    }

    fn add_numbers<const N: usize>(&mut self, numbers: [u64; N]) {
        self.hasher.update(numbers.map(u64::to_le_bytes).as_flattened());
    }

    fn stop_if_spent(&self, place: impl FnOnce() -> DigestCursor) -> Walked {
        if self.bytes_left == 0 { Break(place()) } else { Continue(()) }
    }

    fn keys(&mut self, context: &Context, from: &DigestCursor) -> Option<Walked> {
        self.add_numbers([context.now_ms()]);
        let by_shard = context.shards().map(|shard| shard.scan_from(from.key_hash));
        let by_hash = by_shard.kmerge_by(|a, b| a.0 < b.0).chunk_by(|&(hash, _)| hash);
        let mut expired = 0;
        for (key_hash, colliding) in &by_hash {
            for object in colliding.map(|(_, object)| object).sorted_by_key(|it| it.key.as_str()) {
                if !object.is_alive_at(context.now_ms()) && !object.is_hidden {
                    expired += 1;
                    if expired > EXPIRED_KEYS_MAX {
                        return None;
                    }
                    continue;
                }
                let walked = match (key_hash, object.key.as_str()).cmp(&(from.key_hash, &from.key))
                {
                    Ordering::Less => continue,
                    Ordering::Equal => self.object(object, from),
                    Ordering::Greater => self.object(object, &DigestCursor::default()),
                };
                if let Break(within) = walked {
                    return Some(Break(DigestCursor {
                        key_hash,
                        key: object.key.as_str().into(),
                        ..within
                    }));
                }
            }
        }
        Some(Continue(()))
    }

    fn object(&mut self, object: &Object, from: &DigestCursor) -> Walked {
        self.stop_if_spent(DigestCursor::default)?;
        let header = match &object.value {
            Value::Bitmap(bitmap) => object_row::Value::Bitmap(bitmap.len()),
            Value::Sketch(sketch) => object_row::Value::Sketch(sketch.as_bytes().into()),
            Value::IdMap(map) => object_row::Value::IdMap(map.len()),
            Value::Geo(_) => object_row::Value::Geo(GeoHeader {}),
            Value::Stream(stream) => {
                let receipt_terms = Some(stream.receipts().terms());
                object_row::Value::Stream(StreamHeader::of(&Header {
                    receipt_terms,
                    ..stream.header()
                }))
            }
        };
        let row = ObjectRow {
            key: object.key.as_str().into(),
            deadline_ms: object.deadline_ms,
            revision: object.revision.number,
            value: Some(header),
        };
        self.add(&row.encode_to_vec());
        match &object.value {
            Value::Bitmap(bitmap) => self.bitmap(bitmap, from),
            Value::Sketch(_) => Continue(()),
            Value::IdMap(map) => self.id_map(map, from),
            Value::Geo(set) => self.geo(set, from),
            Value::Stream(stream) => self.stream(stream, from),
        }
    }

    /// Pages with no bit set are passed over, whether or not they are in memory.
    fn bitmap(&mut self, bitmap: &Bitmap, from: &DigestCursor) -> Walked {
        let bits = bitmap.len() * 8;
        let mut start = Collection::Pages.entry(from).map_or(u64::MAX, |from| from.number);
        while start < bitmap.len()
            && let Some(bit) = bitmap.find(true, start * 8..bits)
        {
            start = bit / 8 / PAGE_BYTES * PAGE_BYTES;
            self.stop_if_spent(|| Collection::Pages.at(start))?;
            let end = bitmap.len().min(start + PAGE_BYTES);
            self.add_numbers([start]);
            self.add(&bitmap.read_bytes(start..end));
            start = end;
        }
        Continue(())
    }

    fn id_map(&mut self, map: &IdMap, from: &DigestCursor) -> Walked {
        let start = Collection::Ids.entry(from).map_or(u64::MAX, |from| from.number);
        for (offset, id) in map.iter_from(start) {
            self.stop_if_spent(|| Collection::Ids.at(offset))?;
            self.add(id);
        }
        Continue(())
    }

    fn geo(&mut self, set: &GeoSet, from: &DigestCursor) -> Walked {
        if let Some(from) = Collection::Members.entry(from) {
            for (slot, member) in set.scan_from(from.number as u32) {
                self.stop_if_spent(|| Collection::Members.at(slot.into()))?;
                let times = set.times(slot);
                let stored = |ms: Option<u64>| ms.map_or(0, |ms| ms + 1);
                self.add_numbers([
                    slot.into(),
                    member.score().to_bits(),
                    stored(times.expires_ms),
                    stored(times.observed_ms),
                ]);
                self.add(member.name().as_bytes());
                for (name, value) in set.attributes().of(slot) {
                    self.add(name.as_bytes());
                    self.add(value.as_bytes());
                }
            }
        }
        if let Some(from) = Collection::Fences.entry(from) {
            for fence in set.fences().iter_from(&from.name) {
                self.stop_if_spent(|| Collection::Fences.at_name(&fence.name))?;
                self.add(&fence.definition);
            }
        }
        if let Some(from) = Collection::Stays.entry(from) {
            for stay in set.stays().iter_from(from.number as u32) {
                self.stop_if_spent(|| Collection::Stays.at(stay.0.into()))?;
                self.add(&stays_row::Item::of(stay).encode_to_vec());
            }
        }
        if let Some(from) = Collection::Tombstones.entry(from) {
            for tombstone in set.tombstones().iter_from(from.number as u32) {
                self.stop_if_spent(|| Collection::Tombstones.at(tombstone.0.into()))?;
                self.add(&tombstones_row::Item::of(tombstone).encode_to_vec());
            }
        }
        Continue(())
    }

    fn stream(&mut self, stream: &Stream, from: &DigestCursor) -> Walked {
        let entries = stream.entries();
        self.add_numbers([
            entries.len(),
            entries.bytes(),
            stream.delayed().len(),
            stream.delayed().bytes(),
        ]);
        for id in [entries.first_id(), entries.last_id()].into_iter().flatten() {
            self.add_numbers([id.ms, id.seq]);
        }
        if let Some(from) = Collection::Delayed.entry(from) {
            let start = Handle { due_ms: from.number, sequence: from.sequence };
            for (Handle { due_ms, sequence }, payload) in stream.delayed().iter_from(start) {
                self.stop_if_spent(|| DigestCursor { sequence, ..Collection::Delayed.at(due_ms) })?;
                self.add_numbers([due_ms]);
                self.add(payload);
            }
        }
        if let Some(from) = Collection::Receipts.entry(from) {
            for receipt in stream.receipts().iter_from(from.number) {
                self.stop_if_spent(|| Collection::Receipts.at(receipt.sequence))?;
                self.add(&receipts_row::Item::of((0, receipt)).encode_to_vec());
            }
        }
        let start = DigestCursor::default();
        for (name, group) in stream.groups().iter_from(&from.group) {
            let walked = self.group(name, group, if name == from.group { from } else { &start });
            walked.map_break(|within| DigestCursor { group: name.into(), ..within })?;
        }
        Continue(())
    }

    fn group(&mut self, name: &str, group: &Group, from: &DigestCursor) -> Walked {
        if from.collection <= Collection::Consumers as u32 && from.name.is_empty() {
            self.stop_if_spent(|| Collection::Consumers.start())?;
            self.add(&GroupRow::of(name, group.progress(), group.policy_state()).encode_to_vec());
        }
        if let Some(from) = Collection::Consumers.entry(from) {
            for (slot, consumer) in group.consumers_from(&from.name) {
                self.stop_if_spent(|| Collection::Consumers.at_name(&consumer.name))?;
                self.add(&consumers_row::Item::of((slot, consumer)).encode_to_vec());
            }
        }
        if let Some(from) = Collection::Pending.entry(from) {
            let first = EntryId::new(from.number, from.sequence);
            for item in group.pending().range(first..=EntryId::MAX) {
                self.stop_if_spent(|| DigestCursor {
                    sequence: item.id.seq,
                    ..Collection::Pending.at(item.id.ms)
                })?;
                // Only the order of sequence numbers outlasts a restart.
                let row = pending_row::Item { sequence: 0, ..pending_row::Item::of((0, item)) };
                self.add(&row.encode_to_vec());
            }
        }
        Continue(())
    }
}
