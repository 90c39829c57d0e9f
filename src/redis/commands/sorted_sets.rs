use super::keys::{Conditions, Scan};
use super::{Plan, plan};
use crate::api::*;
use crate::redis::Value;
use crate::redis::fault::{Fault, Result};
use crate::redis::value::double_text;
use crate::redis::words::{self, Words};

fn scored_name(words: &mut Words) -> Result<ScoredName> {
    Ok(ScoredName { score: words.float()?, name: words.name()? })
}

pub fn zadd(words: &mut Words) -> Result<Plan> {
    let mut request = SetScoresRequest { key: words.name()?, ..Default::default() };
    let mut counts_changes = false;
    let mut conditions = Conditions::default();
    words.options(|option, _| {
        match option {
            "CH" => counts_changes = true,
            "INCR" => request.increment = true,
            _ => return Ok(conditions.take(option)),
        }
        Ok(true)
    })?;
    if words.is_empty() || words.len() % 2 == 1 {
        return Err(Fault::syntax("give a score and a name for each member"));
    }
    (request.only_if, request.only_when) = conditions.checked()?;
    request.members = words.all(scored_name)?;
    if request.increment {
        return plan(request, |it| it.score);
    }
    plan(request, move |it| if counts_changes { it.changed } else { it.added })
}

pub fn zincrby(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let members = vec![scored_name(words)?];
    plan(SetScoresRequest { key, members, increment: true, ..Default::default() }, |it| it.score)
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

pub fn zcombine(words: &mut Words, operation: SetOperation) -> Result<Plan> {
    let destination = words.name()?;
    let count = words.at_least(1, "at least 1 input key is needed")?;
    words.need(count as usize)?;
    let source = |_| Ok(WeightedSet { key: words.name()?, weight: None });
    let sources = (0..count).map(source).collect::<Result<_>>()?;
    let mut request = GeoServiceCombineRequest { destination, sources, ..Default::default() };
    request.set_operation(operation);
    words.options(|option, words| {
        match option {
            _ if operation == SetOperation::Difference => return Ok(false),
            "WEIGHTS" => {
                words.need(request.sources.len())?;
                for source in &mut request.sources {
                    let weight = words::float_or("weight value is not a float", words.bytes()?)?;
                    source.weight = Some(weight);
                }
            }
            "AGGREGATE" => request.set_aggregate(words.choice(&[
                ("SUM", Aggregate::Sum),
                ("MIN", Aggregate::Min),
                ("MAX", Aggregate::Max),
                ("COUNT", Aggregate::Count),
            ])?),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    plan(request, |it| it.stored)
}
