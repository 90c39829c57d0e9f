use super::{REFERENCES, deletion_codes, id, is_id, references_and_ids};
use crate::api::trim_rule::Threshold;
use crate::api::*;
use crate::engine::Handler;
use crate::redis::Value;
use crate::redis::commands::{Plan, plan};
use crate::redis::fault::{Fault, Result};
use crate::redis::words::Words;

/// The options that XADD and XTRIM share.
#[derive(Default)]
struct Trim {
    threshold: Option<Threshold>,
    is_approximate: bool,
    limit: Option<u64>,
    references: Option<References>,
}

impl Trim {
    fn take(&mut self, option: &str, words: &mut Words) -> Result<bool> {
        match option {
            "MAXLEN" | "MINID" if self.threshold.is_some() => {
                return Err(Fault::syntax("give one MAXLEN or one MINID"));
            }
            "MAXLEN" | "MINID" => {
                self.is_approximate = words.try_choice(&[("~", true), ("=", false)]) == Some(true);
                self.threshold = Some(match option {
                    "MAXLEN" => {
                        Threshold::MaxLength(words.at_least(0, "The MAXLEN argument must be >= 0")?)
                    }
                    _ => Threshold::MinId(id(words)?),
                });
            }
            "LIMIT" => self.limit = Some(words.at_least(0, "The LIMIT argument must be >= 0")?),
            _ => match REFERENCES.iter().find(|it| it.0 == option) {
                Some(&(_, it)) if self.references.is_none() => self.references = Some(it),
                _ => return Ok(false),
            },
        }
        Ok(true)
    }

    fn rule(self) -> Result<Option<TrimRule>> {
        if self.limit.is_some() && !self.is_approximate {
            return Err(Fault::syntax("LIMIT needs MAXLEN or MINID with ~"));
        }
        let limit = self.limit.unwrap_or(0);
        let references = self.references.unwrap_or_default();
        let rule = |it| TrimRule { threshold: Some(it), limit, references: references.into() };
        Ok(self.threshold.map(rule))
    }
}

fn deduplication(words: &mut Words, has_id: bool) -> Result<Deduplication> {
    // Binary IDs, such as UUIDs, are only ever compared, so any spelling of their own will do.
    let mut text = || {
        let word = words.bytes()?;
        Ok::<_, Fault>(
            str::from_utf8(word).map_or_else(|_| word.escape_ascii().to_string(), Into::into),
        )
    };
    Ok(Deduplication {
        producer: text()?,
        ids: if has_id { vec![text()?] } else { Vec::new() },
        limit_ids: true,
    })
}

pub fn new_entry(words: &mut Words) -> Result<NewEntry> {
    let id = match words.bytes()? {
        b"*" => "".into(),
        id if is_id(id.strip_suffix(b"-*").unwrap_or(id)) => String::from_utf8_lossy(id),
        _ => return Err(Fault::not_an_id()),
    };
    if words.is_empty() || words.len() % 2 == 1 {
        return Err(Fault::arity("XADD"));
    }
    let mut fields = Fields::default();
    while !words.is_empty() {
        let name = words.bytes()?;
        let name = &words.name_for(name)?;
        let value = FieldValue::of(words.bytes()?);
        fields.push(Field { name, value });
    }
    Ok(NewEntry { id: id.into(), fields })
}

pub fn xadd(words: &mut Words) -> Result<Plan> {
    let mut request = StreamServiceAddRequest { key: words.name()?, ..Default::default() };
    let mut trim = Trim::default();
    words.options(|option, words| {
        match option {
            "NOMKSTREAM" => request.require_stream = true,
            "IDMP" | "IDMPAUTO" if request.deduplication.is_none() => {
                request.deduplication = Some(deduplication(words, option == "IDMP")?);
            }
            "IDMP" | "IDMPAUTO" => return Err(Fault::syntax("give one IDMP or one IDMPAUTO")),
            _ => return trim.take(option, words),
        }
        Ok(true)
    })?;
    request.trim = trim.rule()?;
    request.entries = vec![new_entry(words)?];
    Ok(plan(request, |mut it| it.ids.pop())?.on_error(|error| Fault::of_xadd(error).into()))
}

pub fn xtrim(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let mut trim = Trim::default();
    words.options(|option, words| trim.take(option, words))?;
    words.end()?;
    let trim = Some(trim.rule()?.ok_or_else(|| Fault::syntax("give MAXLEN or MINID"))?);
    plan(TrimRequest { key, trim, ..Default::default() }, |it| it.removed)
}

pub fn xdel(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let ids = words.all(id)?;
    plan(StreamServiceDeleteRequest { key, ids, ..Default::default() }, |it| it.deleted)
}

pub fn xdelex(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let (references, ids) = references_and_ids(words)?;
    let request = StreamServiceDeleteRequest { key, ids, references, ..Default::default() };
    plan(request, |it| deletion_codes(it.results()))
}

pub fn xsetid(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let last_id = id(words)?;
    let mut request = SetLastIdRequest { key, last_id, ..Default::default() };
    words.options(|option, words| {
        match option {
            "ENTRIESADDED" => {
                request.entries_added = Some(words.at_least(0, "entries_added must be positive")?)
            }
            "MAXDELETEDID" => {
                request.max_deleted_id = id(words)?;
                // Redis compares the IDs before it reads on.
                request.check()?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    plan(request, |_| Value::OK)
}

pub fn xcfgset(words: &mut Words) -> Result<Plan> {
    let mut request = ConfigureRequest { key: words.name()?, ..Default::default() };
    if words.is_empty() {
        return Err(Fault::phrased("At least one parameter", "give IDMP-DURATION or IDMP-MAXSIZE"));
    }
    words.options(|option, words| {
        match option {
            "IDMP-DURATION" if request.deduplication_time.is_none() => {
                let seconds = words.integer()?;
                request.deduplication_time = Some(prost_types::Duration { seconds, nanos: 0 });
            }
            "IDMP-MAXSIZE" if request.deduplication_ids.is_none() => {
                request.deduplication_ids = Some(words.clamped()?);
            }
            "IDMP-DURATION" | "IDMP-MAXSIZE" => {
                return Err(Fault::phrased(
                    format_args!("{option} specified multiple times"),
                    "give it once",
                ));
            }
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    plan(request, |_| Value::OK)
}
