//! Waking plain readers when a stream gains or loses entries.

use std::collections::HashMap;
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
    /// By address.
    notifiers: HashMap<usize, Arc<Notify>>,
    /// As they were at the last wake-up. Acknowledgements and deliveries leave them alone.
    marks: Option<Marks>,
}

/// A reader's interest in some streams. A change is remembered until the reader next waits.
pub struct Wakeup {
    wakeups: Wakeups,
    keys: Vec<CompactString>,
    notify: Arc<Notify>,
}

impl Wakeups {
    pub fn register<'a>(&self, keys: impl Iterator<Item = &'a str>) -> Wakeup {
        let keys = keys.map(CompactString::from).collect();
        let wakeup = Wakeup { wakeups: Self(self.0.clone()), keys, notify: Arc::default() };
        let mut by_key = self.0.lock();
        for key in &wakeup.keys {
            let watchers = by_key.entry(key.clone()).or_default();
            watchers.notifiers.insert(wakeup.address(), wakeup.notify.clone());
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
                watchers.notifiers.values().for_each(|notify| notify.notify_one());
            }
        }
    }
}

impl Wakeup {
    pub async fn changed(&self) {
        self.notify.notified().await;
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.notify).addr()
    }
}

impl Drop for Wakeup {
    fn drop(&mut self) {
        let mut by_key = self.wakeups.0.lock();
        for key in &self.keys {
            if let Some(watchers) = by_key.get_mut(key) {
                watchers.notifiers.remove(&self.address());
                if watchers.notifiers.is_empty() {
                    by_key.remove(key);
                }
            }
        }
    }
}
