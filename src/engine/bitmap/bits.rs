//! Setting, getting, counting and finding bits.

use std::ops::Range;

use prost_types::Duration;

use super::{FEW_PLACES, effort_to_skim, growth_by_clearing, make_room_to_clear};
use super::{bit_offset, resolve_ends, resolve_ordered_ends};
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::{Context, check};

fn bit_offsets(offsets: &[u64]) -> impl Iterator<Item = Result<u32>> {
    let offsets = offsets.iter().enumerate();
    offsets.map(|(index, &offset)| bit_offset(format_args!("offsets[{index}]"), offset))
}

fn check_range(range: Option<BitRange>) -> Result<()> {
    check::known::<RangeUnit>("range.unit", range.unwrap_or_default().unit).map(drop)
}

/// The bits that a range covers, in a string of `len` bytes.
fn bits_of(range: BitRange, len: u64, resolve: fn(i64, i64, u64) -> Range<u64>) -> Range<u64> {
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

impl Handler for SetBitsRequest {
    type Response = SetBitsResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("offsets", &self.offsets)?;
        bit_offsets(&self.offsets).try_for_each(|offset| offset.map(drop))
    }

    fn items(&self) -> usize {
        // Each is answered with a single byte.
        self.offsets.len() / 32
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn amplifies(&self) -> bool {
        !self.value && self.offsets.len() > FEW_PLACES
    }

    fn growth(&self, context: &Context) -> u64 {
        growth_by_clearing(context, &self.key, self.offsets.len())
    }

    fn effort(&self, _: &Context) -> Effort {
        // A cleared bit can make a page dense.
        Effort::of(if self.value { 0 } else { self.offsets.len() })
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let offsets: Vec<u32> = bit_offsets(&self.offsets).collect::<Result<_>>()?;
        if !self.value {
            make_room_to_clear(context, &self.key, self.offsets.iter().copied())?;
        }
        let bitmap = context.bitmap_or_new(&self.key)?;
        let previous = offsets.into_iter().map(|it| bitmap.set(it, self.value)).collect();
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
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        bit_offsets(&self.offsets).try_for_each(|offset| offset.map(drop))
    }

    fn items(&self) -> usize {
        self.offsets.len() / 32
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::of(self.offsets.len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let bitmap = context.bitmap(&self.key)?.unwrap_or_default();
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
