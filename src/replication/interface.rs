//! What the rest of a node needs of replication.

use std::io;
use std::time::Duration;

use super::limits::Limits;
use super::quorum::Quorum;
use super::raft::Peer;
use crate::api::{GetClusterResponse, Result};
use crate::engine::stream::{Connected, GroupHash};
use crate::format::{ManageResponse, manage_request};
use crate::partition::{CheckpointLog, Draft, Reading};

#[tonic::async_trait]
pub trait Replication: CheckpointLog + Send + Sync {
    /// Commits a record, and has the partition apply it. It blocks for at least as long as the next
    /// record must wait. An error is the partition's failure.
    fn propose(&self, draft: Draft) -> io::Result<()>;

    /// How many threads can usefully propose at once.
    fn proposers(&self) -> usize;

    /// About what one more record would cost in waiting, whatever it holds.
    fn sync_time(&self) -> Duration;

    /// Whether this node is up to date, and the barrier that makes its reads linearizable.
    fn quorum(&self) -> &Quorum;

    /// The least memory and disk of any member, which admission goes by.
    fn limits(&self) -> Limits;

    /// The leader has the records written that timers need.
    fn is_leader(&self) -> bool;

    /// Sets the partition's clock by the clocks that count, and returns the latest time that they
    /// bear out. `None` if that is not for this node to do.
    fn set_clock(&self) -> Option<Reading>;

    /// Roles, lag and versions, as far as this node knows them by itself.
    fn view(&self) -> GetClusterResponse;

    /// Has the leader show or change the membership.
    async fn manage(&self, request: manage_request::Request) -> Result<ManageResponse>;

    /// The consumers of these groups that have a call open, here or at any node that answers soon.
    async fn connected(&self, groups: &[GroupHash]) -> Connected;

    /// `None` on a single node.
    fn peer(&self) -> Option<Peer>;

    /// Has another node lead, if there is one, and keeps this one from leading again.
    async fn step_down(&self);

    /// Tells any other nodes that this one's consumers are about to come to them, through no fault of
    /// the entries that they hold.
    async fn announce_departure(&self);

    /// Ends the background work, once nothing more will be proposed. It blocks.
    fn stop(&self);
}
