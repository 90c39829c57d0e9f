//! Entries that were picked under the lock, on their way into a reply.

use crate::api::{Entry, Fields, Result, time};
use crate::engine::Outcome;
use crate::structures::stream::{Delivered, Loader, Pinned};

pub struct PinnedEntries(Vec<Delivered>);

impl From<Vec<Delivered>> for PinnedEntries {
    fn from(delivered: Vec<Delivered>) -> Self {
        Self(delivered)
    }
}

impl From<Vec<Pinned>> for PinnedEntries {
    fn from(entries: Vec<Pinned>) -> Self {
        Self(entries.into_iter().map(|entry| Delivered::new(entry, 0)).collect())
    }
}

impl PinnedEntries {
    /// The entries without their fields, which costs no I/O.
    pub fn labels(self) -> Vec<Entry> {
        self.0.iter().map(label).collect()
    }

    /// A response that is made of the entries once they are read.
    pub fn defer<T: Send + 'static>(
        self,
        respond: impl FnOnce(Vec<Entry>) -> T + Send + 'static,
    ) -> Outcome<T> {
        Outcome::deferred(self.needs_disk(), move || self.open().map(respond))
    }

    /// As `defer`, for a response with a list of entries for each item of `pinned`.
    pub fn defer_all<T: Send + 'static>(
        pinned: Vec<Self>,
        respond: impl FnOnce(Vec<Vec<Entry>>) -> T + Send + 'static,
    ) -> Outcome<T> {
        Outcome::deferred(pinned.iter().any(Self::needs_disk), move || {
            pinned.into_iter().map(Self::open).collect::<Result<_>>().map(respond)
        })
    }

    fn needs_disk(&self) -> bool {
        Loader::needs_disk(self.0.iter().filter_map(|item| item.entry.as_ref()))
    }

    fn open(self) -> Result<Vec<Entry>> {
        let mut loader = Loader::default();
        let mut entries = Vec::with_capacity(self.0.len());
        for item in self.0 {
            let mut entry = label(&item);
            if let Some(pinned) = item.entry {
                entry.fields = Fields::from_bytes(loader.load(pinned)?);
            }
            entries.push(entry);
        }
        Ok(entries)
    }
}

fn label(item: &Delivered) -> Entry {
    Entry {
        id: item.id.to_text(),
        fields: Fields::default(),
        deliveries: item.deliveries,
        deleted: item.entry.is_none(),
        idle: item.idle_ms.map(time::duration),
    }
}
