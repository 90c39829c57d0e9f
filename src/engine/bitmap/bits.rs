//! Setting, getting, counting and finding bits.

use std::ops::Range;

use prost_types::Duration;

use super::{FEW_PLACES, effort_to_skim, growth_by_clearing, make_room_to_clear};
use super::{bit_offset, bit_offsets, id_maps, resolve_ends, resolve_ordered_ends};
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Access, Indirect, Keys};
use crate::engine::{Context, check};

/// Bits go by `offsets`, or by `id_map` and `ids`.
fn check_places<'a>(
    key: &str,
    offsets: &[u64],
    id_map: &str,
    mut ids: impl Iterator<Item = &'a [u8]>,
) -> Result<()> {
    if id_map.is_empty() {
        check::require(ids.next().is_none(), "id_map", "is required with ids")?;
        return bit_offsets(offsets).try_for_each(|offset| offset.map(drop));
    }
    check::require(offsets.is_empty(), "offsets", "cannot go with id_map; send ids")?;
    id_maps::check_apart(id_map, key)?;
    id_maps::check_ids(ids)
}

fn with_id_map<'a>(keys: Keys<'a>, id_map: &'a str, access: Access) -> Keys<'a> {
    keys.and("id_map", Some(id_map).filter(|key| !key.is_empty()), access, Indirect::None)
}

pub(super) fn check_range(range: Option<BitRange>) -> Result<()> {
    check::known::<RangeUnit>("range.unit", range.unwrap_or_default().unit).map(drop)
}

/// The bits that a range covers, in a string of `len` bytes.
pub(super) fn bits_of(
    range: BitRange,
    len: u64,
    resolve: fn(i64, i64, u64) -> Range<u64>,
) -> Range<u64> {
    let unit_bits = if range.unit() == RangeUnit::Bits { 1 } else { 8 };
    let units = resolve(range.start, range.end.unwrap_or(-1), len * 8 / unit_bits);
    units.start * unit_bits..units.end * unit_bits
}

impl Handler for SetBitRequest {
    type Response = SetBitResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        bit_offset("offset", self.offset).map(drop)
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let offset = bit_offset("offset", self.offset)?;
        if !self.value {
            make_room_to_clear(context, &self.key, [self.offset])?;
        }
        let previous = Some(context.bitmap_or_new(&self.key)?.set(offset, self.value));
        ready(SetBitResponse { previous })
    }
}

impl SetBitsRequest {
    fn count(&self) -> usize {
        self.offsets.len() + self.ids.len()
    }

    fn set(&self, context: &mut Context, offsets: Vec<u32>) -> Result<Vec<bool>> {
        if !self.value {
            make_room_to_clear(context, &self.key, offsets.iter().map(|&it| it.into()))?;
        }
        let bitmap = context.bitmap_or_new(&self.key)?;
        Ok(offsets.into_iter().map(|it| bitmap.set(it, self.value)).collect())
    }

    fn set_by_id(&self, context: &mut Context) -> Result<Vec<bool>> {
        // The bitmap's type is checked first, so that a failure leaves the map as it was.
        context.bitmap(&self.key)?;
        if self.value {
            let offsets = id_maps::assign(context, &self.id_map, self.ids.iter())?;
            return self.set(context, offsets);
        }
        let offsets = id_maps::look_up(context, &self.id_map, self.ids.iter())?;
        let known = Vec::from_iter(offsets.iter().flatten().copied());
        if known.is_empty() {
            return Ok(vec![false; offsets.len()]);
        }
        let mut previous = self.set(context, known)?.into_iter();
        Ok(offsets.iter().map(|offset| offset.is_some() && previous.next() == Some(true)).collect())
    }
}

impl Handler for SetBitsRequest {
    type Response = SetBitsResponse;

