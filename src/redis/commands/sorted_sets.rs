use super::keys::{Scan, condition};
use super::{Plan, is_short, plan, unless_cut};
use crate::api::list_request::Range;
use crate::api::*;
use crate::redis::Value;
use crate::redis::fault::{Fault, Result, Shown};
use crate::redis::value::double_text;
use crate::redis::words::{self, Words};

pub fn zadd(words: &mut Words) -> Result<Plan> {
    let mut request = SetScoresRequest { key: words.name()?, ..Default::default() };
    let mut counts_changes = false;
    words.options(|option, _| {
        match option {
            "CH" => counts_changes = true,
            "INCR" => request.increment = true,
            _ => return condition(option, &mut request.only_if, &mut request.only_when),
        }
        Ok(true)
    })?;
    request.members = words.all(|it| Ok(ScoredName { score: it.float()?, name: it.name()? }))?;
    if request.increment {
        return plan(request, |it| it.score);
    }
    plan(request, move |it| if counts_changes { it.changed } else { it.added })
}

pub fn zrem(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let names = words.all(Words::name)?;
    plan(RemoveRequest { key, names, ..Default::default() }, |it| it.removed)
}

pub fn zcard(words: &mut Words) -> Result<Plan> {
    plan(GeoServiceCountRequest { key: words.name()? }, |it| it.count)
}

pub fn zscore(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let names = vec![words.name()?];
    plan(GetRequest { key, names, with_attributes: false }, |it| {
        it.locations.first().and_then(|it| it.score)
    })
}

pub fn zscan(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let mut scan = Scan::start(words)?;
    words.options(|option, words| scan.take(option, words))?;
    let Scan { cursor, pattern, limit } = scan;
    plan(GeoServiceScanRequest { key, cursor, pattern, limit, with_details: false }, |it| {
        let texts = it.members.into_iter().flat_map(|it| {
            let score = double_text(it.score());
            [it.name, score]
        });
        Scan::reply(it.cursor, Value::array(texts))
    })
}

fn scores(min: &[u8], max: &[u8]) -> Result<Range> {
    // As in Redis, an end with no digits is 0.
    let score = |word: &[u8]| if word.is_empty() { Ok(0.0) } else { words::float(word) };
    let end = |word: &[u8]| match word {
        [b'(', excluded @ ..] => score(excluded).map(|score| (Some(score), true)),
        included => score(included).map(|score| (Some(score), false)),
    };
    let (min, exclude_min) = end(min)?;
    let (max, exclude_max) = end(max)?;
    Ok(Range::Scores(ScoreRange { min, max, exclude_min, exclude_max }))
}

/// `None` is a range that starts above every name, or ends below them all.
fn names(words: &mut Words, min: &[u8], max: &[u8]) -> Result<Option<Range>> {
    let mut end = |word: &[u8]| match word {
        b"-" | b"+" => Ok((None, false)),
        [mark @ (b'(' | b'['), name @ ..] => {
            Ok((Some(words.name_for(name)?.into()), *mark == b'('))
        }
        _ => Err(Fault::err(format_args!("{} must be - or +, or start with ( or [", Shown(word)))),
    };
    let is_empty = min == b"+" || max == b"-";
    let (min, exclude_min) = end(min)?;
    let (max, exclude_max) = end(max)?;
    Ok((!is_empty).then_some(Range::Names(NameRange { min, max, exclude_min, exclude_max })))
}

pub fn zrange(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let start = words.bytes()?;
    let end = words.bytes()?;
    let mut by = String::new();
    let mut reverse = false;
    let mut with_scores = false;
    let mut offset = 0;
    let mut count = -1;
    words.options(|option, words| {
        match option {
            "BYSCORE" | "BYLEX" if by.is_empty() => by = option.into(),
            "REV" if !reverse => reverse = true,
            "WITHSCORES" => with_scores = true,
            "LIMIT" => (offset, count) = (words.integer()?, words.integer()?),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    let (min, max) = if reverse { (end, start) } else { (start, end) };
    let range = match by.as_str() {
        "BYSCORE" => Some(scores(min, max)?),
        "BYLEX" if with_scores => return Err(Fault::syntax("BYLEX does not take WITHSCORES")),
        "BYLEX" => names(words, min, max)?,
        _ if count != -1 => return Err(Fault::syntax("LIMIT needs BYSCORE or BYLEX")),
        _ => {
            offset = 0;
            let start = words::integer(start)?;
            let end = Some(words::integer(end)?);
            Some(Range::Ranks(RankRange { start, end }))
        }
    };
    if range.is_none() || offset < 0 || count == 0 {
        // Only the key's type is left to check.
        return plan(GeoServiceCountRequest { key }, |_| Value::Array(Vec::new()));
    }
    let offset = offset as u64;
    let limit = count.max(0) as u64;
    plan(ListRequest { key, range, reverse, offset, limit, ..Default::default() }, move |it| {
        let is_cut = !it.next_page_token.is_empty() && is_short(&it.members, limit);
        let members = it.members.into_iter().map(|it| (it.name.into(), it.score.into()));
        let reply = if with_scores {
            Value::Pairs(members.collect())
        } else {
            Value::array(members.map(|it| it.0))
        };
        unless_cut(is_cut, reply)
    })
}
