//! Replies, and their bytes in both versions of the protocol.

use std::borrow::Cow;

use bytes::BufMut;

use super::Fault;
use crate::api::{Fields, unescape};

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Nil,
    /// RESP2 has a second nil, for where an array was expected.
    NilArray,
    Status(&'static str),
    Error(Fault),
    Integer(i64),
    Double(f64),
    Bulk(Vec<u8>),
    /// Text that is meant to be shown as it is.
    Verbatim(String),
    Array(Vec<Value>),
    /// A map in RESP3, and flat in RESP2.
    Map(Vec<(Value, Value)>),
    /// A map in RESP3, and an array of pairs in RESP2.
    Table(Vec<(Value, Value)>),
    /// An array of pairs in RESP3, and flat in RESP2.
    Pairs(Vec<(Value, Value)>),
    /// An array that takes a fraction of the memory of one of values.
    Offsets(Vec<u64>),
    /// An entry's names and values in turn, which are written without being copied first.
    Fields(Fields),
}

impl Value {
    pub const OK: Self = Self::Status("OK");

    pub fn array<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }

    pub fn map(fields: impl IntoIterator<Item = (&'static str, Self)>) -> Self {
        Self::Map(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    /// About what it takes in memory.
    pub fn bytes(&self) -> usize {
        let inner = match self {
            Self::Bulk(bytes) => bytes.len(),
            Self::Verbatim(text) => text.len(),
            Self::Offsets(offsets) => size_of_val(&offsets[..]),
            Self::Array(items) => items.iter().map(Self::bytes).sum(),
            Self::Map(pairs) | Self::Table(pairs) | Self::Pairs(pairs) => {
                pairs.iter().map(|(name, value)| name.bytes() + value.bytes()).sum()
            }
            _ => 0,
        };
        size_of::<Self>() + inner
    }

    pub fn has_error(&self) -> bool {
        match self {
            Self::Array(items) => items.iter().any(Self::has_error),
            other => matches!(other, Self::Error(_)),
        }
    }

    /// Replaces the outermost layer with what RESP2 has for it.
    pub fn simplified(self) -> Self {
        match self {
            Self::NilArray => Self::Nil,
            Self::Double(number) => double_text(number).into(),
            Self::Map(pairs) | Self::Pairs(pairs) => {
                Self::array(pairs.into_iter().flat_map(<[Self; 2]>::from))
            }
            Self::Table(pairs) => Self::array(pairs.into_iter().map(|(a, b)| Self::array([a, b]))),
            Self::Offsets(offsets) => Self::array(offsets),
            Self::Fields(fields) => {
                let words = fields
                    .iter()
                    .flat_map(|it| [Self::from(it.name), it.value.as_bytes().to_vec().into()]);
                Self::array(words)
            }
            simple => simple,
        }
    }

    /// Begins a string or a list that comes in pages, of which this is one. `len` counts the bytes or
    /// the items of all. Returns what must follow the last.
    pub fn encode_head(
        &self,
        len: usize,
        protocol: Protocol,
        to: &mut impl BufMut,
    ) -> &'static [u8] {
        match (self, protocol) {
            (Self::Bulk(_), _) => {
                put_number(b'$', len, to);
                return b"\r\n";
            }
            (Self::Pairs(_), Protocol::Resp2) => put_number(b'*', 2 * len, to),
            _ => put_number(b'*', len, to),
        }
        b""
    }

    /// Encodes one of those pages.
    pub fn encode_page(self, protocol: Protocol, to: &mut impl BufMut) {
        match (self, protocol) {
            (Self::Bulk(bytes), _) => to.put_slice(&bytes),
            (Self::Array(items), _) => items.into_iter().for_each(|it| it.encode(protocol, to)),
            (Self::Offsets(offsets), _) => {
                offsets.into_iter().for_each(|it| put_number(b':', it, to))
            }
            (Self::Pairs(pairs), Protocol::Resp3) => {
                Self::Table(pairs).simplified().encode_page(protocol, to)
            }
            (pairs @ Self::Pairs(_), Protocol::Resp2) => {
                pairs.simplified().encode_page(protocol, to)
            }
            (other, _) => unreachable!("{other:?} is not a page"),
        }
    }

    pub fn encode(self, protocol: Protocol, to: &mut impl BufMut) {
        use Protocol::{Resp2, Resp3};
        match (self, protocol) {
            (Self::Nil | Self::NilArray, Resp3) => put_line(b'_', b"", to),
            (Self::Nil, Resp2) => put_number(b'$', -1, to),
            (Self::NilArray, Resp2) => put_number(b'*', -1, to),
            (Self::Status(status), _) => put_line(b'+', status.as_bytes(), to),
            (Self::Error(fault), _) => put_line(b'-', fault.to_string().as_bytes(), to),
            (Self::Integer(number), _) => put_number(b':', number, to),
            (Self::Double(number), Resp3) => put_line(b',', double_text(number).as_bytes(), to),
            (Self::Bulk(bytes), _) => put_string(b'$', &bytes, to),
            (Self::Verbatim(text), Resp2) => put_string(b'$', text.as_bytes(), to),
            (Self::Verbatim(text), Resp3) => put_string(b'=', format!("txt:{text}").as_bytes(), to),
            (Self::Array(items), _) => {
                put_number(b'*', items.len(), to);
                items.into_iter().for_each(|item| item.encode(protocol, to));
            }
            (Self::Offsets(offsets), _) => {
                put_number(b'*', offsets.len(), to);
                Self::Offsets(offsets).encode_page(protocol, to);
            }
            (Self::Fields(fields), _) => {
                put_number(b'*', 2 * fields.iter().count(), to);
                for field in fields.iter() {
                    put_string(b'$', &unescape(field.name), to);
                    put_string(b'$', field.value.as_bytes(), to);
                }
            }
            (Self::Map(pairs) | Self::Table(pairs), Resp3) => {
                put_number(b'%', pairs.len(), to);
                pairs.into_iter().flat_map(<[Self; 2]>::from).for_each(|it| it.encode(Resp3, to));
            }
            (Self::Pairs(pairs), Resp3) => Self::Table(pairs).simplified().encode(Resp3, to),
            (rich @ (Self::Double(_) | Self::Map(_) | Self::Table(_) | Self::Pairs(_)), Resp2) => {
                rich.simplified().encode(Resp2, to);
            }
        }
    }
}

fn put_line(kind: u8, line: &[u8], to: &mut impl BufMut) {
    to.put_u8(kind);
    to.put_slice(line);
    to.put_slice(b"\r\n");
}

fn put_number(kind: u8, number: impl itoa::Integer, to: &mut impl BufMut) {
    put_line(kind, itoa::Buffer::new().format(number).as_bytes(), to);
}

fn put_string(kind: u8, bytes: &[u8], to: &mut impl BufMut) {
    put_number(kind, bytes.len(), to);
    to.put_slice(bytes);
    to.put_slice(b"\r\n");
}

/// The shortest digits that read back the same, with an exponent where Redis has one.
pub(super) fn double_text(number: f64) -> String {
    if number.fract() == 0.0 && number.abs() <= (1_u64 << 62) as f64 {
        return (number as i64).to_string();
    }
    let scientific = format!("{number:e}");
    let Some((mantissa, Ok(exponent))) =
        scientific.split_once('e').map(|it| (it.0, it.1.parse::<i32>()))
    else {
        return scientific;
    };
    let digits = mantissa.matches(char::is_numeric).count();
    let trailing_zeros = exponent + 1 - digits as i32;
    if (-6..=7).contains(&trailing_zeros) || trailing_zeros < 0 && exponent.abs() < 4 {
        number.to_string()
    } else {
        format!("{mantissa}e{exponent:+}")
    }
}

macro_rules! conversions {
    ($($source:ty, |$it:ident| $value:expr;)*) => {$(
        impl From<$source> for Value {
            fn from($it: $source) -> Self {
                $value
            }
        }
    )*};
}

conversions! {
    i64, |number| Self::Integer(number);
    u64, |count| Self::Integer(count as i64);
    bool, |flag| Self::Integer(flag.into());
    f64, |number| Self::Double(number);
    Vec<u8>, |bytes| Self::Bulk(bytes);
    // Text is a name, and so becomes the bytes that it stands for.
    String, |name| Self::Bulk(match unescape(&name) {
        Cow::Owned(bytes) => bytes,
        Cow::Borrowed(_) => name.into(),
    });
    &str, |name| Self::Bulk(unescape(name).into());
    Fault, |fault| Self::Error(fault);
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Nil, Into::into)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn encoded(value: &Value, protocol: Protocol) -> String {
        let mut bytes = Vec::new();
        value.clone().encode(protocol, &mut bytes);
        String::from_utf8(bytes).unwrap().replace("\r\n", " ")
    }

    #[test]
    fn each_protocol_has_its_own_shapes() {
        let pairs = || vec![("a".into(), 1.5.into())];
        for (value, resp2, resp3) in [
            (Value::NilArray, "*-1 ", "_ "),
            (Value::Map(pairs()), "*2 $1 a $3 1.5 ", "%1 $1 a ,1.5 "),
            (Value::Table(pairs()), "*1 *2 $1 a $3 1.5 ", "%1 $1 a ,1.5 "),
            (Value::Pairs(pairs()), "*2 $1 a $3 1.5 ", "*1 *2 $1 a ,1.5 "),
            (Value::Verbatim("x".into()), "$1 x ", "=5 txt:x "),
            (Fault::err("a\r\n+OK").into(), "-ERR a  +OK ", "-ERR a  +OK "),
        ] {
            assert_eq!(encoded(&value, Protocol::Resp2), resp2);
            assert_eq!(encoded(&value, Protocol::Resp3), resp3);
        }
    }

    #[test]
    fn doubles_are_spelled_as_redis_spells_them() {
        let texts = "0 2.5 0.00001 1.5e-7 100000000000000000 1e+19 1234567890123456800000 \
                     2.682209014892578e-6 13.361389338970184 inf -inf";
        for text in texts.split(' ') {
            assert_eq!(double_text(text.parse().unwrap()), text);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(2000))]

        #[test]
        fn a_double_reads_back_the_same(number: f64) {
            prop_assert_eq!(double_text(number).parse::<f64>().unwrap(), number);
        }
    }
}