    fn keys(&self) -> Keys<'_> {
        let access = if self.value { Access::Write } else { Access::Read };
        with_id_map(Keys::write(&self.key, Indirect::None), &self.id_map, access)
    }

    fn check(&self) -> Result<()> {
        let field = if self.id_map.is_empty() { "offsets" } else { "ids" };
        check::require(self.count() > 0, field, "is empty, and needs at least one item")?;
        check_places(&self.key, &self.offsets, &self.id_map, self.ids.iter())
    }

    fn items(&self) -> usize {
        // Each is answered with a single byte.
        self.count() / 32
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn amplifies(&self) -> bool {
        !self.value && self.count() > FEW_PLACES
    }

    fn growth(&self, context: &Context) -> u64 {
        growth_by_clearing(context, &self.key, self.count())
    }

    fn effort(&self, _: &Context) -> Effort {
        // A cleared bit can make a page dense.
        Effort::of(if self.value { self.ids.len() / 2 } else { self.count() })
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let previous = if self.id_map.is_empty() {
            self.set(context, bit_offsets(&self.offsets).collect::<Result<_>>()?)?
        } else {
            self.set_by_id(context)?
        };
        ready(SetBitsResponse { previous })
    }
}

impl Handler for GetBitRequest {
    type Response = GetBitResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let offset = bit_offset("offset", self.offset)?;
        let value = Some(context.bitmap(&self.key)?.is_some_and(|it| it.get(offset)));
        ready(GetBitResponse { value })
    }

    fn check(&self) -> Result<()> {
        bit_offset("offset", self.offset).map(drop)
    }
}

impl Handler for GetBitsRequest {
    type Response = GetBitsResponse;

    fn keys(&self) -> Keys<'_> {
        with_id_map(Keys::read(&self.key), &self.id_map, Access::Read)
    }

    fn check(&self) -> Result<()> {
        check_places(&self.key, &self.offsets, &self.id_map, id_maps::bytes_of(&self.ids))
    }

    fn items(&self) -> usize {
        (self.offsets.len() + self.ids.len()) / 32
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::of(self.offsets.len() + self.ids.len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let bitmap = context.bitmap(&self.key)?.unwrap_or_default();
        if !self.id_map.is_empty() {
            let offsets = id_maps::look_up(context, &self.id_map, id_maps::bytes_of(&self.ids))?;
            let values = offsets.into_iter().map(|offset| offset.is_some_and(|it| bitmap.get(it)));
            return ready(GetBitsResponse { values: values.collect() });
        }
        let values = bit_offsets(&self.offsets).map(|offset| Ok(bitmap.get(offset?)));
        ready(GetBitsResponse { values: values.collect::<Result<_>>()? })
    }
}

impl Handler for BitmapServiceCountRequest {
    type Response = BitmapServiceCountResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        check_range(self.range)
    }

    fn effort(&self, context: &Context) -> Effort {
        effort_to_skim(context, [&self.key])
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let bitmap = context.bitmap(&self.key)?.unwrap_or_default();
        let bits = bits_of(self.range.unwrap_or_default(), bitmap.len(), resolve_ordered_ends);
        ready(BitmapServiceCountResponse { count: Some(bitmap.count(bits)) })
    }
}

impl Handler for FindRequest {
    type Response = FindResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        check_range(self.range)
    }

    fn effort(&self, context: &Context) -> Effort {
        effort_to_skim(context, [&self.key]) * if self.last { 8 } else { 1 }
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let Some(bitmap) = context.bitmap(&self.key)? else {
            return ready(FindResponse { offset: (!self.value && !self.last).then_some(0) });
        };
        let range = self.range.unwrap_or_default();
        let bits = bits_of(range, bitmap.len(), resolve_ends);
        if self.last {
            return ready(FindResponse { offset: bitmap.find_last(self.value, bits) });
        }
        let looks_past_end = !self.value && range.end.is_none() && !bits.is_empty();
        let past_end = looks_past_end.then_some(bits.end);
        ready(FindResponse { offset: bitmap.find(self.value, bits).or(past_end) })
    }
}
