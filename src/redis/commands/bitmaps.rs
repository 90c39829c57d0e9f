use super::{Plan, plan};
use crate::api::field_operation::Action;
use crate::api::*;
use crate::redis::Value;
use crate::redis::fault::{Fault, Result, Shown};
use crate::redis::words::{self, Words};

fn bit(words: &mut Words) -> Result<bool> {
    words.choice(&[("0", false), ("1", true)])
}

fn offset(word: &[u8], unit_bits: u32) -> Result<u64> {
    let bits = words::integer(word).ok().and_then(|units| u32::try_from(units).ok());
    let bits = bits.and_then(|units| units.checked_mul(unit_bits));
    bits.map(u64::from).ok_or_else(|| Fault::err("bit offset is not an integer or out of range"))
}

fn range(words: &mut Words) -> Result<BitRange> {
    let start = words.integer()?;
    let end = words.optional(Words::integer)?;
    let unit = words.try_choice(&[("BYTE", RangeUnit::Bytes), ("BIT", RangeUnit::Bits)]);
    Ok(BitRange { start, end, unit: unit.unwrap_or_default().into() })
}

pub fn setbit(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let offset = offset(words.bytes()?, 1)?;
    let value = bit(words)?;
    plan(SetBitRequest { key, offset, value, ..Default::default() }, |it| it.previous)
}

pub fn getbit(words: &mut Words) -> Result<Plan> {
    plan(GetBitRequest { key: words.name()?, offset: offset(words.bytes()?, 1)? }, |it| it.value)
}

pub fn bitcount(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let range = words.optional(range)?;
    if range.is_some_and(|range| range.end.is_none()) {
        return Err(Fault::syntax("a start needs an end"));
    }
    plan(BitmapServiceCountRequest { key, range }, |it| it.count)
}

pub fn bitpos(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let value = bit(words)?;
    let range = words.optional(range)?;
    plan(FindRequest { key, value, range, last: false }, |it| {
        it.offset.map_or(-1, |offset| offset as i64)
    })
}

pub fn bitop(words: &mut Words) -> Result<Plan> {
    let operation = words.choice(&[
        ("AND", BitOperation::And),
        ("OR", BitOperation::Or),
        ("XOR", BitOperation::Xor),
        ("NOT", BitOperation::Not),
        ("DIFF", BitOperation::Diff),
        ("DIFF1", BitOperation::Diff1),
        ("ANDOR", BitOperation::Andor),
        ("ONE", BitOperation::One),
    ])?;
    let destination = Some(words.name()?);
    let keys = words.all(Words::name)?;
    let operation = operation.into();
    plan(CombineRequest { operation, keys, destination, ..Default::default() }, |it| it.length)
}

/// A type such as "u8", and an offset in bits, or after "#" in fields.
fn field(words: &mut Words, overflow: Overflow) -> Result<FieldOperation> {
    let word = words.bytes()?;
    let (signed, bits) = match word.split_first().map(|(sign, bits)| (sign, words::integer(bits))) {
        Some((b'i', Ok(bits @ 1..=64))) => (true, bits as u32),
        Some((b'u', Ok(bits @ 1..=63))) => (false, bits as u32),
        _ => {
            let word = Shown(word);
            return Err(Fault::err(format_args!("{word} is not from i1 to i64, or u1 to u63")));
        }
    };
    let offset = match words.bytes()? {
        [b'#', fields @ ..] => offset(fields, bits)?,
        plain => offset(plain, 1)?,
    };
    Ok(FieldOperation { bits, signed, offset, action: None, overflow: overflow.into() })
}

fn fields(words: &mut Words, may_write: bool) -> Result<Plan> {
    let key = words.name()?;
    let mut operations = Vec::new();
    let mut overflow = Overflow::Unspecified;
    words.options(|option, words| {
        match option {
            "GET" => operations.push(field(words, overflow)?),
            "SET" | "INCRBY" if may_write => {
                let field = field(words, overflow)?;
                let number = words.integer()?;
                let action = if option == "SET" { Action::Set } else { Action::Increment };
                operations.push(FieldOperation { action: Some(action(number)), ..field });
            }
            "OVERFLOW" => {
                overflow = words.choice(&[
                    ("WRAP", Overflow::Wrap),
                    ("SAT", Overflow::Saturate),
                    ("FAIL", Overflow::Fail),
                ])?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    plan(FieldsRequest { key, operations, ..Default::default() }, |it| {
        Value::array(it.results.into_iter().map(|result| result.value))
    })
}

pub fn bitfield(words: &mut Words) -> Result<Plan> {
    fields(words, true)
}

pub fn bitfield_ro(words: &mut Words) -> Result<Plan> {
    fields(words, false)
}
