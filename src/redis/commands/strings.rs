use super::keys::{Moment, Unit};
use super::{Plan, Plans, plan, unless_cut};
use crate::api::increment_request::By;
use crate::api::increment_response::Sum;
use crate::api::set_bytes_request::Expiry;
use crate::api::*;
use crate::redis::Value;
use crate::redis::fault::{Fault, Result};
use crate::redis::words::{Words, choose};

pub fn get(words: &mut Words) -> Result<Plan> {
    plan(GetBytesRequest { key: words.name()?, ..Default::default() }, |it| {
        unless_cut(it.next_start.is_some(), it.length.map(|_| it.data).into())
    })
}

/// A key of another type counts as missing.
pub fn mget(words: &mut Words) -> Result<Plans> {
    let get_if_string = |words: &mut Words| {
        Ok(get(words)?.on_error(|error| match error.reason {
            Reason::WrongType => Value::Nil,
            _ => Fault::from(error).into(),
        }))
    };
    Ok(Plans { each: words.all(get_if_string)?, join: |all| first_error_or(all, Value::Array) })
}

fn first_error_or(values: Vec<Value>, reply: fn(Vec<Value>) -> Value) -> Value {
    values.iter().find(|it| it.has_error()).cloned().unwrap_or_else(|| reply(values))
}

pub fn getrange(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let start = words.integer()?;
    let end = Some(words.integer()?);
    plan(GetBytesRequest { key, start, end }, |it| {
        unless_cut(it.next_start.is_some(), it.data.into())
    })
}

fn expiry(words: &mut Words, unit: Unit, moment: Moment) -> Result<Expiry> {
    match (unit.read_ms(words, moment)?, moment) {
        (..=0, _) => Err(Fault::expire_time(words.command)),
        (ms, Moment::FromNow) => Ok(Expiry::Ttl(time::duration(ms))),
        (ms, Moment::Absolute) => Ok(Expiry::ExpireTime(time::timestamp(ms))),
    }
}

fn key_and_value(words: &mut Words) -> Result<SetBytesRequest> {
    let key = words.name()?;
    let data = words.bytes()?.into();
    Ok(SetBytesRequest { key, data, ..Default::default() })
}

pub fn set(words: &mut Words) -> Result<Plan> {
    let mut request = key_and_value(words)?;
    let mut expiry_option = String::new();
    words.options(|option, words| {
        match option {
            "NX" => choose(&mut request.only_if, Presence::Absent.into(), "NX and XX")?,
            "XX" => choose(&mut request.only_if, Presence::Present.into(), "NX and XX")?,
            "GET" => request.return_previous = true,
            "EX" | "PX" | "EXAT" | "PXAT" | "KEEPTTL" => {
                choose(&mut expiry_option, option.into(), "EX, PX, EXAT, PXAT and KEEPTTL")?;
                request.expiry = Some(match option {
                    "EX" => expiry(words, Unit::Seconds, Moment::FromNow)?,
                    "PX" => expiry(words, Unit::Milliseconds, Moment::FromNow)?,
                    "EXAT" => expiry(words, Unit::Seconds, Moment::Absolute)?,
                    "PXAT" => expiry(words, Unit::Milliseconds, Moment::Absolute)?,
                    _ => Expiry::KeepTtl(true),
                });
            }
            "IFEQ" | "IFNE" | "IFDEQ" | "IFDNE" => {
                return Err(Fault::not_offered("option", option.as_bytes()));
            }
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    if request.return_previous {
        return plan(request, |it| it.previous);
    }
    plan(request, |it| it.written().then_some(Value::OK))
}

pub fn mset(words: &mut Words) -> Result<Plans> {
    if words.len() % 2 == 1 {
        return Err(Fault::arity(words.command));
    }
    let each = words.all(|it| plan(key_and_value(it)?, |_| Value::OK))?;
    Ok(Plans { each, join: |all| first_error_or(all, |_| Value::OK) })
}

pub fn setex(words: &mut Words, unit: Unit) -> Result<Plan> {
    let key = words.name()?;
    let expiry = Some(expiry(words, unit, Moment::FromNow)?);
    let data = words.bytes()?.into();
    plan(SetBytesRequest { key, data, expiry, ..Default::default() }, |_| Value::OK)
}

pub fn setnx(words: &mut Words) -> Result<Plan> {
    let only_if = Presence::Absent.into();
    plan(SetBytesRequest { only_if, ..key_and_value(words)? }, |it| it.written)
}

pub fn getset(words: &mut Words) -> Result<Plan> {
    plan(SetBytesRequest { return_previous: true, ..key_and_value(words)? }, |it| it.previous)
}

/// Replaces the string with one that has expired already.
pub fn getdel(words: &mut Words) -> Result<Plan> {
    let request = SetBytesRequest {
        key: words.name()?,
        only_if: Presence::Present.into(),
        return_previous: true,
        expiry: Some(Expiry::ExpireTime(time::timestamp(0))),
        ..Default::default()
    };
    plan(request, |it| it.previous)
}

pub fn increment(words: &mut Words, step: fn(&mut Words) -> Result<By>) -> Result<Plan> {
    let key = words.name()?;
    let by = Some(step(words)?);
    plan(IncrementRequest { key, by, ..Default::default() }, move |it| {
        it.sum.map(|sum| match sum {
            Sum::Integer(sum) if matches!(by, Some(By::Integer(_))) => Value::from(sum),
            Sum::Integer(sum) => sum.to_string().into(),
            Sum::Real(sum) => sum.to_string().into(),
        })
    })
}

pub fn negated(words: &mut Words) -> Result<By> {
    let overflow = || Fault::phrased("decrement would overflow", "-2^63 has no opposite");
    words.integer()?.checked_neg().map(By::Integer).ok_or_else(overflow)
}

pub fn setrange(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let offset = Some(words.at_least(0, "offset is out of range")?);
    let data = words.bytes()?.into();
    plan(WriteBytesRequest { key, offset, data, ..Default::default() }, |it| it.length)
}

pub fn append(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let data = words.bytes()?.into();
    plan(WriteBytesRequest { key, data, ..Default::default() }, |it| it.length)
}

pub fn strlen(words: &mut Words) -> Result<Plan> {
    plan(BitmapServiceLengthRequest { key: words.name()? }, |it| it.length)
}
