//! BITOP.

use std::borrow::Cow;

use prost_types::Duration;

use crate::api::command::Request;
use crate::api::*;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Access, Indirect, Keys};
use crate::engine::value::Value;
use crate::engine::{Context, Engine, MayBlock, check};
use crate::format::Proposal;
use crate::format::proposal::Action;
use crate::structures::bitmap::{Bitmap, Operation, combine, combine_bytes, combine_count};

/// Counting over more pages than this is long work, and is done with no lock held.
const SHORT_PAGES: u64 = 64;
/// A stored result holds up every other write while it is made.
const OPERANDS_MAX: usize = 4096;

pub(super) fn checked_operation(number: i32, keys: &[String], at_least: u32) -> Result<Operation> {
    let asked = check::known("operation", number)?;
    let (operation, least, most) = match asked {
        BitOperation::Unspecified => return Err(Error::invalid("operation", "is required")),
        BitOperation::And => (Operation::And, 1, usize::MAX),
        BitOperation::Or => (Operation::Or, 1, usize::MAX),
        BitOperation::Xor => (Operation::Xor, 1, usize::MAX),
        BitOperation::One => (Operation::One, 1, usize::MAX),
        BitOperation::Not => (Operation::Not, 1, 1),
        BitOperation::Diff => (Operation::Diff, 2, usize::MAX),
        BitOperation::Diff1 => (Operation::Diff1, 2, usize::MAX),
        BitOperation::Andor => (Operation::AndOr, 2, usize::MAX),
        BitOperation::AtLeast => {
            (Operation::AtLeast(at_least as usize), at_least as usize, usize::MAX)
        }
    };
    let fault = "must be 1 or more for BIT_OPERATION_AT_LEAST, and unset for any other";
    check::require((at_least > 0) == (asked == BitOperation::AtLeast), "at_least", fault)?;
    let name = asked.as_str_name();
    let count = keys.len();
    if count > OPERANDS_MAX {
        return Err(Error::too_large("keys", format!("{count} items"), OPERANDS_MAX));
    }
    let bound = if least == most { "exactly" } else { "at least" };
    let fault = format_args!("has {count}, and {name} takes {bound} {least}");
    check::require((least..=most).contains(&count), "keys", fault).map(|()| operation)
}

/// Copies that share their pages, for work that holds no lock, and whether that work is long.
pub(super) fn snapshots(context: &Context, keys: &[String]) -> Result<(Vec<Bitmap>, bool)> {
    let snapshot = |key: &String| Ok(context.bitmap(key)?.unwrap_or_default().into_owned());
    let bitmaps: Vec<Bitmap> = keys.iter().map(snapshot).collect::<Result<_>>()?;
    let is_long = bitmaps.iter().map(|it| it.len().div_ceil(8192)).sum::<u64>() > SHORT_PAGES;
    Ok((bitmaps, is_long))
}

/// A long BITOP's result, made before its shards are locked so that readers go on. Only the thread
/// that applies records may call this, since nothing else can then change the operands.
pub fn work_ahead(engine: &Engine, proposal: &Proposal) -> Option<Bitmap> {
    let Some(Action::Command(Command { request: Some(Request::BitmapCombine(it)) })) =
        &proposal.action
    else {
        return None;
    };
    it.destination.as_ref()?;
    let operation = checked_operation(it.operation, &it.keys, it.at_least).ok()?;
    let taken = engine.inspect(&it.keys(), MayBlock::Yes, |context| snapshots(context, &it.keys));
    let (sources, is_long) = taken.ok()?.ok()?;
    let sources = Vec::from_iter(&sources);
    let fits =
        || proposal.growth_bytes.is_none_or(|left| combine_bytes(operation, &sources) <= left);
    (is_long && fits()).then(|| combine(operation, &sources))
}

impl Handler for CombineRequest {
    type Response = CombineResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read_all("keys", &self.keys).and(
            "destination",
            &self.destination,
            Access::Write,
            Indirect::Fences,
        )
    }

    fn amplifies(&self) -> bool {
        self.destination.is_some()
    }

    fn check(&self) -> Result<()> {
        checked_operation(self.operation, &self.keys, self.at_least)?;
        check::require(
            self.ttl.is_none() || self.destination.is_some(),
            "ttl",
            "needs a destination",
        )
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        self.destination.as_deref().zip(self.ttl)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let operation = checked_operation(self.operation, &self.keys, self.at_least)?;
        let sources = self.keys.iter().map(|key| Ok(context.bitmap(key)?.unwrap_or_default()));
        let sources: Vec<Cow<Bitmap>> = sources.collect::<Result<_>>()?;
        let length = sources.iter().map(|source| source.len()).max();

        let Some(destination) = &self.destination else {
            let (sources, is_long) = snapshots(context, &self.keys)?;
            return Ok(Outcome::deferred(is_long, move || {
                let count = Some(combine_count(operation, &sources.iter().collect::<Vec<_>>()));
                Ok(CombineResponse { count, length })
            }));
        };
        let sources: Vec<&Bitmap> = sources.iter().map(AsRef::as_ref).collect();
        context.grow(|| combine_bytes(operation, &sources))?;
        let result = context.worked_ahead.take().unwrap_or_else(|| combine(operation, &sources));
        let count = Some(result.count(0..result.len() * 8));
        if result.is_empty() {
            context.remove(destination);
        } else {
            context.put(destination, Value::Bitmap(result));
        }
        ready(CombineResponse { count, length })
    }
}
