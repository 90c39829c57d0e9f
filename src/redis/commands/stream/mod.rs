pub mod groups;
pub mod info;
pub mod pending;
pub mod read;
pub mod write;

use crate::api::{Entry, References};
use crate::redis::Value;
use crate::redis::fault::{Fault, Result};
use crate::redis::words::Words;
use crate::structures::names::ByBytes;
use crate::structures::stream::EntryId;

const REFERENCES: [(&str, References); 3] =
    [("KEEPREF", References::Keep), ("DELREF", References::Delete), ("ACKED", References::Acked)];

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

/// What follows IDS: a count, and that many IDs.
fn counted_ids(words: &mut Words) -> Result<Vec<String>> {
    let count = words.at_least(1, "the count after IDS")?;
    (0..count).map(|_| id(words)).collect()
}

/// KEEPREF, DELREF or ACKED, and the IDS block, in either order.
fn references_and_ids(words: &mut Words) -> Result<(i32, Vec<String>)> {
    let before = words.try_choice(&REFERENCES);
    words.choice(&[("IDS", ())])?;
    let ids = counted_ids(words)?;
    Ok((before.or_else(|| words.try_choice(&REFERENCES)).unwrap_or_default().into(), ids))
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
