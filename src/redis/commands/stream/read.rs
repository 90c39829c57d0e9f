use std::collections::HashSet;

use compact_str::CompactString;
use smallvec::SmallVec;

use super::{bound, entries_value, entry_parts, id_or, no_key_or_group};
use crate::api::*;
use crate::redis::Value;
use crate::redis::commands::{Plan, is_short, plan, unless_cut};
use crate::redis::fault::{Fault, Result};
use crate::redis::words::{self, Words};

pub fn xlen(words: &mut Words) -> Result<Plan> {
    plan(StreamServiceLengthRequest { key: words.name()? }, |it| it.length)
}

pub fn xrange(words: &mut Words, reverse: bool) -> Result<Plan> {
    let key = words.name()?;
    let first = bound(words)?;
    let second = bound(words)?;
    let (start, end) = if reverse { (second, first) } else { (first, second) };
    let mut count = None;
    while words.has("COUNT") {
        count = Some(words.clamped()?);
    }
    if count == Some(0) {
        // Redis's answer then tells only whether the stream exists.
        let exists = plan(InfoRequest { key, ..Default::default() }, |_| Value::NilArray)?;
        return Ok(exists.on_error(|error| match error.reason {
            Reason::NoSuchKey => Value::Array(Vec::new()),
            _ => Fault::from(error).into(),
        }));
    }
    let limit = count.unwrap_or(0);
    plan(RangeRequest { key, start, end, limit, reverse }, move |it| {
        unless_cut(
            !it.next_id.is_empty() && is_short(&it.entries, limit),
            entries_value(it.entries),
        )
    })
}

/// What follows STREAMS: the keys, and then a position in each.
fn cursors(words: &mut Words, special: &[&str]) -> Result<Vec<Cursor>> {
    words.choice(&[("STREAMS", ())])?;
    if words.need(1)?.len() % 2 == 1 {
        let phrase = format!("Unbalanced '{}' list of streams", words.command.to_lowercase());
        return Err(Fault::phrased(phrase, "STREAMS needs as many IDs as keys"));
    }
    let keys: Vec<String> = (0..words.len() / 2).map(|_| words.name()).collect::<Result<_>>()?;
    let after = |words: &mut Words| {
        let word = words.peek();
        id_or(words, special).map_err(|fault| match word {
            Some(b">") => Fault::phrased("The > ID can be specified only", "use XREADGROUP"),
            Some(&[form @ (b'$' | b'+')]) => Fault::phrased(
                format_args!("The {} ID is meaningless", char::from(form)),
                "a group reads from > or from an ID",
            ),
            _ => fault,
        })
    };
    keys.into_iter().map(|key| Ok(Cursor { key, after: after(words)? })).collect()
}

/// The options that XREAD and XREADGROUP share.
#[derive(Default)]
struct Limits {
    limit: u64,
    total_limit: u64,
    total_bytes: u64,
    block: Option<prost_types::Duration>,
}

impl Limits {
    fn take(&mut self, option: &str, words: &mut Words) -> Result<bool> {
        match option {
            "COUNT" => self.limit = words.clamped()?,
            "MAXCOUNT" => {
                self.total_limit = words.at_least(1, "MAXCOUNT must be a positive integer")?;
            }
            "MAXSIZE" => {
                self.total_bytes = words.at_least(1, "MAXSIZE must be a positive integer")?;
            }
            "BLOCK" => self.block = Some(words.timeout()?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn checked(self) -> Result<Self> {
        if (1..self.limit).contains(&self.total_limit) {
            let phrase = "MAXCOUNT must be greater than or equal to COUNT";
            return Err(Fault::phrased(phrase, "it bounds all the streams together"));
        }
        Ok(self)
    }
}

fn by_stream(batches: impl Iterator<Item = (String, Value)>) -> Value {
    let streams: Vec<_> = batches.map(|(key, entries)| (key.into(), entries)).collect();
    if streams.is_empty() { Value::NilArray } else { Value::Table(streams) }
}

pub fn xread(words: &mut Words) -> Result<Plan> {
    let mut limits = Limits::default();
    words.options(|option, words| match option {
        "GROUP" | "CLAIM" | "NOACK" => Err(Fault::phrased(
            format_args!("The {option} option is only supported by XREADGROUP"),
            "XREAD has no group",
        )),
        _ => limits.take(option, words),
    })?;
    let streams = cursors(words, &["$", "+"])?;
    let Limits { limit, total_limit, total_bytes, block } = limits.checked()?;
    let request = FetchRequest { streams, limit, total_limit, total_bytes, block };
    plan(request, |it| {
        let with_entries = it.batches.into_iter().filter(|batch| !batch.entries.is_empty());
        by_stream(with_entries.map(|batch| (batch.key, entries_value(batch.entries))))
    })
}

/// With CLAIM, an entry also tells how long it was idle, and how often it was delivered before.
fn claimed_value(entry: Entry) -> Value {
    let idle_ms = entry.idle.and_then(time::duration_ms).unwrap_or(0);
    let earlier_deliveries = entry.deliveries.saturating_sub(1);
    Value::array(entry_parts(entry).into_iter().chain([idle_ms.into(), earlier_deliveries.into()]))
}

pub fn xreadgroup(words: &mut Words) -> Result<Plan> {
    let mut request = FetchGroupRequest::default();
    let mut limits = Limits::default();
    let mut has_group = false;
    words.options(|option, words| {
        match option {
            "GROUP" => (request.group, request.consumer) = (words.need(2)?.name()?, words.name()?),
            "CLAIM" => {
                let ms = words.integer_or("min-idle-time is not an integer")?;
                let ms = words::at_least(0, "min-idle-time must be a positive integer", ms)?;
                request.claim_idle = Some(time::duration(ms));
            }
            "NOACK" => request.no_ack = true,
            _ => return limits.take(option, words),
        }
        has_group |= option == "GROUP";
        Ok(true)
    })?;
    request.streams = cursors(words, &[">"])?;
    if !has_group {
        return Err(Fault::phrased("Missing GROUP option", "give it with a group and a consumer"));
    }
    let Limits { limit, total_limit, total_bytes, block } = limits.checked()?;
    let request = FetchGroupRequest { limit, total_limit, total_bytes, block, ..request };
    let on_error = or_no_group(&request);
    let claims = |cursor: &&Cursor| request.claim_idle.is_some() && cursor.after == ">";
    let claiming: HashSet<String> =
        request.streams.iter().filter(claims).map(|cursor| cursor.key.clone()).collect();
    let read = plan(request, move |it| {
        by_stream(it.batches.into_iter().map(|EntryBatch { key, entries, .. }| {
            if claiming.contains(&key) {
                (key, Value::array(entries.into_iter().map(claimed_value)))
            } else {
                (key, entries_value(entries))
            }
        }))
    })?;
    Ok(read.on_error(on_error))
}

/// Names the stream that lacks the group, as Redis does.
fn or_no_group(request: &FetchGroupRequest) -> impl Fn(Error) -> Value + use<> {
    let keys: SmallVec<[CompactString; 1]> =
        request.streams.iter().map(|cursor| cursor.key.as_str().into()).collect();
    let group = CompactString::from(&request.group);
    move |error| {
        let is_named =
            |key: &&CompactString| error.message.contains(&format!("key {}", Quoted(key)));
        match keys.iter().filter(|_| error.reason == Reason::NoGroup).find(is_named) {
            Some(key) => no_key_or_group(key, &group, " in XREADGROUP with GROUP option").into(),
            None => Fault::from(error).into(),
        }
    }
}
