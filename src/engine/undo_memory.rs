//! The memory that a transaction needs in order to be undone.
//!
//! It keeps the old form of each page that it writes to, and a few bytes of a request can name a page.
//! Other journals are about as large as the commands' own results.

use foldhash::HashMap;

use super::Context;
use super::value::Value;
use crate::api::Command;
use crate::api::command::Request;

const PAGE_BYTES: u64 = 8192;

/// Below this, the pages are not looked at for a closer estimate.
const SMALL_BYTES: u64 = 256 << 10;

/// From the commands and the contents alone, so that every replica finds the same.
pub fn estimate(commands: &[Command], context: &Context) -> u64 {
    let mut pages = HashMap::<&str, u64>::default();
    for (key, count) in commands.iter().filter_map(pages_written) {
        *pages.entry(key).or_default() += count as u64;
    }
    let bytes = |(key, pages): (&str, u64)| match context.value(key) {
        Some(Value::Bitmap(_)) if pages * PAGE_BYTES <= SMALL_BYTES => pages * PAGE_BYTES,
        Some(value @ (Value::Bitmap(_) | Value::Sketch(_))) => {
            value.nominal_bytes(context.now()).min(pages * PAGE_BYTES)
        }
        _ => 0,
    };
    pages.into_iter().map(bytes).sum()
}

/// The string that a command changes in place, and at most how many of its pages.
fn pages_written(command: &Command) -> Option<(&str, usize)> {
    Some(match command.request.as_ref()? {
        Request::BitmapSetBit(it) => (&it.key, 1),
        Request::BitmapSetBits(it) => (&it.key, it.offsets.len() + it.ids.len()),
        Request::BitmapFields(it) => (&it.key, 2 * it.operations.len()),
        Request::BitmapSetBitRange(it) => (&it.key, 2),
        Request::BitmapWriteBytes(it) => (&it.key, 2 + it.data.len() / PAGE_BYTES as usize),
        Request::HyperloglogAdd(it) => (&it.key, 2),
        Request::HyperloglogMerge(it) => (&it.destination, 2),
        _ => return None,
    })
}
