//! What follows from the messages about a group.

use prost_types::Duration;

use super::generated::{GroupInfo, GroupOverview};
use super::time::duration_ms;

/// A consumer counts as active for this long after it reads.
pub const ACTIVE_MS: u64 = 30_000;

impl GroupInfo {
    /// What people mean by its lag: the entries that it has yet to deliver, held back or not.
    pub fn undelivered(&self) -> u64 {
        self.lag() + self.held_back()
    }

    /// The pending entries that are not among those.
    pub fn in_work(&self) -> u64 {
        self.pending().saturating_sub(self.held_back())
    }

    pub fn dead_letter_key(&self) -> Option<&str> {
        self.policy.as_ref().map(|it| it.dead_letter_key.as_str()).filter(|key| !key.is_empty())
    }
}

impl GroupOverview {
    /// The age of the oldest entry that the group has yet to acknowledge, delivered or not.
    pub fn oldest_age(&self) -> Option<Duration> {
        self.oldest_pending_age.into_iter().chain(self.lag_age).max_by_key(|&age| duration_ms(age))
    }
}
