//! The commands on a range of a sorted set.

use super::{Plan, is_short, plan, unless_cut};
use crate::api::list_request::Range;
use crate::api::rank_request::Subject;
use crate::api::*;
use crate::redis::Value;
use crate::redis::fault::{Fault, Result, Shown};
use crate::redis::words::{self, Words};

#[derive(Clone, Copy, PartialEq)]
pub enum By {
    Rank,
    Score,
    Name,
}

fn scores(min: &[u8], max: &[u8]) -> Result<ScoreRange> {
    // As in Redis, an end with no digits is 0.
    let score = |word: &[u8]| match word {
        [] => Ok(0.0),
        word => words::float_or("min or max is not a float", word),
    };
    let end = |word: &[u8]| match word {
        [b'(', excluded @ ..] => score(excluded).map(|score| (Some(score), true)),
        included => score(included).map(|score| (Some(score), false)),
    };
    let (min, exclude_min) = end(min)?;
    let (max, exclude_max) = end(max)?;
    Ok(ScoreRange { min, max, exclude_min, exclude_max })
}

fn names(words: &mut Words, min: &[u8], max: &[u8]) -> Result<NameRange> {
    let mut end = |word: &[u8]| match word {
        b"-" | b"+" => Ok((None, false)),
        [mark @ (b'(' | b'['), name @ ..] => {
            Ok((Some(words.name_for(name)?.into()), *mark == b'('))
        }
        _ => Err(Fault::phrased(
            "min or max not valid string range item",
            format_args!("{} must be - or +, or start with ( or [", Shown(word)),
        )),
    };
    let is_empty = min == b"+" || max == b"-";
    let (min, exclude_min) = end(min)?;
    let (max, exclude_max) = end(max)?;
    if is_empty {
        // No name is below the empty one.
        return Ok(NameRange { max: Some(String::new()), exclude_max: true, ..Default::default() });
    }
    Ok(NameRange { min, max, exclude_min, exclude_max })
}

impl By {
    fn range(self, words: &mut Words, min: &[u8], max: &[u8]) -> Result<Range> {
        Ok(match self {
            Self::Rank => {
                let start = words::integer(min)?;
                Range::Ranks(RankRange { start, end: Some(words::integer(max)?) })
            }
            Self::Score => Range::Scores(scores(min, max)?),
            Self::Name => Range::Names(names(words, min, max)?),
        })
    }

    fn read(self, words: &mut Words) -> Result<MemberRange> {
        let min = words.bytes()?;
        let max = words.bytes()?;
        let by = Some(match self.range(words, min, max)? {
            Range::Ranks(ranks) => member_range::By::Ranks(ranks),
            Range::Scores(scores) => member_range::By::Scores(scores),
            Range::Names(names) => member_range::By::Names(names),
        });
        Ok(MemberRange { by })
    }
}

/// ZRANGE's options choose what the names of its older forms give: `by`, and whether in reverse.
pub fn zrange(words: &mut Words, form: Option<(By, bool)>) -> Result<Plan> {
    let key = words.name()?;
    let start = words.bytes()?;
    let end = words.bytes()?;
    let (mut by, mut reverse) = form.unzip();
    let mut with_scores = false;
    let mut offset = 0;
    let mut count = -1;
    words.options(|option, words| {
        match option {
            "BYSCORE" if by.is_none() => by = Some(By::Score),
            "BYLEX" if by.is_none() => by = Some(By::Name),
            "REV" if reverse.is_none() => reverse = Some(true),
            "WITHSCORES" => with_scores = true,
            "LIMIT" => (offset, count) = (words.need(2)?.integer()?, words.integer()?),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    words.end()?;
    let by = by.unwrap_or(By::Rank);
    let reverse = reverse.unwrap_or(false);
    match by {
        By::Name if with_scores => return Err(Fault::syntax("BYLEX does not take WITHSCORES")),
        By::Rank if count != -1 => return Err(Fault::syntax("LIMIT needs BYSCORE or BYLEX")),
        By::Rank => offset = 0,
        By::Score | By::Name => {}
    }
    let (min, max) = if reverse && by != By::Rank { (end, start) } else { (start, end) };
    let range = Some(by.range(words, min, max)?);
    if offset < 0 || count == 0 {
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

pub fn zcount(words: &mut Words, by: By) -> Result<Plan> {
    let key = words.name()?;
    let subject = Some(Subject::Range(by.read(words)?));
    plan(RankRequest { key, subject }, |it| it.count)
}

pub fn zremrange(words: &mut Words, by: By) -> Result<Plan> {
    let key = words.name()?;
    let range = Some(by.read(words)?);
    plan(RemoveRequest { key, range, ..Default::default() }, |it| it.removed)
}

pub fn zrank(words: &mut Words, reverse: bool) -> Result<Plan> {
    if words.len() > 3 {
        return Err(Fault::arity(words.command));
    }
    let key = words.name()?;
    let subject = Some(Subject::Name(words.name()?));
    let with_score = words.has("WITHSCORE");
    plan(RankRequest { key, subject }, move |it| {
        let rank = Value::from(if reverse { it.above } else { it.below });
        match it.score {
            _ if !with_score => rank,
            Some(score) => Value::array([rank, score.into()]),
            None => Value::NilArray,
        }
    })
}
