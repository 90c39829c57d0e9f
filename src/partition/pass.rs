//! One pass over the streams that have changed, and the deliveries that it has led to.

use compact_str::CompactString;
use foldhash::HashMap;

use super::line::Waiter;
use super::queue::Submission;

#[derive(Default)]
pub struct Pass {
    pub deliveries: Vec<Submission>,
    /// By group and then stream: how many new entries the deliveries so far will take.
    promised: HashMap<CompactString, HashMap<CompactString, u64>>,
}

impl Pass {
    /// A greedy waiter reads all its streams, and not only the one that it was served for. Other
    /// waiters that were served for the same entries would log a delivery of nothing.
    pub fn promise_other_streams(&mut self, waiter: &Waiter, served_for: &str) {
        let keys = waiter.fetch.streams.iter().map(|cursor| cursor.key.as_str());
        for key in keys.filter(|&key| waiter.is_greedy && key != served_for) {
            let streams = self.promised.entry(waiter.fetch.group.as_str().into()).or_default();
            let entries = streams.entry(key.into()).or_default();
            *entries = entries.saturating_add(waiter.most_entries());
        }
    }

    pub fn promised(&self, key: &str, group: &str) -> u64 {
        self.promised.get(group).and_then(|streams| streams.get(key)).copied().unwrap_or(0)
    }
}
