//! Taking changes back, at a cost that follows the changes and not the size of the structure.
//!
//! Between `begin` and its end, each collection keeps a [`Journal`] of the pieces that were overwritten.
//! Indexes are not journalled: undoing takes the new pieces out of them, and puts the old ones in.
//!
//! **Invariants.** No checkpoint takes a structure's changes while its journals are open. What was
//! undone stays marked as dirty, which costs only a needless row.

use std::collections::BTreeMap;

pub trait Undo {
    /// The small parts of the structure, as they were.
    type Mark;

    fn begin(&mut self) -> Self::Mark;
    /// Closes the journals, if any are open.
    fn keep(&mut self);
    /// Puts back all that any result could show.
    fn undo(&mut self, mark: Self::Mark);
}

/// For a part that most values never have.
impl<T: Undo> Undo for Option<Box<T>> {
    type Mark = Option<T::Mark>;

    fn begin(&mut self) -> Self::Mark {
        self.as_deref_mut().map(T::begin)
    }

    fn keep(&mut self) {
        self.as_deref_mut().map(T::keep);
    }

    fn undo(&mut self, mark: Self::Mark) {
        match self.as_deref_mut().zip(mark) {
            Some((part, mark)) => part.undo(mark),
            None => *self = None,
        }
    }
}

/// What each changed place held when the journal was opened. A closed one takes a word, and notes nothing.
#[derive(Clone, Debug)]
#[expect(clippy::box_collection, reason = "every value has several, and nearly all are closed")]
pub struct Journal<K, V>(Option<Box<BTreeMap<K, V>>>);

impl<K, V> Default for Journal<K, V> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K: Ord, V> Journal<K, V> {
    pub fn open(&mut self) {
        self.0 = Some(Box::default());
    }

    /// Comes before each change. Only the first to a place calls `before`.
    pub fn note(&mut self, place: impl Into<K>, before: impl FnOnce() -> V) -> Option<&mut V> {
        Some(self.0.as_mut()?.entry(place.into()).or_insert_with(before))
    }

    pub fn close(&mut self) -> BTreeMap<K, V> {
        self.0.take().map(|notes| *notes).unwrap_or_default()
    }
}
