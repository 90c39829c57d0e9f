use super::{Plan, plan};
use crate::api::expire_request::Expiry;
use crate::api::*;
use crate::redis::Value;
use crate::redis::fault::{Fault, Result, SYNTAX};
use crate::redis::words::Words;

const TYPES: [(&str, KeyType); 4] = [
    ("string", KeyType::String),
    ("zset", KeyType::Geo),
    ("stream", KeyType::Stream),
    ("idmap", KeyType::IdMap),
];

/// Redis refuses a span that would overflow when added to the clock, which is below 2^42 ms.
const SPAN_MS_MAX: i64 = i64::MAX - (1 << 42);

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds = 1000,
    Milliseconds = 1,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    FromNow,
    Absolute,
}

impl Unit {
    pub(super) fn read_ms(self, words: &mut Words, moment: Moment) -> Result<i64> {
        let ms = words.integer()?.checked_mul(self as i64);
        ms.filter(|&ms| moment == Moment::Absolute || ms <= SPAN_MS_MAX)
            .ok_or_else(|| Fault::expire_time(words.command))
    }
}

pub fn del(words: &mut Words) -> Result<Plan> {
    let keys = words.all(Words::name)?;
    plan(KeyServiceDeleteRequest { keys, ..Default::default() }, |it| it.deleted)
}

pub fn exists(words: &mut Words) -> Result<Plan> {
    plan(ExistsRequest { keys: words.all(Words::name)? }, |it| it.count)
}

