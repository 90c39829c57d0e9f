pub mod groups;
pub mod info;
pub mod pending;
pub mod read;
pub mod write;

use compact_str::CompactString;

use crate::api::{Entry, Error, Reason, References, unescape};
use crate::redis::Value;
use crate::redis::commands::Plan;
use crate::redis::fault::{Fault, Result};
use crate::redis::words::Words;
use crate::structures::names::ByBytes;
use crate::structures::stream::EntryId;

const REFERENCES: [(&str, References); 3] =
    [("KEEPREF", References::Keep), ("DELREF", References::Delete), ("ACKED", References::Acked)];

const BAD_SUBCOMMAND: &str = "unknown subcommand or wrong number of arguments";

/// Translates what follows a key and a group.
type Translate = fn(String, String, &mut Words) -> Result<Plan>;

fn is_id(word: &[u8]) -> bool {
    str::from_utf8(word).is_ok_and(|text| EntryId::parse(text, 0).is_some())
}

/// An ID, or one of these special forms. The API's own short forms, such as "", do not pass.
fn id_or(words: &mut Words, special: &[&str]) -> Result<String> {
    let word = words.bytes()?;
    if !is_id(word) && !special.iter().any(|form| form.as_bytes() == word) {
        return Err(Fault::not_an_id());
    }
    Ok(String::from_utf8_lossy(word).into())
}

fn id(words: &mut Words) -> Result<String> {
    id_or(words, &[])
}

/// One end of a range.
fn bound(words: &mut Words) -> Result<String> {
    match words.peek() {
        Some([b'(', excluded @ ..]) if is_id(excluded) => words.name(),
        _ => id_or(words, &["-", "+"]),
    }
}

/// What follows IDS: a count, and that many words. Redis reads them after the other options.
fn counted_ids<'a>(words: &mut Words<'a>, [bad_count, too_few]: [&str; 2]) -> Result<Words<'a>> {
    let count = words.positive(bad_count)?;
    let fault = || Fault::phrased(too_few, format_args!("fewer than {count} IDs follow"));
    words.split_off(count as usize).ok_or_else(fault)
}

/// KEEPREF, DELREF or ACKED, and the IDS block, in either order.
fn references_and_ids(words: &mut Words) -> Result<(i32, Vec<String>)> {
    let before = words.try_choice(&REFERENCES);
    words.choice(&[("IDS", ())])?;
    let phrases =
        ["Number of IDs must be a positive integer", "must match the number of arguments"];
    let mut ids = counted_ids(words, phrases)?;
    let references = before.or_else(|| words.try_choice(&REFERENCES)).unwrap_or_default();
    words.end()?;
    Ok((references.into(), ids.all(id)?))
}

/// A name in full, as Redis has it in an error, except that the error stays UTF-8.
fn spelled(name: &str) -> String {
    String::from_utf8_lossy(&unescape(name)).into()
}

fn no_key_or_group(key: &str, group: &str, place: &str) -> Fault {
    let [key, group] = [key, group].map(spelled);
    Fault::coded("NOGROUP", format_args!("No such key '{key}' or consumer group '{group}'{place}"))
}

/// For a command that has another error for a missing key.
fn no_group(key: &str, group: &str) -> Fault {
    let [key, group] = [key, group].map(spelled);
    Fault::coded("NOGROUP", format_args!("No such consumer group '{group}' for key name '{key}'"))
}

/// Reads a key and a group, and has the rest of the command translated. `missing` words the error for
/// a group that is not there, and `other` any other.
fn in_group(
    words: &mut Words,
    translate: Translate,
    missing: fn(&str, &str) -> Fault,
    other: fn(Error) -> Fault,
) -> Result<Plan> {
    let key = words.name()?;
    let group = words.name()?;
    let names = [&key, &group].map(CompactString::from);
    Ok(translate(key, group, words)?.on_error(move |error| match error.reason {
        Reason::NoGroup => missing(&names[0], &names[1]).into(),
        _ => other(error).into(),
    }))
}

/// A command on a group's pending entries.
pub fn on_pending(words: &mut Words, translate: Translate) -> Result<Plan> {
    in_group(words, translate, |key, group| no_key_or_group(key, group, ""), Fault::from)
}

pub fn xgroup(words: &mut Words, translate: Translate) -> Result<Plan> {
    in_group(words, translate, no_group, Fault::of_xgroup)
}

fn deletion_codes(results: impl Iterator<Item = crate::api::DeleteResult>) -> Value {
    use crate::api::DeleteResult::{Deleted, Missing, Referenced, Unspecified};
    Value::array(results.map(|result| match result {
        Deleted => 1_i64,
        Referenced => 2,
        Missing | Unspecified => -1,
    }))
}

fn entry_parts(entry: Entry) -> Vec<Value> {
    let fields = if entry.deleted { Value::NilArray } else { Value::Fields(entry.fields) };
    vec![entry.id.as_str().into(), fields]
}

fn entry_value(entry: Entry) -> Value {
    Value::Array(entry_parts(entry))
}

fn entries_value(entries: Vec<Entry>) -> Value {
    Value::array(entries.into_iter().map(entry_value))
}

/// Redis has -1 for a span that has no start.
fn span_ms(span: Option<prost_types::Duration>) -> Value {
    span.and_then(crate::api::time::duration_ms).unwrap_or(-1).into()
}

/// Groups and consumers come in the order of their names, and Redis has that of their bytes.
fn by_name<T>(mut items: Vec<T>, name: fn(&T) -> &str) -> impl Iterator<Item = T> {
    items.sort_by(|a, b| ByBytes(name(a)).cmp(&ByBytes(name(b))));
    items.into_iter()
}
