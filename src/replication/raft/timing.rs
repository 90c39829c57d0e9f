//! Every timeout between nodes, and Raft's settings.
//!
//! They all follow from the election timeout, which must be well over two round trips.

use std::time::Duration;

use openraft::{Config, SnapshotPolicy};

pub const DEFAULT_ELECTION_TIMEOUT: Duration = Duration::from_millis(750);

/// The wait before a call to the leader is made again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(25);

#[derive(Clone, Copy)]
pub struct Timing {
    pub election: Duration,
}

impl Timing {
    /// How long a node may go without reaching a read index before it refuses calls, and a member
    /// without answering before it counts as down. It covers an election with a split vote.
    pub fn quorum(self) -> Duration {
        4 * self.election
    }

    /// The same at start-up, when the other nodes may be starting too.
    pub fn first_quorum(self) -> Duration {
        7 * self.election
    }

    /// How long the disk of a member that is away still limits writes. It covers a restart.
    pub fn absence(self) -> Duration {
        20 * self.election
    }

    /// For a lookup, and the handshakes of TCP and TLS.
    pub fn connect(self) -> Duration {
        4 * self.election
    }

    /// A silent peer is pinged after this, and dropped after twice as long again.
    pub fn keepalive(self) -> Duration {
        3 * self.election / 2
    }

    /// Far more than a sync takes. Keepalive finds a dead peer sooner.
    pub fn call(self) -> Duration {
        25 * self.election
    }

    /// How long a status waits for the leader's view.
    pub fn status(self) -> Duration {
        2 * self.election
    }

    /// How long a change of membership looks for a leader, or waits for a new one to take over.
    pub fn find_leader(self) -> Duration {
        7 * self.election
    }

    /// A learner gets a vote once it can fetch all that it lacks within this.
    pub fn catch_up(self) -> Duration {
        3 * self.election
    }

    /// A follower stands 1.5 to 2 election timeouts after its leader fell silent: one for the
    /// leader's lease, and then a random wait of its own.
    pub fn config(self) -> Config {
        let election_ms = self.election.as_millis() as u64;
        Config {
            heartbeat_interval: election_ms / 5,
            election_timeout_min: election_ms / 2,
            election_timeout_max: election_ms,
            backoff: Some("50ms ...500ms".into()),
            enable_pre_vote: Some(true),
            // A leader that can send but not hear must fall silent, or no other would be elected.
            quorum_loss_probe_interval: Some(3 * election_ms),
            // A former leader would stand at once with no pre-vote, and so unseat its successor.
            enable_leader_restore: Some(false),
            // A damaged final record makes a log shorter. Without this, the leader would go on
            // counting that record as held, and never send it again. The setting adds no safety:
            // `Candidacy::lacks_commits` keeps such a node from electing a leader without the record,
            // and a wiped node has another disk ID, and is refused.
            allow_log_reversion: Some(true),
            broadcast_submitted_on_append: Some(true),
            // The partition decides when to checkpoint, and `snapshots` when to purge.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            ..Config::default()
        }
    }
}
