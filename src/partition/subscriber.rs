//! A consumer that reads several streams, between and during its waits.
//!
//! **Layout.** Each of its streams is *awake* or *quiet*. Only the awake ones are named in its waiter, and
//! so in its deliveries. For a quiet one, the subscriber has a standing place beside that stream's line.
//!
//! **Invariants.** A stream goes quiet under its shard's lock, when a delivery would find nothing there.
//! After any change to it, it wakes unless that is still so, or enough others were woken for its entries.
//! Their deliveries are changes too.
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
    quiet: HashMap<CompactString, Standing>,
    held_streams: usize,
}

/// The consumer in a quiet stream, as of the last change to that.
#[derive(Clone, Copy)]
pub struct Standing {
    pub holds_entries: bool,
    pub has_capacity: bool,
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

    pub fn has_capacity_in(&self, key: &str) -> bool {
        self.quiet.get(key).is_some_and(|it| it.has_capacity)
    }

    pub fn note_quiet(&mut self, key: &str, standing: Standing) {
        self.note_woken(key);
        self.quiet.insert(key.into(), standing);
        self.held_streams += usize::from(standing.holds_entries);
    }

    pub fn note_woken(&mut self, key: &str) {
        self.held_streams -= usize::from(self.quiet.remove(key).is_some_and(|it| it.holds_entries));
    }
}
