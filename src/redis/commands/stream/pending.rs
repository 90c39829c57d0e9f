use super::{
    bound, by_name, counted_ids, deletion_codes, entries_value, id, is_id, references_and_ids,
    span_ms,
};
use crate::api::claim_request::Delivered;
use crate::api::*;
use crate::redis::Value;
use crate::redis::commands::{Plan, is_short, plan, unless_cut};
use crate::redis::fault::{Fault, NOT_AN_INTEGER, Result};
use crate::redis::words::{self, Words};

pub fn xack(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let group = words.name()?;
    let ids = words.all(id)?;
    plan(AckRequest { key, group, ids, ..Default::default() }, |it| it.acknowledged)
}

pub fn xackdel(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let group = words.name()?;
    let (references, ids) = references_and_ids(words)?;
    let request = AckDeleteRequest { key, group, ids, references, ..Default::default() };
    plan(request, |it| deletion_codes(it.results()))
}

pub fn xnack(key: String, group: String, words: &mut Words) -> Result<Plan> {
    let modes =
        [("SILENT", NackMode::Silent), ("FAIL", NackMode::Fail), ("FATAL", NackMode::Fatal)];
    let mode = words.choice_or("mode must be SILENT, FAIL, or FATAL", &modes)?.into();
    let mut request = NackRequest { key, group, mode, ..Default::default() };
    let mut ids = None;
    words.options(|option, words| {
        match option {
            _ if words.is_empty() && option != "FORCE" => return Ok(false),
            "IDS" => {
                let phrases = ["numids must be a positive integer", "doesn't match numids"];
                if words.peek().and_then(|it| words::integer(it).ok()) > Some(i32::MAX.into()) {
                    return Err(Fault::phrased(phrases[0], "it has more than 31 bits"));
                }
                ids = Some(counted_ids(words, phrases)?);
            }
            "RETRYCOUNT" => {
                request.deliveries = Some(words.at_least(0, "Invalid RETRYCOUNT value")?);
            }
            "FORCE" => request.force = true,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    words.end_or("Unrecognized XNACK option")?;
    request.ids = ids.ok_or_else(|| Fault::syntax("IDS is missing"))?.all(id)?;
    plan(request, |it| it.released)
}

fn claimed(entries: Vec<Entry>, ids_only: bool) -> Value {
    if ids_only {
        Value::array(entries.iter().map(|it| it.id.as_str()))
    } else {
        entries_value(entries)
    }
}

pub fn xclaim(key: String, group: String, words: &mut Words) -> Result<Plan> {
    let consumer = words.name()?;
    let min_idle = words.clamped_ms("Invalid min-idle-time argument for XCLAIM")?;
    let mut request = ClaimRequest { key, group, consumer, min_idle, ..Default::default() };
    while words.peek().is_some_and(is_id) {
        request.ids.push(id(words)?);
    }
    words.options(|option, words| {
        // A negative number is the same as none.
        let number = |words: &mut Words| {
            let number = words.integer_or(&format!("Invalid {option} option argument for XCLAIM"));
            number.map(|it| u64::try_from(it).ok())
        };
        match option {
            "FORCE" => request.force = true,
            "JUSTID" => request.ids_only = true,
            _ if words.is_empty() => return Ok(false),
            "IDLE" => request.delivered = number(words)?.map(time::duration).map(Delivered::Idle),
            "TIME" => {
                request.delivered =
                    number(words)?.map(time::timestamp).map(Delivered::DeliveryTime);
            }
            "RETRYCOUNT" => request.deliveries = number(words)?,
            "LASTID" => request.last_id = id(words)?,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    words.end_or("Unrecognized XCLAIM option")?;
    let ids_only = request.ids_only;
    plan(request, move |it| claimed(it.entries, ids_only))
}

pub fn xautoclaim(key: String, group: String, words: &mut Words) -> Result<Plan> {
    let consumer = words.name()?;
    let min_idle = words.clamped_ms("Invalid min-idle-time argument for XAUTOCLAIM")?;
    let start = bound(words)?;
    let mut request =
        AutoClaimRequest { key, group, consumer, min_idle, start, ..Default::default() };
    words.options(|option, words| {
        match option {
            "COUNT" => request.limit = words.positive("COUNT must be > 0")?,
            "JUSTID" => request.ids_only = true,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    let ids_only = request.ids_only;
    plan(request, move |it| {
        let next = if it.next_id.is_empty() { "0-0" } else { &it.next_id };
        Value::array([next.into(), claimed(it.entries, ids_only), Value::array(it.deleted_ids)])
    })
}

fn summary(summary: PendingSummaryResponse) -> Value {
    let id = |id: String| Value::from((!id.is_empty()).then_some(id));
    let holder = |it: PendingCount| Value::array([it.consumer, it.pending.to_string()]);
    let holders = match summary.pending {
        Some(1..) => Value::array(by_name(summary.consumers, |it| &it.consumer).map(holder)),
        _ => Value::NilArray,
    };
    let parts = [summary.pending.into(), id(summary.first_id), id(summary.last_id), holders];
    unless_cut(summary.truncated, Value::array(parts))
}

pub fn xpending(key: String, group: String, words: &mut Words) -> Result<Plan> {
    if words.is_empty() {
        return plan(PendingSummaryRequest { key, group }, summary);
    }
    let min_idle = if words.has("IDLE") { words.clamped_ms(NOT_AN_INTEGER)? } else { None };
    words.need(3)?;
    let start = bound(words)?;
    let end = bound(words)?;
    let count = words.clamped()?;
    let consumer = words.optional(Words::name)?;
    let limit = count.max(1);
    plan(ListPendingRequest { key, group, start, end, limit, consumer, min_idle }, move |it| {
        let is_cut = !it.next_id.is_empty() && is_short(&it.entries, limit);
        let describe = |it: PendingEntry| {
            let owner = it.consumer.unwrap_or_default();
            Value::array([it.id.into(), owner.into(), span_ms(it.idle), it.deliveries.into()])
        };
        unless_cut(is_cut, Value::array(it.entries.into_iter().take(count as usize).map(describe)))
    })
}
