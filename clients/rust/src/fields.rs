//! Short ways to make and read an entry's fields.

use crate::proto::field::Value;
use crate::proto::{Entry, Field};

impl Field {
    /// A field whose value is text.
    pub fn text(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { name: name.into(), value: Some(Value::Text(value.into())) }
    }

    /// A field whose value is any bytes.
    pub fn binary(name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), value: Some(Value::Binary(value.into())) }
    }
}

impl Entry {
    /// The value of the first field with this name, if it is valid UTF-8.
    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.bytes(name)?).ok()
    }

    /// The value of the first field with this name, in whichever form it was written.
    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        match self.fields.iter().find(|field| field.name == name)?.value.as_ref()? {
            Value::Text(text) => Some(text.as_bytes()),
            Value::Binary(bytes) => Some(bytes),
        }
    }
}
