//! Setting a range of bits, and finding runs of them.

use std::ops::Range;

use prost_types::Duration;

use super::combine::snapshots;
use super::operands::Operands;
use super::{PAGE_BYTES, bit_range};
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::{Context, check};
use crate::structures::bitmap::table_bytes;

/// A range up to this long takes a few pages at most.
const SHORT_RANGE_BITS: u64 = 1 << 24;

impl SetBitRangeRequest {
    fn bits(&self) -> Result<Range<u64>> {
        bit_range(self.start, Some(check::required("end", self.end)?), 0)
    }
}

impl Handler for SetBitRangeRequest {
    type Response = SetBitRangeResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        self.bits().map(drop)
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn amplifies(&self) -> bool {
        self.bits().is_ok_and(|bits| bits.end - bits.start > SHORT_RANGE_BITS)
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort(self.bits().map_or(0, |bits| (bits.end - bits.start) / 8 / PAGE_BYTES))
    }

    fn growth(&self, _: &Context) -> u64 {
        self.bits().map_or(0, |bits| table_bytes((bits.end - bits.start) / 8))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let bits = self.bits()?;
        context.grow(|| self.growth(context))?;
        context.take_slack(|| 2 * PAGE_BYTES)?;
        ready(SetBitRangeResponse {
            changed: Some(context.bitmap_or_new(&self.key)?.fill(bits, self.value)),
        })
    }
}

impl Handler for RunsRequest {
    type Response = RunsResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        bit_range(self.start, self.end, 0).map(drop)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let (mut bitmaps, is_long) = snapshots(context, Operands::of_key(&self.key))?;
        let bitmap = bitmaps.swap_remove(0);
        let bits = bit_range(self.start, self.end, bitmap.len() * 8)?;
        let run = |run: Range<u64>| {
            Some(Run { start: run.clone().next(), length: Some(run.end - run.start) })
        };
        Ok(Outcome::deferred(is_long, move || {
            Ok(RunsResponse {
                longest: run(bitmap.longest_run(bits.clone())),
                current: run(bitmap.run_ending(bits)),
            })
        }))
    }
}
