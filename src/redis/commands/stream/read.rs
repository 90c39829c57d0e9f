use std::collections::HashSet;

use super::{bound, entries_value, entry_parts, id_or};
use crate::api::*;
use crate::redis::Value;
use crate::redis::commands::{Plan, is_short, plan, unless_cut};
use crate::redis::fault::{Fault, Result};
use crate::redis::words::Words;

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
    if words.len() % 2 == 1 {
        return Err(Fault::syntax("STREAMS needs as many IDs as keys"));
    }
    let keys: Vec<String> = (0..words.len() / 2).map(|_| words.name()).collect::<Result<_>>()?;
    keys.into_iter().map(|key| Ok(Cursor { key, after: id_or(words, special)? })).collect()
}

fn span(words: &mut Words, option: &str) -> Result<Option<prost_types::Duration>> {
    Ok(Some(time::duration(words.at_least(0, option)?)))
}

fn by_stream(batches: impl Iterator<Item = (String, Value)>) -> Value {
    let streams: Vec<_> = batches.map(|(key, entries)| (key.into(), entries)).collect();
    if streams.is_empty() { Value::NilArray } else { Value::Table(streams) }
}

pub fn xread(words: &mut Words) -> Result<Plan> {
    let mut request = FetchRequest::default();
    words.options(|option, words| {
        match option {
            "COUNT" => request.limit = words.clamped()?,
            "BLOCK" => request.block = span(words, option)?,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    request.streams = cursors(words, &["$", "+"])?;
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
    let mut has_group = false;
    words.options(|option, words| {
        match option {
            "GROUP" => (request.group, request.consumer) = (words.name()?, words.name()?),
            "COUNT" => request.limit = words.clamped()?,
            "BLOCK" => request.block = span(words, option)?,
            "CLAIM" => request.claim_idle = span(words, option)?,
            "NOACK" => request.no_ack = true,
            _ => return Ok(false),
        }
        has_group |= option == "GROUP";
        Ok(true)
    })?;
    request.streams = cursors(words, &[">"])?;
    if !has_group {
        return Err(Fault::syntax("GROUP is missing"));
    }
    let claims = |cursor: &&Cursor| request.claim_idle.is_some() && cursor.after == ">";
    let claiming: HashSet<String> =
        request.streams.iter().filter(claims).map(|cursor| cursor.key.clone()).collect();
    plan(request, move |it| {
        by_stream(it.batches.into_iter().map(|EntryBatch { key, entries, .. }| {
            if claiming.contains(&key) {
                (key, Value::array(entries.into_iter().map(claimed_value)))
            } else {
                (key, entries_value(entries))
            }
        }))
    })
}
