//! Setting a range of bits, listing them, and finding their runs.

use std::ops::Range;

use prost_types::Duration;

use super::bit_offset;
use super::combine::{checked_operation, snapshots};
use super::{PAGE_BYTES, effort_to_skim};
use crate::api::list_bits_request::Source;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::{Context, check};
use crate::structures::bitmap::{Operation, combine_offsets, table_bytes};

/// The most that an offset takes in a reply.
const OFFSET_BYTES: u64 = 5;
/// A range up to this long takes a few pages at most.
const SHORT_RANGE_BITS: u64 = 1 << 24;

/// `len` is where a range with no end stops.
fn bits(start: u64, end: Option<u64>, len: u64) -> Result<Range<u64>> {
    bit_offset("start", start)?;
    let Some(end) = end else { return Ok(start..len) };
    bit_offset("end", end)?;
    check::require(start <= end, "end", "is before start").map(|()| start..end + 1)
}

impl SetBitRangeRequest {
    fn bits(&self) -> Result<Range<u64>> {
        bits(self.start, Some(check::required("end", self.end)?), 0)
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

impl ListBitsRequest {
    fn operands(&self) -> Result<(Operation, &[String])> {
        match check::required("key or combination", self.source.as_ref())? {
            Source::Key(key) => Ok((Operation::Or, std::slice::from_ref(key))),
            Source::Combination(Combination { operation, keys, at_least }) => {
                let operation = checked_operation(*operation, keys, *at_least);
                Ok((operation.map_err(|error| error.within("combination"))?, keys))
            }
        }
    }
}

impl Handler for ListBitsRequest {
    type Response = ListBitsResponse;

    fn keys(&self) -> Keys<'_> {
        match &self.source {
            Some(Source::Key(key)) => Keys::read(key),
            Some(Source::Combination(combination)) => {
                Keys::read_all("combination.keys", &combination.keys)
            }
            None => Keys::default(),
        }
    }

    fn check(&self) -> Result<()> {
        self.operands()?;
        bits(self.start, self.end, 0).map(drop)
    }

    fn effort(&self, context: &Context) -> Effort {
        self.operands().map_or(Effort::NONE, |(_, keys)| effort_to_skim(context, keys))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let (operation, keys) = self.operands()?;
        let bits = bits(self.start, self.end, u64::MAX)?;
        let (sources, is_long) = snapshots(context, keys)?;
        // Room is taken now for as many as there can be, since they are found after the lock is gone.
        let ones = sources.iter().map(|it| it.count(bits.clone())).sum();
        let most = if operation == Operation::Not { u64::MAX } else { ones };
        let limit = check::limit_or(self.limit, u64::MAX)
            .min(most)
            .min(context.reply_bytes_left() / OFFSET_BYTES);
        context.reserve((limit * OFFSET_BYTES) as usize);
        Ok(Outcome::deferred(is_long || limit > 10_000, move || {
            let mut offsets =
                combine_offsets(operation, &Vec::from_iter(&sources), bits, limit as usize + 1);
            let next_start = offsets.drain(offsets.len().min(limit as usize)..).next();
            Ok(ListBitsResponse { offsets, next_start })
        }))
    }
}

impl Handler for RunsRequest {
    type Response = RunsResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        bits(self.start, self.end, 0).map(drop)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let (mut bitmaps, is_long) = snapshots(context, std::slice::from_ref(&self.key))?;
        let bitmap = bitmaps.swap_remove(0);
        let bits = bits(self.start, self.end, bitmap.len() * 8)?;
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
