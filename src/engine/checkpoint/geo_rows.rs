//! Between a geo set's pieces and their rows. A `None` is a row that cannot be right.

use prost::Message;

use super::rows::{occupied, slots};
use crate::api::Fence;
use crate::format::*;
use crate::storage::RowKey;
use crate::structures::geo::{GeoParts, Member, MemberChunk, Stay, Times, Tombstone};
use crate::structures::slab::{CHUNK_SLOTS, Chunk};

/// Adds a row to a set that is being loaded.
pub(super) fn restore(set: &mut GeoParts, key: RowKey, bytes: &[u8]) -> Option<()> {
    match key {
        RowKey::Part { number, .. } => {
            MembersRow::decode(bytes).ok()?.restore(set, number.try_into().ok()?)?;
        }
        RowKey::Fence { number, .. } => {
            let fence = Fence::decode(bytes).ok()?.built().ok()?;
            set.fences.get_or_insert_default().restore(number, fence);
        }
        RowKey::Stays { chunk, .. } => {
            set.stays.restore_chunk(chunk, StaysRow::decode(bytes).ok()?.into_slots()?);
        }
        RowKey::Tombstones { chunk, .. } => {
            set.tombstones.restore_chunk(chunk, TombstonesRow::decode(bytes).ok()?.into_slots()?);
        }
        _ => return None,
    }
    Some(())
}

impl MembersRow {
    pub(super) fn of(MemberChunk { members, times, attributes }: &MemberChunk) -> Self {
        let columns = occupied(members).map(|(slot, it)| (slot, it.name().to_owned(), it.score()));
        let (slots, names, scores): (Vec<u32>, _, _) = columns.collect();
        let stored = |times: Times| {
            [times.expires_ms, times.observed_ms].map(|ms| ms.map_or(0, |ms| ms + 1)).into()
        };
        let of_slots = times.iter().flat_map(|it| {
            slots.iter().map(|&slot| it.get(slot as usize).copied().unwrap_or_default())
        });
        let (expires_ms, observed_ms) = of_slots.map::<(u64, u64), _>(stored).unzip();
        let attributes = attributes.iter().flat_map(|it| it.columns()).map(|(name, cells)| {
            let (slots, values) = cells.map(|(slot, value)| (slot, value.to_owned())).unzip();
            AttributeColumn { name: name.into(), slots, values }
        });
        Self { slots, names, scores, expires_ms, observed_ms, attributes: attributes.collect() }
    }

    fn restore(self, set: &mut GeoParts, number: u32) -> Option<()> {
        let member = |at: usize| Some(Member::new(self.names.get(at)?, *self.scores.get(at)?));
        let members = self.slots.iter().enumerate().map(|(at, &slot)| Some((slot, member(at)?)));
        let members = slots(members)?;
        let first_slot = number.checked_mul(CHUNK_SLOTS as u32)?;
        for (offset, (expires, observed)) in
            self.slots.iter().zip(self.expires_ms.iter().zip(&self.observed_ms))
        {
            let times =
                Times { expires_ms: expires.checked_sub(1), observed_ms: observed.checked_sub(1) };
            set.times.get_or_insert_default().set(first_slot + offset, times);
        }
        for AttributeColumn { name, slots, values } in &self.attributes {
            for (&offset, value) in slots.iter().zip(values) {
                members.get(offset as usize)?.as_ref()?;
                set.attributes.get_or_insert_default().set(first_slot + offset, name, Some(value));
            }
        }
        set.members.restore_chunk(number, members);
        Some(())
    }
}

impl stays_row::Item {
    pub fn of((slot, stay): (u32, &Stay)) -> Self {
        let Stay { ref fence, member, is_in_margin, dwell_ms } = *stay;
        Self { slot, fence: fence.to_string(), member, is_in_margin, dwell_ms }
    }
}

impl StaysRow {
    pub(super) fn of(chunk: &Chunk<Stay>) -> Self {
        Self { items: occupied(chunk).map(stays_row::Item::of).collect() }
    }

    fn into_slots(self) -> Option<Vec<Option<Stay>>> {
        slots(self.items.into_iter().map(|item| {
            let stays_row::Item { slot, fence, member, is_in_margin, dwell_ms } = item;
            Some((slot, Stay { fence: fence.into(), member, is_in_margin, dwell_ms }))
        }))
    }
}

impl tombstones_row::Item {
    pub fn of((slot, tombstone): (u32, &Tombstone)) -> Self {
        let Tombstone { ref name, observed_ms, expires_ms } = *tombstone;
        Self { slot, name: name.to_string(), observed_ms, expires_ms }
    }
}

impl TombstonesRow {
    pub(super) fn of(chunk: &Chunk<Tombstone>) -> Self {
        Self { items: occupied(chunk).map(tombstones_row::Item::of).collect() }
    }

    fn into_slots(self) -> Option<Vec<Option<Tombstone>>> {
        slots(self.items.into_iter().map(|item| {
            let tombstones_row::Item { slot, name, observed_ms, expires_ms } = item;
            Some((slot, Tombstone { name: name.into(), observed_ms, expires_ms }))
        }))
    }
}
