//! Waking plain readers when a stream gains or loses entries.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use compact_str::CompactString;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::engine::Touched;
use crate::structures::stream::Marks;

#[derive(Default)]
pub struct Wakeups(Arc<Mutex<HashMap<CompactString, Watchers>>>);

#[derive(Default)]
struct Watchers {
    /// By address, each with the stream's place among that reader's.
    readers: HashMap<usize, (Arc<Changes>, usize)>,
    /// As they were at the last wake-up. Acknowledgements and deliveries leave them alone.
    marks: Option<Marks>,
}

#[derive(Default)]
struct Changes {
    /// The places of the streams that have changed.
    places: Mutex<BTreeSet<usize>>,
    notify: Notify,
}

/// A reader's interest in some streams. A change is remembered until the reader next waits.
pub struct Wakeup {
    wakeups: Wakeups,
    keys: Vec<CompactString>,
    changes: Arc<Changes>,
}

impl Wakeups {
    pub fn register<'a>(&self, keys: impl Iterator<Item = &'a str>) -> Wakeup {
        let keys = keys.map(CompactString::from).collect();
        let wakeup = Wakeup { wakeups: Self(self.0.clone()), keys, changes: Arc::default() };
        let mut by_key = self.0.lock();
        for (place, key) in wakeup.keys.iter().enumerate() {
            let watchers = by_key.entry(key.clone()).or_default();
            watchers.readers.insert(wakeup.address(), (wakeup.changes.clone(), place));
        }
        drop(by_key);
        wakeup
    }

    pub fn keys(&self) -> Vec<CompactString> {
        self.0.lock().keys().cloned().collect()
    }

    pub fn wake(&self, streams: &[Touched]) {
        let mut by_key = self.0.lock();
        if by_key.is_empty() {
            return;
        }
        for Touched { key, marks } in streams {
            if let Some(watchers) = by_key.get_mut(key)
                && (std::mem::replace(&mut watchers.marks, *marks) != *marks || marks.is_none())
            {
                for (changes, place) in watchers.readers.values() {
                    changes.places.lock().insert(*place);
                    changes.notify.notify_one();
                }
            }
        }
    }
}

impl Wakeup {
    pub async fn changed(&self) {
        self.changes.notify.notified().await;
    }

    /// The places of the streams that have changed since the last call.
    pub fn take_changed(&self) -> BTreeSet<usize> {
        std::mem::take(&mut self.changes.places.lock())
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.changes).addr()
    }
}

impl Drop for Wakeup {
    fn drop(&mut self) {
        let mut by_key = self.wakeups.0.lock();
        for key in &self.keys {
            if let Some(watchers) = by_key.get_mut(key) {
                watchers.readers.remove(&self.address());
                if watchers.readers.is_empty() {
                    by_key.remove(key);
                }
            }
        }
    }
}
