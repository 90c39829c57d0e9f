//! Bringing times back with the log's, which was ahead.
//!
//! What happened after the new time is taken to have happened at it, and a wait keeps the length
//! that it had left.

#[derive(Clone, Copy, Debug)]
pub struct Rewind {
    pub from_ms: u64,
    pub to_ms: u64,
}

impl Rewind {
    /// For the time of something that has happened.
    pub(super) fn past(self, time_ms: u64) -> u64 {
        time_ms.min(self.to_ms)
    }

    /// For the end of a wait.
    pub(super) fn due(self, time_ms: u64) -> u64 {
        self.past(time_ms) + time_ms.saturating_sub(self.from_ms)
    }
}
