//! One value of a row, kept as text, so that no ID passes through a float.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Kind {
    /// A CSV cell with no quotes. Spaces around it are no part of a name.
    #[default]
    Bare,
    /// A CSV cell in quotes, or a JSON string.
    Quoted,
    /// A JSON number, as it was written.
    Number,
    /// A JSON object, array or boolean.
    Json,
    Null,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cell {
    pub text: String,
    pub kind: Kind,
}

impl Cell {
    pub fn of_json(value: &RawValue) -> serde_json::Result<Self> {
        let raw = value.get();
        let (text, kind) = match raw.as_bytes()[0] {
            b'"' => (serde_json::from_str(raw)?, Kind::Quoted),
            b'n' => (String::new(), Kind::Null),
            b'-' | b'0'..=b'9' => (raw.into(), Kind::Number),
            _ => (compact(raw), Kind::Json),
        };
        Ok(Self { text, kind })
    }

    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty()
    }

    /// As in PostgreSQL's CSV, nothing is no value, and "" is an empty one.
    pub fn is_absent(&self) -> bool {
        self.kind != Kind::Quoted && self.text.is_empty()
    }

    /// The text, less the spaces that no quotes vouch for.
    pub fn trimmed(&self) -> &str {
        if self.kind == Kind::Bare { self.text.trim() } else { &self.text }
    }
}

/// Valid JSON without its layout. Parsing and printing it would round its numbers.
pub fn compact(json: &str) -> String {
    let mut is_in_string = false;
    let mut is_escaped = false;
    let is_kept = |&character: &char| {
        is_in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_in_string || !character.is_ascii_whitespace()
    };
    json.chars().filter(is_kept).collect()
}

/// A JSON object's members, in their order and with any repeats.
pub struct Object<'a>(pub Vec<(String, &'a RawValue)>);

impl<'a> Object<'a> {
    pub fn parse(value: &'a RawValue) -> Option<Self> {
        serde_json::from_str(value.get()).ok()
    }

    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|it| it.0 == name).map(|it| it.1)
    }

    pub fn has_type(&self, name: &str) -> bool {
        self.get("type").is_some_and(|it| it.get().trim_matches('"') == name)
    }
}

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
