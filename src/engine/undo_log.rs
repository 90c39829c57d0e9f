//! The objects that a transaction has met, as they were.
//!
//! The first change to a key notes the object that it has, and the first change to that object's value
//! opens the value's journals. An object that loses its key is set aside, and not yet freed.

use std::collections::BTreeSet;

use compact_str::CompactString;
use foldhash::HashMap;

use super::object::{Heading, Object};
use super::value::{Mark, Value};
use crate::structures::undo::Undo;

#[derive(Default)]
pub struct UndoLog {
    /// Those that may have changed.
    pub keys: BTreeSet<CompactString>,
    /// The objects that they had, by ID.
    pub originals: HashMap<u64, Original>,
    /// The originals that have no key now.
    #[expect(clippy::vec_box, reason = "shards take and give objects in their boxes")]
    pub displaced: Vec<Box<Object>>,
    /// Work within has failed, and left changes that only undoing the whole takes back.
    pub is_spoiled: bool,
}

pub struct Original {
    pub heading: Heading,
    pub mark: Option<Mark>,
}

impl UndoLog {
    /// Comes before any change to the key.
    pub fn note_key(&mut self, key: &str, object: Option<&Object>) {
        if !self.keys.contains(key) {
            self.keys.insert(key.into());
            let original = |it: &Object| (it.id, Original { heading: it.heading(), mark: None });
            self.originals.extend(object.map(original));
        }
    }

    /// Comes before any change to the value.
    pub fn note_value(&mut self, id: u64, value: &mut Value) {
        if let Some(original) = self.originals.get_mut(&id) {
            original.mark.get_or_insert_with(|| value.begin());
        }
    }

    /// Gives the object back if it was made within the transaction.
    pub fn set_aside(&mut self, object: Box<Object>) -> Option<Box<Object>> {
        if !self.originals.contains_key(&object.id) {
            return Some(object);
        }
        self.displaced.push(object);
        None
    }
}
