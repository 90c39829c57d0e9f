use super::{BAD_SUBCOMMAND, id_or};
use crate::api::*;
use crate::redis::Value;
use crate::redis::commands::{Plan, plan};
use crate::redis::fault::{Fault, Result};
use crate::redis::words::Words;
use crate::structures::stream::EntryId;

/// Where a group is put, and the options after that.
#[derive(Default)]
struct Place {
    start: String,
    entries_read: Option<u64>,
    create_stream: bool,
}

/// Redis reports a bad option before a bad ID, so `start` may be an error.
fn place(start: Result<String>, words: &mut Words, creates: bool) -> Result<Place> {
    let mut place = Place::default();
    let has_too_many = words.len() > 2 + usize::from(creates);
    words.options(|option, words| {
        match option {
            "MKSTREAM" if creates => place.create_stream = true,
            // That stands for a count that is not known.
            "ENTRIESREAD" if words.has("-1") => place.entries_read = None,
            "ENTRIESREAD" if !words.is_empty() => {
                let phrase = "value for ENTRIESREAD must be positive or -1";
                place.entries_read = Some(words.at_least(0, phrase)?);
            }
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    words.end_or(BAD_SUBCOMMAND)?;
    if has_too_many {
        return Err(Fault::phrased(BAD_SUBCOMMAND, "give each option once"));
    }
    Ok(Place { start: start?, ..place })
}

pub fn create(key: String, group: String, words: &mut Words) -> Result<Plan> {
    let Place { start, entries_read, create_stream } = place(id_or(words, &["$"]), words, true)?;
    let request =
        CreateGroupRequest { key, group, start, entries_read, create_stream, ..Default::default() };
    plan(request, |_| Value::OK)
}

pub fn setid(key: String, group: String, words: &mut Words) -> Result<Plan> {
    let start = match words.try_choice(&[("-", EntryId::MIN), ("+", EntryId::MAX)]) {
        Some(end) => Ok(end.into()),
        None => id_or(words, &["$"]),
    };
    let Place { start, entries_read, .. } = place(start, words, false)?;
    plan(SeekGroupRequest { key, group, start, entries_read, ..Default::default() }, |_| Value::OK)
}

pub fn destroy(key: String, group: String, _: &mut Words) -> Result<Plan> {
    plan(DeleteGroupRequest { key, group, ..Default::default() }, |it| it.deleted)
}

pub fn createconsumer(key: String, group: String, words: &mut Words) -> Result<Plan> {
    let consumer = words.name()?;
    let request = CreateConsumerRequest { key, group, consumer, ..Default::default() };
    plan(request, |it| it.created)
}

pub fn delconsumer(key: String, group: String, words: &mut Words) -> Result<Plan> {
    let consumer = words.name()?;
    let request = DeleteConsumerRequest { key, group, consumer, ..Default::default() };
    plan(request, |it| it.pending)
}
