//! A consumer that reads several streams, between and during its waits.
//!
//! **Layout.** Each of its streams is *awake* or *quiet*. Only the awake ones are named in its waiter, and
//! so in its deliveries. For a quiet one, the subscriber has a standing place beside that stream's line.
//!
//! **Invariants.** A stream goes quiet under its shard's lock, when a delivery would find nothing there.
//! Any change to it wakes it, before its line is served.
//!
//! **Costs.** A delivery takes time for the streams that have changed since the last, and none for the rest.

use compact_str::CompactString;
use foldhash::HashMap;

use super::line::Ticket;

#[derive(Default)]
pub struct Subscriber {
    pub group: CompactString,
    /// Set while it waits. Its waiter then has the awake streams.
    pub ticket: Option<Ticket>,
    pub awake: Vec<String>,
    /// Each with whether the consumer holds entries of it.
    quiet: HashMap<CompactString, bool>,
    held_streams: usize,
}

impl Subscriber {
    pub fn new(group: &str, keys: Vec<String>) -> Self {
        Self { group: group.into(), awake: keys, ..Self::default() }
    }

    pub fn quiet_keys(&self) -> impl Iterator<Item = &str> {
        self.quiet.keys().map(CompactString::as_str)
    }

    pub fn holds_quiet_entries(&self) -> bool {
        self.held_streams > 0
    }

    pub fn note_quiet(&mut self, key: &str, holds_entries: bool) {
        self.quiet.insert(key.into(), holds_entries);
        self.held_streams += usize::from(holds_entries);
    }

    pub fn note_woken(&mut self, key: &str) {
        self.held_streams -= usize::from(self.quiet.remove(key) == Some(true));
    }
}
