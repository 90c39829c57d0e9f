//! BITOP.

use std::borrow::Cow;

use prost_types::Duration;

use crate::api::*;
use crate::engine::handler::{Handler, Keys, Outcome, ready};
use crate::engine::value::Value;
use crate::engine::{Context, check};
use crate::structures::bitmap::{Bitmap, Operation, combine, combine_count};

/// Counting over more pages than this is long work, and is done with no lock held.
const SHORT_PAGES: usize = 64;

impl CombineRequest {
    fn checked_operation(&self) -> Result<Operation> {
        let (operation, least, most) = match check::known("operation", self.operation)? {
            BitOperation::Unspecified => return Err(Error::invalid("operation", "is required")),
            BitOperation::And => (Operation::And, 1, usize::MAX),
            BitOperation::Or => (Operation::Or, 1, usize::MAX),
            BitOperation::Xor => (Operation::Xor, 1, usize::MAX),
            BitOperation::One => (Operation::One, 1, usize::MAX),
            BitOperation::Not => (Operation::Not, 1, 1),
            BitOperation::Diff => (Operation::Diff, 2, usize::MAX),
            BitOperation::Diff1 => (Operation::Diff1, 2, usize::MAX),
            BitOperation::Andor => (Operation::AndOr, 2, usize::MAX),
        };
        let (name, count) = (self.operation().as_str_name(), self.keys.len());
        let bound = if least == most { "exactly" } else { "at least" };
        let fault = format_args!("has {count}, and {name} takes {bound} {least}");
        check::require((least..=most).contains(&count), "keys", fault).map(|()| operation)
    }
}

impl Handler for CombineRequest {
    type Response = CombineResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::many("keys", &self.keys).union(Keys::many("destination", &self.destination))
    }

    fn check(&self) -> Result<()> {
        self.checked_operation()?;
        check::require(self.ttl.is_none() || !self.only_reads(), "ttl", "needs a destination")
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        self.destination.as_deref().zip(self.ttl)
    }

    fn only_reads(&self) -> bool {
        self.destination.is_none()
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let operation = self.checked_operation()?;
        let sources = self.keys.iter().map(|key| Ok(context.bitmap(key)?.unwrap_or_default()));
        let sources: Vec<Cow<Bitmap>> = sources.collect::<Result<_>>()?;
        let length = sources.iter().map(|source| source.len()).max();

        let Some(destination) = &self.destination else {
            let pages: usize = sources.iter().map(|source| source.page_count()).sum();
            let sources: Vec<Bitmap> = sources.into_iter().map(Cow::into_owned).collect();
            return Ok(Outcome::deferred(pages > SHORT_PAGES, move || {
                let count = Some(combine_count(operation, &sources.iter().collect::<Vec<_>>()));
                Ok(CombineResponse { count, length })
            }));
        };
        let result = combine(operation, &sources.iter().map(AsRef::as_ref).collect::<Vec<_>>());
        let count = Some(result.count(0..result.len() * 8));
        if result.is_empty() {
            context.remove(destination);
        } else {
            context.put(destination, Value::Bitmap(result));
        }
        ready(CombineResponse { count, length })
    }
}
