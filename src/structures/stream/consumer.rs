//! A consumer, and what its group has seen of its work.

use compact_str::CompactString;

use super::EntryId;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Consumer {
    pub name: CompactString,
    /// When it last tried to read or claim.
    pub seen_ms: u64,
    /// When it last got an entry.
    pub active_ms: Option<u64>,
    /// It has held nothing else since it was given the entry that it holds.
    pub holds_lone_entry: bool,
    /// The first entry whose deadline it let pass, if it has shown no sign of life since. 0-0 if it
    /// held several, and so may hang on any.
    pub stuck_on: Option<EntryId>,
    /// The last entry that it acknowledged or failed.
    pub last_settled: Option<Settlement>,
    /// How many it settled in the second of that one, and in the second before.
    pub settled_counts: [u64; 2],
    /// Set in a cluster, while it is thought to wait for entries.
    pub subscription: Option<Subscription>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settlement {
    pub id: EntryId,
    pub delivered_ms: u64,
    pub time_ms: u64,
}

/// How much a consumer may hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    /// With 0 the window is `entries_max`. Otherwise it is this and a second's work.
    pub entries_min: u64,
    pub entries_max: u64,
    pub bytes_max: u64,
}

impl Window {
    /// For a consumer that asks for each delivery, and so is free whenever it does.
    pub const UNLIMITED: Self = Self { entries_min: 0, entries_max: u64::MAX, bytes_max: u64::MAX };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Subscription {
    pub node: u64,
    pub window: Window,
    /// Rises with each delivery in the group, so the lowest has waited longest.
    pub sequence: u64,
}

impl Consumer {
    /// About how many entries it settles in a second.
    pub(super) fn rate(&self, now_ms: u64) -> u64 {
        let [this, last] = self.counts_at(now_ms);
        this.max(last)
    }

    pub(super) fn note_settled(&mut self, settlement: Settlement) {
        let [this, last] = self.counts_at(settlement.time_ms);
        self.settled_counts = [this + 1, last];
        self.last_settled = Some(settlement);
        self.stuck_on = None;
    }

    fn counts_at(&self, now_ms: u64) -> [u64; 2] {
        let seconds =
            self.last_settled.map(|last| (now_ms / 1000).saturating_sub(last.time_ms / 1000));
        match seconds {
            Some(0) => self.settled_counts,
            Some(1) => [0, self.settled_counts[0]],
            _ => [0, 0],
        }
    }
}