pub fn r#type(words: &mut Words) -> Result<Plan> {
    plan(TypeRequest { key: words.name()? }, |reply| {
        Value::Status(TYPES.iter().find(|it| it.1 == reply.r#type()).map_or("none", |it| it.0))
    })
}

/// Each structure keeps its own size, so nothing is sampled.
pub fn memory_usage(words: &mut Words) -> Result<Plan> {
    let keys = vec![words.name()?];
    while words.has("SAMPLES") {
        words.at_least(0, SYNTAX)?;
    }
    plan(DescribeRequest { keys }, |it| it.keys.first().and_then(|it| it.memory_bytes))
}

fn rename_request(words: &mut Words, keep_destination: bool) -> Result<RenameRequest> {
    let key = words.name()?;
    let destination = words.name()?;
    Ok(RenameRequest { key, destination, keep_destination, ..Default::default() })
}

pub fn rename(words: &mut Words) -> Result<Plan> {
    plan(rename_request(words, false)?, |_| Value::OK)
}

pub fn renamenx(words: &mut Words) -> Result<Plan> {
    plan(rename_request(words, true)?, |it| it.renamed)
}

pub fn database(words: &mut Words) -> Result<()> {
    match words.integer()? {
        0 => Ok(()),
        _ => Err(Fault::err("DB index is out of range: only database 0 is offered")),
    }
}

pub fn copy(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let destination = words.name()?;
    let mut request = CopyRequest { key, destination, ..Default::default() };
    words.options(|option, words| {
        match option {
            "REPLACE" => request.replace = true,
            "DB" => database(words)?,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    plan(request, |it| it.copied)
}

pub fn expire(words: &mut Words, unit: Unit, moment: Moment) -> Result<Plan> {
    let key = words.name()?;
    let ms = unit.read_ms(words, moment)?;
    let expiry = Some(match moment {
        Moment::FromNow => Expiry::Ttl(time::duration(ms)),
        Moment::Absolute => Expiry::ExpireTime(time::timestamp(ms)),
    });
    let mut conditions = Conditions::default();
    words.options(|option, _| Ok(conditions.take(option)))?;
    words.end_or("Unsupported option")?;
    let (only_if, only_when) = conditions.checked()?;
    plan(ExpireRequest { key, expiry, only_if, only_when, ..Default::default() }, |it| it.changed)
}

/// Which of NX, XX, GT and LT were given.
#[derive(Default)]
pub(super) struct Conditions([bool; 4]);

impl Conditions {
    pub fn take(&mut self, option: &str) -> bool {
        let place = ["NX", "XX", "GT", "LT"].iter().position(|&it| it == option);
        place.inspect(|&place| self.0[place] = true).is_some()
    }

    /// `only_if` and `only_when`.
    pub fn checked(self) -> Result<(i32, i32)> {
        let conflict =
            |why| Err(Fault::phrased("options at the same time are not compatible", why));
        let only_if = match self.0 {
            [true, false, false, false] => Presence::Absent,
            [true, ..] => return conflict("NX excludes XX, GT and LT"),
            [_, true, ..] => Presence::Present,
            _ => Presence::Unspecified,
        };
        let only_when = match self.0 {
            [.., true, true] => return conflict("GT and LT exclude each other"),
            [.., true, _] => Comparison::Greater,
            [.., true] => Comparison::Less,
            _ => Comparison::Unspecified,
        };
        Ok((only_if.into(), only_when.into()))
    }
}

pub fn ttl(words: &mut Words, unit: Unit, moment: Moment) -> Result<Plan> {
    plan(TtlRequest { key: words.name()? }, move |it| {
        let ms = match moment {
            Moment::FromNow => it.ttl.and_then(time::duration_ms),
            Moment::Absolute => it.expire_time.and_then(time::timestamp_ms),
        };
        let without = if it.exists() { -1 } else { -2 };
        ms.map_or(without, |ms| (ms + unit as i64 / 2) / unit as i64)
    })
}

pub fn persist(words: &mut Words) -> Result<Plan> {
    plan(PersistRequest { key: words.name()?, ..Default::default() }, |it| it.changed)
}

/// What SCAN and ZSCAN share.
#[derive(Default)]
pub(super) struct Scan {
    pub cursor: u64,
    pub pattern: Option<String>,
    pub limit: u64,
}

impl Scan {
    pub fn start(words: &mut Words) -> Result<Self> {
        let cursor = words.name()?.parse().map_err(|_| Fault::err("invalid cursor"));
        Ok(Self { cursor: cursor?, ..Self::default() })
    }

    pub fn take(&mut self, option: &str, words: &mut Words) -> Result<bool> {
        match option {
            "MATCH" => self.pattern = Some(words.name()?),
            "COUNT" => self.limit = words.at_least(1, SYNTAX)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn reply(cursor: Option<u64>, items: Value) -> Value {
        Value::array([cursor.unwrap_or(0).to_string().into(), items])
    }
}

pub fn scan(words: &mut Words) -> Result<Plan> {
    let mut scan = Scan::start(words)?;
    let mut key_type = Some(KeyType::Unspecified);
    words.options(|option, words| {
        if option != "TYPE" {
            return scan.take(option, words);
        }
        key_type = words.try_choice(&TYPES);
        key_type.map_or_else(|| words.bytes().map(|_| true), |_| Ok(true))
    })?;
    let Some(key_type) = key_type else {
        // No key has a type that is not offered.
        return plan(KeyServiceCountRequest {}, |_| Scan::reply(None, Value::Array(Vec::new())));
    };
    let Scan { cursor, pattern, limit } = scan;
    plan(KeyServiceScanRequest { cursor, pattern, limit, r#type: key_type.into() }, |it| {
        Scan::reply(it.cursor, Value::array(it.keys))
    })
}

/// The first page of the scan that KEYS stands for.
pub fn scan_for(words: &mut Words) -> Result<KeyServiceScanRequest> {
    Ok(KeyServiceScanRequest {
        pattern: Some(words.name()?),
        limit: u64::MAX,
        ..Default::default()
    })
}

/// KEYS within a transaction, which has only one look at the keys.
pub fn keys_at_once(scan: KeyServiceScanRequest) -> Result<Plan> {
    plan(scan, |it| match it.cursor {
        None => Value::array(it.keys),
        Some(_) => Fault::err("there are too many keys for KEYS within a transaction").into(),
    })
}

pub fn dbsize(_: &mut Words) -> Result<Plan> {
    plan(KeyServiceCountRequest {}, |it| it.count)
}

/// Either way, the keys are gone when it returns, and large values are freed in the background.
pub fn flush(words: &mut Words) -> Result<Plan> {
    words.try_choice(&[("ASYNC", ()), ("SYNC", ())]);
    plan(FlushRequest::default(), |_| Value::OK)
}
