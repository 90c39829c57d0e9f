use super::id_or;
use crate::api::*;
use crate::redis::Value;
use crate::redis::commands::{Plan, plan};
use crate::redis::fault::{Fault, Result};
use crate::redis::words::Words;
use crate::structures::stream::EntryId;

fn xgroup(plan: Result<Plan>) -> Result<Plan> {
    Ok(plan?.on_error(|error| Fault::of_xgroup(error).into()))
}

/// -1 stands for a count that is not known.
fn entries_read(words: &mut Words) -> Result<Option<u64>> {
    if words.has("-1") { Ok(None) } else { words.at_least(0, "ENTRIESREAD").map(Some) }
}

pub fn create(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let group = words.name()?;
    let start = id_or(words, &["$"])?;
    if words.len() > 3 {
        return Err(Fault::arity("XGROUP CREATE"));
    }
    let mut request = CreateGroupRequest { key, group, start, ..Default::default() };
    words.options(|option, words| {
        match option {
            "MKSTREAM" => request.create_stream = true,
            "ENTRIESREAD" => request.entries_read = entries_read(words)?,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    xgroup(plan(request, |_| Value::OK))
}

pub fn setid(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let group = words.name()?;
    let start = match words.try_choice(&[("-", EntryId::MIN), ("+", EntryId::MAX)]) {
        Some(end) => end.into(),
        None => id_or(words, &["$"])?,
    };
    let entries_read = if words.has("ENTRIESREAD") { entries_read(words)? } else { None };
    let request = SeekGroupRequest { key, group, start, entries_read, ..Default::default() };
    xgroup(plan(request, |_| Value::OK))
}

pub fn destroy(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let group = words.name()?;
    xgroup(plan(DeleteGroupRequest { key, group, ..Default::default() }, |it| it.deleted))
}

pub fn createconsumer(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let group = words.name()?;
    let consumer = words.name()?;
    let request = CreateConsumerRequest { key, group, consumer, ..Default::default() };
    xgroup(plan(request, |it| it.created))
}

pub fn delconsumer(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let group = words.name()?;
    let consumer = words.name()?;
    let request = DeleteConsumerRequest { key, group, consumer, ..Default::default() };
    xgroup(plan(request, |it| it.pending))
}
