//! Where a subscription stands in each of its streams, and what its next frame must say of that.

use std::collections::BTreeSet;

use compact_str::CompactString;
use foldhash::HashMap;

use crate::api::Cursor;

#[derive(Default)]
pub struct Cursors {
    /// In the request's order.
    all: Vec<Cursor>,
    places: HashMap<CompactString, usize>,
    /// The places of those that have moved since the last frame.
    moved: BTreeSet<usize>,
    tells_only_moved: bool,
}

impl Cursors {
    pub fn new(all: Vec<Cursor>, tells_only_moved: bool) -> Self {
        let places = (0..).zip(&all).map(|(place, it)| (it.key.as_str().into(), place)).collect();
        Self { all, places, moved: BTreeSet::new(), tells_only_moved }
    }

    pub fn all(&self) -> &[Cursor] {
        &self.all
    }

    pub fn set(&mut self, cursor: Cursor) {
        if let Some(&place) = self.places.get(cursor.key.as_str())
            && self.all[place] != cursor
        {
            self.all[place] = cursor;
            self.moved.insert(place);
        }
    }

    pub fn for_first_frame(&mut self) -> Vec<Cursor> {
        self.moved.clear();
        self.all.clone()
    }

    pub fn for_next_frame(&mut self) -> Vec<Cursor> {
        if !self.tells_only_moved {
            return self.for_first_frame();
        }
        std::mem::take(&mut self.moved).into_iter().map(|place| self.all[place].clone()).collect()
    }
}
