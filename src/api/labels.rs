//! The five fields that follow a dead letter's own, and say where it came from.

use super::fields::{Field, Fields};

const NAMES: [&str; 5] = [
    "dead_letter.key",
    "dead_letter.group",
    "dead_letter.id",
    "dead_letter.deliveries",
    "dead_letter.reason",
];

/// Anyone who may write to a stream can add an entry that has these, so they can be any bytes.
#[derive(Clone, Copy, Debug)]
pub struct DeadLetterLabels<'a> {
    pub key: &'a [u8],
    pub group: &'a [u8],
    pub id: &'a [u8],
    pub deliveries: &'a [u8],
    pub reason: &'a [u8],
}

impl<'a> DeadLetterLabels<'a> {
    /// Takes the values in the order of the labels above.
    pub fn append(fields: &mut Fields, values: [&str; 5]) {
        for (name, value) in NAMES.into_iter().zip(values) {
            fields.push(Field::text(name, value));
        }
    }

    /// An entry's own fields and its labels. `None` if it is not a dead letter.
    pub fn split(letter: &'a Fields) -> Option<(Vec<Field<'a>>, Self)> {
        let mut fields = Vec::from_iter(letter.iter());
        let (own, &labels) = fields.split_last_chunk::<{ NAMES.len() }>()?;
        if own.is_empty() || labels.map(|label| label.name) != NAMES {
            return None;
        }
        fields.truncate(own.len());
        let [key, group, id, deliveries, reason] = labels.map(|label| label.value.as_bytes());
        Some((fields, Self { key, group, id, deliveries, reason }))
    }

    pub fn are_of(&self, key: &str, group: &str) -> bool {
        self.key == key.as_bytes() && self.group == group.as_bytes()
    }
}
