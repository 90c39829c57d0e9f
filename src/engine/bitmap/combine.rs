//! BITOP.

use std::borrow::Cow;

use prost_types::Duration;

use super::{PAGE_BYTES, pages};

use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Access, Indirect, Keys};
use crate::engine::value::Value;
use crate::engine::{Context, check};

use crate::structures::bitmap::table_bytes;
use crate::structures::bitmap::{Bitmap, Operation, combine, combine_bytes, combine_count};

/// Counting over more pages than this is long work, and is done with no lock held.
const SHORT_PAGES: u64 = 64;
/// A stored result holds its key while it is made.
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
    Ok((bitmaps, pages(context, keys) > SHORT_PAGES))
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

    fn effort(&self, context: &Context) -> Effort {
        Effort(self.destination.as_ref().map_or(0, |_| pages(context, &self.keys))) * 4
    }

    fn growth(&self, context: &Context) -> u64 {
        let each = self.keys.iter().map(|key| pages(context, [key]));
        let len = each.max().unwrap_or(0) * PAGE_BYTES;
        len + table_bytes(len)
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
        let result = combine(operation, &sources);
        let count = Some(result.count(0..result.len() * 8));
        if result.is_empty() {
            context.remove(destination);
        } else {
            context.put(destination, Value::Bitmap(result));
        }
        ready(CombineResponse { count, length })
    }
}
