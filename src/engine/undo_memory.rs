//! The memory that a transaction needs in order to be undone.
//!
//! It keeps the old form of each page that it writes to, and a few bytes of a request can name a page.
//! Other journals are about as large as the commands' own results.

use std::ops::RangeInclusive;

use foldhash::HashSet;
use itertools::Itertools;

use super::Context;
use super::value::Value;
use crate::api::Command;
use crate::api::command::Request;

const PAGE_BYTES: u64 = 8192;
const PAGE_BITS: u64 = 8 * PAGE_BYTES;

/// The pages that are paid for, each with its key. A sketch is one page.
#[derive(Default)]
pub struct KeptPages<'a>(HashSet<(&'a str, u64)>);

impl<'a> KeptPages<'a> {
    /// What the next command adds, from the contents alone, so that every replica finds the same.
    pub fn bytes_for(&mut self, command: &'a Command, context: &Context) -> u64 {
        let Some((key, spans)) = bits_written(command, context) else { return 0 };
        let Some(value) = context.value(key) else { return 0 };
        let pages = spans.into_iter().flat_map(|it| it.start() / PAGE_BITS..=it.end() / PAGE_BITS);
        let bytes = |page: u64| match value {
            Value::Bitmap(it) => {
                PAGE_BYTES.min(8 * it.count(page * PAGE_BITS..(page + 1) * PAGE_BITS))
            }
            Value::Sketch(sketch) => sketch.as_bytes().len() as u64,
            _ => 0,
        };
        pages.dedup().filter(|&page| self.0.insert((key, page))).map(bytes).sum()
    }
}

/// The string that a command changes in place, and the bits whose pages it may copy.
fn bits_written<'a>(
    command: &'a Command,
    context: &Context,
) -> Option<(&'a str, Vec<RangeInclusive<u64>>)> {
    let one = |offset: u64| offset..=offset;
    Some(match command.request.as_ref()? {
        Request::BitmapSetBit(it) => (&it.key, vec![one(it.offset)]),
        Request::BitmapSetBits(it) if it.ids.is_empty() => {
            (&it.key, it.offsets.iter().copied().map(one).collect())
        }
        Request::BitmapSetBits(it) => {
            let map = context.id_map(&it.id_map).ok()??;
            let known = map.offsets(it.ids.iter()).into_iter().flatten().map_into().map(one);
            (&it.key, known.chain([map.len()..=map.len() + it.ids.len() as u64]).collect())
        }
        Request::BitmapFields(it) => {
            let writes = it.operations.iter().filter(|it| it.action.is_some());
            (&it.key, writes.map(|it| it.offset..=it.offset + u64::from(it.bits) - 1).collect())
        }
        // The pages between are replaced, and take no copy.
        Request::BitmapSetBitRange(it) => (&it.key, vec![one(it.start), one(it.end?)]),
        // All but the first page are paid for by the request's own bytes.
        Request::BitmapWriteBytes(it) => {
            (&it.key, vec![one(it.offset.unwrap_or(0).saturating_mul(8))])
        }
        Request::HyperloglogAdd(it) => (&it.key, vec![one(0)]),
        Request::HyperloglogMerge(it) => (&it.destination, vec![one(0)]),
        _ => return None,
    })
}
