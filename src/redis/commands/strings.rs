use super::keys::{Moment, Unit};
use super::{Plan, plan, unless_cut};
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

pub fn getrange(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let start = words.integer()?;
    let end = Some(words.integer()?);
    plan(GetBytesRequest { key, start, end }, |it| {
        unless_cut(it.next_start.is_some(), it.data.into())
    })
}

fn expiry(option: &str, words: &mut Words) -> Result<Expiry> {
    let (unit, moment) = match option {
        "EX" => (Unit::Seconds, Moment::FromNow),
        "PX" => (Unit::Milliseconds, Moment::FromNow),
        "EXAT" => (Unit::Seconds, Moment::Absolute),
        "PXAT" => (Unit::Milliseconds, Moment::Absolute),
        _ => return Ok(Expiry::KeepTtl(true)),
    };
    match (unit.read_ms(words, moment)?, moment) {
        (..=0, _) => Err(Fault::expire_time()),
        (ms, Moment::FromNow) => Ok(Expiry::Ttl(time::duration(ms))),
        (ms, Moment::Absolute) => Ok(Expiry::ExpireTime(time::timestamp(ms))),
    }
}

pub fn set(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let data = words.bytes()?.into();
    let mut request = SetBytesRequest { key, data, ..Default::default() };
    let mut expiry_option = String::new();
    words.options(|option, words| {
        match option {
            "NX" => choose(&mut request.only_if, Presence::Absent.into(), "NX and XX")?,
            "XX" => choose(&mut request.only_if, Presence::Present.into(), "NX and XX")?,
            "GET" => request.return_previous = true,
            "EX" | "PX" | "EXAT" | "PXAT" | "KEEPTTL" => {
                choose(&mut expiry_option, option.into(), "EX, PX, EXAT, PXAT and KEEPTTL")?;
                request.expiry = Some(expiry(option, words)?);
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

pub fn setrange(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let offset = Some(words.at_least(0, "the offset")?);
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
