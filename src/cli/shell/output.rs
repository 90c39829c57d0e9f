//! Replies for people, for pipes and for programs.

use std::io::{self, BufWriter, IsTerminal, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::redis::{Value, quote};

#[derive(Clone, Copy)]
pub enum Style {
    /// As redis-cli on a terminal.
    Typed,
    /// As redis-cli in a pipe: a line for each value.
    Raw,
    Json,
}

impl Style {
    pub fn print(self, value: Value) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        match self {
            Self::Typed => typed(value, 0, &mut out)?,
            Self::Raw => raw(value, io::stdout().is_terminal(), &mut out)?,
            Self::Json => writeln!(out, "{}", to_json(value))?,
        }
        out.flush()
    }
}

/// A reply's layers, as RESP2 has them.
enum Shape {
    Nil,
    Integer(i64),
    /// The server's own words.
    Text(String),
    Error(String),
    Bytes(Vec<u8>),
    Array(Vec<Value>),
}

fn shape(value: Value) -> Shape {
    match value {
        Value::Nil => Shape::Nil,
        Value::Integer(number) => Shape::Integer(number),
        Value::Status(status) => Shape::Text(status.into()),
        Value::Verbatim(text) => Shape::Text(text),
        Value::Error(fault) => Shape::Error(fault.to_string()),
        Value::Bulk(bytes) => Shape::Bytes(bytes),
        Value::Array(items) => Shape::Array(items),
        rich => shape(rich.simplified()),
    }
}

fn typed(value: Value, indent: usize, out: &mut impl Write) -> io::Result<()> {
    match shape(value) {
        Shape::Nil => writeln!(out, "(nil)"),
        Shape::Integer(number) => writeln!(out, "(integer) {number}"),
        Shape::Text(text) => writeln!(out, "{}", text.trim_end()),
        Shape::Error(error) => writeln!(out, "(error) {error}"),
        Shape::Bytes(bytes) => writeln!(out, "{}", quote(&bytes)),
        Shape::Array(items) if items.is_empty() => writeln!(out, "(empty array)"),
        Shape::Array(items) => {
            let width = items.len().to_string().len();
            for (number, item) in (1..).zip(items) {
                let margin = if number == 1 { 0 } else { indent };
                write!(out, "{:margin$}{number:>width$}) ", "")?;
                typed(item, indent + width + 2, out)?;
            }
            Ok(())
        }
    }
}

fn raw(value: Value, is_terminal: bool, out: &mut impl Write) -> io::Result<()> {
    let is_harmless = |text: &str| !text.contains(char::is_control);
    match shape(value) {
        Shape::Array(items) if !items.is_empty() => {
            items.into_iter().try_for_each(|item| raw(item, is_terminal, out))
        }
        Shape::Nil | Shape::Array(_) => writeln!(out),
        Shape::Integer(number) => writeln!(out, "{number}"),
        Shape::Text(text) | Shape::Error(text) => writeln!(out, "{}", text.trim_end()),
        Shape::Bytes(bytes) if is_terminal && !str::from_utf8(&bytes).is_ok_and(is_harmless) => {
            writeln!(out, "{}", quote(&bytes))
        }
        Shape::Bytes(bytes) => out.write_all(&bytes).and_then(|()| writeln!(out)),
    }
}

fn to_json(value: Value) -> serde_json::Value {
    match shape(value) {
        Shape::Nil => json!(null),
        Shape::Integer(number) => json!(number),
        Shape::Text(text) => json!(text),
        Shape::Error(error) => json!({ "error": error }),
        Shape::Bytes(bytes) => String::from_utf8(bytes).map_or_else(
            |it| json!({ "base64": BASE64_STANDARD.encode(it.as_bytes()) }),
            Into::into,
        ),
        Shape::Array(items) => items.into_iter().map(to_json).collect(),
    }
}
