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
    bells: HashMap<usize, Arc<Notify>>,
    /// As they were when the bells last rang. Acknowledgements and deliveries leave them alone.
    marks: Option<Marks>,
}

/// A change from now on rings this, even if nobody is listening at that moment.
pub struct Wakeup {
    wakeups: Wakeups,
    keys: Vec<CompactString>,
    bell: Arc<Notify>,
}

impl Wakeups {
    pub fn register<'a>(&self, keys: impl Iterator<Item = &'a str>) -> Wakeup {
        let keys = keys.map(CompactString::from).collect();
        let wakeup = Wakeup { wakeups: Self(self.0.clone()), keys, bell: Arc::default() };
        let mut by_key = self.0.lock();
        for key in &wakeup.keys {
            let watchers = by_key.entry(key.clone()).or_default();
            watchers.bells.insert(wakeup.address(), wakeup.bell.clone());
        }
        drop(by_key);
        wakeup
    }

    pub fn keys(&self) -> Vec<CompactString> {
        self.0.lock().keys().cloned().collect()
    }

    pub fn wake(&self, streams: &[Touched]) {
        let mut by_key = self.0.lock();
        for Touched { key, marks } in streams {
            if let Some(watchers) = by_key.get_mut(key)
                && (std::mem::replace(&mut watchers.marks, *marks) != *marks || marks.is_none())
            {
                watchers.bells.values().for_each(|bell| bell.notify_one());
            }
        }
    }
}

impl Wakeup {
    pub async fn rings(&self) {
        self.bell.notified().await;
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.bell).addr()
    }
}

impl Drop for Wakeup {
    fn drop(&mut self) {
        let mut by_key = self.wakeups.0.lock();
        for key in &self.keys {
            if let Some(watchers) = by_key.get_mut(key) {
                watchers.bells.remove(&self.address());
                if watchers.bells.is_empty() {
                    by_key.remove(key);
                }
            }
        }
    }
}
