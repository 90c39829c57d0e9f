//! An entry's fields, kept in their wire form.
//!
//! The bytes that a producer sent are the bytes that are logged, stored and sent to every reader.
//! They are checked once, at admission, and never decoded into strings.

use bytes::{Buf, BufMut, Bytes};
use prost::DecodeError;
use prost::encoding::{self, WireType};

/// The number of `fields` in both `NewEntry` and `Entry`.
pub(super) const FIELDS_TAG: u32 = 2;

const NAME_TAG: u32 = 1;
const TEXT_TAG: u32 = 2;
const BINARY_TAG: u32 = 3;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Field<'a> {
    pub name: &'a str,
    pub value: FieldValue<'a>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FieldValue<'a> {
    Text(&'a str),
    Binary(&'a [u8]),
}

impl<'a> Field<'a> {
    pub fn text(name: &'a str, text: &'a str) -> Self {
        let value = FieldValue::Text(text);
        Self { name, value }
    }
}

impl<'a> FieldValue<'a> {
    /// For bytes that came with no type: text if they can be.
    pub fn of(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or(Self::Binary(bytes), Self::Text)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum InvalidField {
    #[error("has neither text nor binary")]
    NoValue,
    #[error("has a name or text that is not UTF-8; send other bytes as binary")]
    NotUtf8,
    #[error("is not a valid Field message")]
    Malformed,
    #[error("has field number {0}, which this server does not know")]
    Unknown(u32),
}

/// A `repeated Field`, encoded.
#[derive(Clone, Debug)]
pub struct Fields(Buffer);

#[derive(Clone, Debug)]
enum Buffer {
    Growing(Vec<u8>),
    Shared(Bytes),
}

impl Fields {
    /// Wraps what `as_bytes` once returned.
    pub fn from_bytes(encoded: Bytes) -> Self {
        Self(Buffer::Shared(encoded))
    }

    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Buffer::Growing(bytes) => bytes,
            Buffer::Shared(bytes) => bytes,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.as_bytes().is_empty()
    }

    pub fn push(&mut self, field: Field<'_>) {
        let value_tag = match field.value {
            FieldValue::Text(_) => TEXT_TAG,
            FieldValue::Binary(_) => BINARY_TAG,
        };
        let name = field.name.as_bytes();
        let value = field.value.as_bytes();
        let buffer = self.start_field(delimited_len(name.len()) + delimited_len(value.len()));
        put_delimited(NAME_TAG, name, buffer);
        put_delimited(value_tag, value, buffer);
    }

    /// Each field, or what is wrong with it.
    pub fn checked(&self) -> impl Iterator<Item = Result<Field<'_>, InvalidField>> {
        let mut rest = self.as_bytes();
        std::iter::from_fn(move || {
            let field = (!rest.is_empty()).then(|| take_delimited(&mut rest))?;
            Some(field.and_then(|(_, encoded)| parse_field(encoded)))
        })
    }

    /// The fields of an entry that has been admitted, and so has no invalid ones.
    pub fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        self.checked().flatten()
    }

    /// Copies one field from the wire, without looking inside it.
    pub(super) fn merge(&mut self, wire: WireType, from: &mut impl Buf) -> Result<(), DecodeError> {
        let len = checked_len(wire, from)?;
        self.start_field(len).put(from.take(len));
        Ok(())
    }

    fn start_field(&mut self, len: usize) -> &mut Vec<u8> {
        match self.0 {
            Buffer::Growing(ref mut buffer) => {
                // Room for a typical entry at once, since its other fields are not yet in sight.
                buffer.reserve(delimited_len(len).max(128usize.saturating_sub(buffer.len())));
                put_header(FIELDS_TAG, len, buffer);
                buffer
            }
            Buffer::Shared(ref bytes) => {
                self.0 = Buffer::Growing(bytes.to_vec());
                self.start_field(len)
            }
        }
    }
}

impl Default for Fields {
    fn default() -> Self {
        Self(Buffer::Growing(Vec::new()))
    }
}

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl<'a> FromIterator<Field<'a>> for Fields {
    fn from_iter<I: IntoIterator<Item = Field<'a>>>(fields: I) -> Self {
        let mut encoded = Self::default();
        fields.into_iter().for_each(|field| encoded.push(field));
        encoded
    }
}

/// Reads the length of a delimited field, all of which is then there to take.
pub(super) fn checked_len(wire: WireType, from: &mut impl Buf) -> Result<usize, DecodeError> {
    encoding::check_wire_type(WireType::LengthDelimited, wire)?;
    let len = prost::decode_length_delimiter(&mut *from)?;
    if len > from.remaining() {
        // Has prost report the shortfall: its errors cannot be built from outside.
        encoding::decode_varint(&mut &[][..])?;
    }
    Ok(len)
}

/// The encoded size of a length-delimited field whose number is below 16.
pub(super) fn delimited_len(len: usize) -> usize {
    1 + prost::length_delimiter_len(len) + len
}

pub(super) fn put_delimited(tag: u32, bytes: &[u8], to: &mut impl BufMut) {
    put_header(tag, bytes.len(), to);
    to.put_slice(bytes);
}

pub(super) fn put_header(tag: u32, len: usize, to: &mut impl BufMut) {
    encoding::encode_key(tag, WireType::LengthDelimited, to);
    encoding::encode_varint(len as u64, to);
}

/// On an error, leaves nothing to read.
fn take_delimited<'a>(from: &mut &'a [u8]) -> Result<(u32, &'a [u8]), InvalidField> {
    let mut rest = std::mem::take(from);
    let (tag, wire) = encoding::decode_key(&mut rest).map_err(|_| InvalidField::Malformed)?;
    if tag > BINARY_TAG {
        return Err(InvalidField::Unknown(tag));
    }
    if wire == WireType::LengthDelimited
        && let Ok(len) = prost::decode_length_delimiter(&mut rest)
        && let Some((bytes, rest)) = rest.split_at_checked(len)
    {
        *from = rest;
        return Ok((tag, bytes));
    }
    Err(InvalidField::Malformed)
}

fn parse_field(mut encoded: &[u8]) -> Result<Field<'_>, InvalidField> {
    let text = |bytes| str::from_utf8(bytes).map_err(|_| InvalidField::NotUtf8);
    let mut name = "";
    let mut value = None;
    while !encoded.is_empty() {
        match take_delimited(&mut encoded)? {
            (NAME_TAG, bytes) => name = text(bytes)?,
            (TEXT_TAG, bytes) => value = Some(FieldValue::Text(text(bytes)?)),
            (BINARY_TAG, bytes) => value = Some(FieldValue::Binary(bytes)),
            _ => return Err(InvalidField::Malformed),
        }
    }
    let value = value.ok_or(InvalidField::NoValue)?;
    Ok(Field { name, value })
}
