//! Readers that wait for entries.
//!
//! A subscription does nothing until its client asks for a frame, so one that stalls holds a cursor
//! and no entries. Waiting is never logged.
//!
//! - `reader` and `wakeups`: a plain reader is woken by a change, and looks for itself.
//! - `group_reader` and `offers`: a delivery is a write, so a group's reader offers to take one, and
//!   sleeps until that has been made.
//! - `pace`: limits, timeouts and heartbeats.

mod group_reader;
mod offers;
mod pace;
mod reader;
mod wakeups;

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;

use self::offers::Offers;
use self::wakeups::Wakeups;
use super::Node;
use crate::api::{Error, Quoted, Result};
use crate::engine::{Context, Keys, Patience, Touched};

#[derive(Default)]
pub struct Subscriptions {
    pub(super) offers: Offers,
    wakeups: Wakeups,
    /// Each subscription holds a clone.
    census: Arc<()>,
}

impl Subscriptions {
    pub fn count(&self) -> u64 {
        Arc::strong_count(&self.census) as u64 - 1
    }
}

impl Node {
    /// Follows a record that changed these streams.
    pub(super) fn wake_subscribers(&self, streams: Vec<Touched>) {
        if streams.is_empty() || self.subscriptions.count() == 0 {
            return;
        }
        self.subscriptions.wakeups.wake(&streams);
        let keys = streams.iter().map(|stream| stream.key.as_str()).dedup();
        let awaited: HashSet<&str> = self.subscriptions.offers.awaited(keys);
        awaited.into_iter().for_each(|key| self.serve_offers(key));
    }

    /// Follows a change of the whole state.
    pub(super) fn wake_every_subscriber(&self) {
        let keys =
            self.subscriptions.wakeups.keys().into_iter().chain(self.subscriptions.offers.keys());
        self.wake_subscribers(keys.map(|key| Touched { key, marks: None }).collect());
    }

    /// Proposes the deliveries that this stream now has entries for. It may block.
    pub(super) fn serve_offers(&self, key: &str) {
        let offers = &self.subscriptions.offers;
        let serve = |context: &Context| offers.review(key, context, self.now_ms());
        let served = self.engine.inspect(&Keys::one(key), Patience::Unlimited, serve);
        self.queue.push_deliveries(served.unwrap_or_default());
        self.alarm.set(offers.next_due_ms());
    }
}

fn check_distinct<'a>(field: &str, keys: impl Iterator<Item = &'a String>) -> Result<()> {
    let repeated = keys.duplicates().next();
    repeated.map_or(Ok(()), |key| Err(Error::invalid(field, format!("has {} twice", Quoted(key)))))
}
