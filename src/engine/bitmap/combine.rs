//! BITOP.

use std::borrow::Cow;

use prost_types::Duration;

use super::operands::Operands;
use super::{PAGE_BYTES, pages};

use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Access, Indirect, Keys};
use crate::engine::value::Value;
use crate::engine::{Context, check};

use crate::structures::bitmap::table_bytes;
use crate::structures::bitmap::{Bitmap, combine, combine_bytes, combine_count};

/// Counting over more pages than this is long work, and is done with no lock held.
const SHORT_PAGES: u64 = 64;

/// Copies that share their pages, for work that holds no lock, and whether that work is long.
pub(super) fn snapshots(context: &Context, operands: Operands) -> Result<(Vec<Bitmap>, bool)> {
    let keys = operands.keys();
    let snapshot = |key: &String| Ok(context.bitmap(key)?.unwrap_or_default().into_owned());
    let bitmaps: Vec<Bitmap> = keys.iter().copied().map(snapshot).collect::<Result<_>>()?;
    Ok((bitmaps, pages(context, keys) * operands.depth() > SHORT_PAGES))
}

impl Handler for CombineRequest {
    type Response = CombineResponse;

    fn keys(&self) -> Keys<'_> {
        let operands = Operands::from(self);
        Keys::read_all(operands.field(), operands.keys()).and(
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
        Operands::from(self).check()?;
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
        let operands = Operands::from(self);
        let pages = self.destination.as_ref().map_or(0, |_| pages(context, operands.keys()));
        Effort(pages) * operands.depth() * 4
    }

    fn growth(&self, context: &Context) -> u64 {
        let each = Operands::from(self).keys().into_iter().map(|key| pages(context, [key]));
        let len = each.max().unwrap_or(0) * PAGE_BYTES;
        len + table_bytes(len)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let operands = Operands::from(self);
        let formula = operands.formula()?;
        let sources =
            operands.keys().into_iter().map(|key| Ok(context.bitmap(key)?.unwrap_or_default()));
        let sources: Vec<Cow<Bitmap>> = sources.collect::<Result<_>>()?;
        let length = sources.iter().map(|source| source.len()).max();

        let Some(destination) = &self.destination else {
            let (sources, is_long) = snapshots(context, operands)?;
            return Ok(Outcome::deferred(is_long, move || {
                let count = Some(combine_count(&formula, &sources.iter().collect::<Vec<_>>()));
                Ok(CombineResponse { count, length })
            }));
        };
        let sources: Vec<&Bitmap> = sources.iter().map(AsRef::as_ref).collect();
        context.grow(|| combine_bytes(&formula, &sources))?;
        let result = combine(&formula, &sources);
        let count = Some(result.count(0..result.len() * 8));
        if result.is_empty() {
            context.remove(destination);
        } else {
            context.put(destination, Value::Bitmap(result));
        }
        ready(CombineResponse { count, length })
    }
}
