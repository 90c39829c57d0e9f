//! When this node may stand for election, beyond Raft's own rules.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::types::LogId;

#[derive(Default)]
pub struct Candidacy {
    /// The last record that any leader has told this node is committed.
    committed: Mutex<Option<LogId>>,
    quiet_until: Mutex<Option<Instant>>,
}

impl Candidacy {
    pub fn note_committed(&self, committed: Option<LogId>) {
        let mut known = self.committed.lock();
        *known = committed.max(*known);
    }

    /// Whether a log that ends here lacks a record which is known to be committed.
    ///
    /// Raft's own rule keeps such a candidate from winning only while no node's log has become
    /// shorter. So a node neither votes for one, nor stands as one.
    pub fn lacks_commits(&self, last: Option<LogId>) -> bool {
        last < *self.committed.lock()
    }

    /// An election saves four votes in turn: the candidate's, the voter's, and each again once it
    /// is won. On slow disks that outlasts the election timeout, and every election would be cut
    /// short by the next. So a node that has saved one leaves time for the other three.
    pub fn note_vote_saved(&self, took: Duration) {
        *self.quiet_until.lock() = Some(Instant::now() + 3 * took);
    }

    pub fn is_election_under_way(&self) -> bool {
        self.quiet_until.lock().is_some_and(|until| Instant::now() < until)
    }
}
