use super::{Plan, is_short, plan, unless_cut};
use crate::api::field_operation::Action;
use crate::api::list_bits_request::Source;
use crate::api::*;
use crate::redis::Value;
use crate::redis::fault::{Fault, Result, Shown};
use crate::redis::words::{self, Words};

const BITS: [(&str, bool); 2] = [("0", false), ("1", true)];
const UNITS: [(&str, RangeUnit); 2] = [("BYTE", RangeUnit::Bytes), ("BIT", RangeUnit::Bits)];

fn offset(word: &[u8], unit_bits: u32) -> Result<u64> {
    let bits = words::integer(word).ok().and_then(|units| u32::try_from(units).ok());
    let bits = bits.and_then(|units| units.checked_mul(unit_bits));
    bits.map(u64::from).ok_or_else(|| Fault::err("bit offset is not an integer or out of range"))
}

fn range(words: &mut Words) -> Result<BitRange> {
    if words.len() > 3 {
        return Err(Fault::syntax("a range is a start, an end and a unit"));
    }
    let start = words.integer()?;
    let end = words.optional(Words::integer)?;
    let unit = words.try_choice(&UNITS);
    Ok(BitRange { start, end, unit: unit.unwrap_or_default().into() })
}

pub fn setbit(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let offset = offset(words.bytes()?, 1)?;
    let value = words.choice_or("bit is not an integer or out of range", &BITS)?;
    plan(SetBitRequest { key, offset, value, ..Default::default() }, |it| it.previous)
}

pub fn getbit(words: &mut Words) -> Result<Plan> {
    plan(GetBitRequest { key: words.name()?, offset: offset(words.bytes()?, 1)? }, |it| it.value)
}

pub fn bitcount(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    if words.len() == 1 {
        return Err(Fault::syntax("a start needs an end"));
    }
    let range = words.optional(range)?;
    plan(BitmapServiceCountRequest { key, range }, |it| it.count)
}

pub fn bitpos(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    words.peek().map(words::integer).transpose()?;
    let value = words.choice_or("The bit argument must be 1 or 0", &BITS)?;
    let range = words.optional(range)?;
    plan(FindRequest { key, value, range, last: false }, |it| {
        it.offset.map_or(-1, |offset| offset as i64)
    })
}

pub fn bitrangeintarray(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let start = words.integer()?;
    let end = Some(words.integer()?);
    let mut unit = RangeUnit::Bytes;
    let mut limit = None;
    let mut operation = BitOperation::Or;
    words.options(|option, words| {
        match option {
            "BYTE" => unit = RangeUnit::Bytes,
            "BIT" => unit = RangeUnit::Bits,
            "LIMIT" => limit = Some(words.at_least(0, "LIMIT can't be negative")?),
            "ZEROS" => operation = BitOperation::Not,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    if limit == Some(0) {
        // Only the key's type is left to check.
        return plan(BitmapServiceLengthRequest { key }, |_| Value::Array(Vec::new()));
    }
    let limit = limit.unwrap_or(0);
    let bits = Combination { operation: operation.into(), keys: vec![key], ..Default::default() };
    let request = ListBitsRequest {
        source: Some(Source::Combination(bits)),
        range: Some(BitRange { start, end, unit: unit.into() }),
        whole_bytes: unit == RangeUnit::Bytes,
        limit,
        ..Default::default()
    };
    plan(request, move |it| {
        unless_cut(
            it.next_start.is_some() && is_short(&it.offsets, limit),
            Value::Offsets(it.offsets),
        )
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
            let cause = format!("{} is not from i1 to i64, or u1 to u63", Shown(word));
            return Err(Fault::phrased("Invalid bitfield type", cause));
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
            "GET" => operations.push(field(words.need(2)?, overflow)?),
            "SET" | "INCRBY" => {
                let field = field(words.need(3)?, overflow)?;
                let number = words.integer()?;
                let action = if option == "SET" { Action::Set } else { Action::Increment };
                operations.push(FieldOperation { action: Some(action(number)), ..field });
            }
            "OVERFLOW" => {
                overflow = words.choice_or(
                    "Invalid OVERFLOW type specified",
                    &[
                        ("WRAP", Overflow::Wrap),
                        ("SAT", Overflow::Saturate),
                        ("FAIL", Overflow::Fail),
                    ],
                )?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    words.end()?;
    if !may_write && operations.iter().any(|it| it.action.is_some()) {
        return Err(Fault::phrased("BITFIELD_RO only supports the GET subcommand", "use BITFIELD"));
    }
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
