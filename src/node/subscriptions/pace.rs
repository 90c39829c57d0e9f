//! When a subscription that has no entries sends a heartbeat, or ends.

use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};

use crate::api::{Cursor, EntryBatch, Error, Result, time};
use crate::engine::{duration_ms, limit_or};
use crate::node::budget::Charge;
use crate::node::node::Node;
use crate::node::stopwatch;

/// A subscription keeps each stream's name about this many times, each with this much around it.
const NAME_COPIES: u64 = 8;
const NAME_OVERHEAD_BYTES: u64 = 64;
/// What its slot allows a subscription for names. Only those with more can be refused for them.
const FREE_NAME_BYTES: u64 = 4096;

/// Why a wait ended with no entries.
pub enum Lull {
    Heartbeat,
    TimedOut,
    Interrupted(Error),
}

pub struct Pace {
    /// How many more entries the client wants.
    pub remaining: u64,
    timeout: Duration,
    heartbeat: Duration,
    last_entry: Instant,
    last_frame: Instant,
    /// A leg is counted with its subscription.
    _counted: Option<(OwnedSemaphorePermit, Charge)>,
}

impl Pace {
    pub fn of_stream(
        node: &Node,
        streams: &[Cursor],
        limit: u64,
        idle_timeout: Option<prost_types::Duration>,
    ) -> Result<Self> {
        let pace = Self::of_leg(limit, idle_timeout)?;
        Self { heartbeat: node.settings.heartbeat, ..pace }.counted(node, streams)
    }

    pub fn of_leg(limit: u64, idle_timeout: Option<prost_types::Duration>) -> Result<Self> {
        let timeout =
            duration_ms("idle_timeout", idle_timeout)?.map_or(Duration::MAX, Duration::from_millis);
        Ok(Self { remaining: limit_or(limit, u64::MAX), ..Self::new(timeout) })
    }

    /// As in Redis, a `block` of zero has no end.
    pub fn of_one_reply(
        node: &Node,
        streams: &[Cursor],
        block: Option<prost_types::Duration>,
    ) -> Result<Self> {
        Self::of_block(block)?.counted(node, streams)
    }

    pub fn of_block(block: Option<prost_types::Duration>) -> Result<Self> {
        let block_ms = duration_ms("block", block)?.filter(|&ms| ms > 0);
        Ok(Self::new(block_ms.map_or(Duration::MAX, Duration::from_millis)))
    }

    /// For a leg that starts now. It is zero only if there is no timeout.
    pub fn time_left(&self) -> prost_types::Duration {
        let left = self.timeout.saturating_sub(self.last_entry.elapsed());
        time::duration(if self.timeout == Duration::MAX { 0 } else { left.as_millis() as u64 + 1 })
    }

    pub async fn heartbeat(&self) {
        sleep(self.heartbeat.saturating_sub(self.last_frame.elapsed())).await;
    }

    /// Notes a frame that is about to be sent.
    pub fn count(&mut self, batches: &[EntryBatch]) {
        let entries: usize = batches.iter().map(|batch| batch.entries.len()).sum();
        self.remaining -= entries as u64;
        self.last_frame = Instant::now();
        if entries > 0 {
            self.last_entry = self.last_frame;
        }
    }

    /// Resolves when the subscription has waited as long as it should.
    pub async fn lull(&self, interruption: impl Future<Output = Error>) -> Lull {
        let _pause = stopwatch::pause();
        let until_timeout = self.timeout.saturating_sub(self.last_entry.elapsed());
        let until_heartbeat = self.heartbeat.saturating_sub(self.last_frame.elapsed());
        tokio::select! {
            biased;
            error = interruption => Lull::Interrupted(error),
            () = sleep(until_timeout.min(until_heartbeat)) => {
                if until_heartbeat < until_timeout { Lull::Heartbeat } else { Lull::TimedOut }
            }
        }
    }

    fn counted(self, node: &Node, streams: &[Cursor]) -> Result<Self> {
        let slot = node.subscription_slot()?;
        let name_bytes: u64 =
            streams.iter().map(|it| it.key.len() as u64 + NAME_OVERHEAD_BYTES).sum();
        let excess_bytes = (NAME_COPIES * name_bytes).saturating_sub(FREE_NAME_BYTES);
        let names = node.subscribed_names.charge(excess_bytes);
        if excess_bytes > 0 {
            node.subscribed_names.check(u64::MAX)?;
        }
        Ok(Self { _counted: Some((slot, names)), ..self })
    }

    fn new(timeout: Duration) -> Self {
        let now = Instant::now();
        Self {
            remaining: u64::MAX,
            timeout,
            heartbeat: Duration::MAX,
            last_entry: now,
            last_frame: now,
            _counted: None,
        }
    }
}
