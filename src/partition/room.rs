//! How much more the disk can be promised.
//!
//! ```text
//! | in use | owed | for writes | for upkeep | for deletes | a rewrite of the live rows |
//!          |<-------------------------------- free ---------------------------------->|
//!                              |<--------- slack -------->|
//! ```
//!
//! What is *owed* was admitted and is not yet saved. Writes also stop at `--min-free-disk`.
//!
//! **Invariant.** A rewrite always fits. It saves any number of changes and drops all waste, so
//! whatever was admitted can be saved, and what is deleted comes back. Only another program can
//! take that space, so deletes are admitted for as long as the log can take them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytesize::ByteSize;
use tokio::sync::watch;

use super::partition::Partition;
use crate::api::{Error, Reason, Result};
use crate::storage::{Disk, Outlook, RowUsage};

/// The slack is a sixteenth of the disk, up to this.
const SLACK_BYTES_MAX: u64 = 256 << 20;

/// What the log needs to start a segment.
const LOG_FLOOR_BYTES: u64 = 32 << 10;

const SHRINK_BYTES_MIN: u64 = 1 << 20;

/// One may be in progress, the next saves the deletes, and a third drops what those left.
const CHECKPOINTS_AWAITED: usize = 3;
const WAIT_MAX: Duration = Duration::from_secs(10);

/// What a command does to the disk.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Need {
    Write,
    /// It keeps consumers going, and may grow their state a little.
    Upkeep,
    /// It only removes.
    Frees,
}

pub struct Room {
    disk: Arc<Disk>,
    partition: Arc<Partition>,
    rows: Arc<RowUsage>,
    /// The memory of the keys and values that the newest checkpoint holds.
    saved_data_bytes: AtomicU64,
    /// The largest write that has waited since the last checkpoint.
    wanted_bytes: AtomicU64,
    /// What the node's other partitions need of the same disk.
    neighbours_bytes: AtomicU64,
    /// Sent after each try at a checkpoint: whether another could give space back.
    has_waste: watch::Sender<bool>,
}

/// What one partition needs of a disk that it shares.
#[derive(Clone, Copy)]
pub struct Claim {
    owed_bytes: u64,
    rewrite_bytes: u64,
}

/// The terms of the diagram, at one moment.
struct Account {
    free_bytes: u64,
    queued_bytes: u64,
    owed_bytes: u64,
    rewrite_bytes: u64,
    is_stalled: bool,
}

impl Room {
    pub fn new(
        disk: Arc<Disk>,
        partition: Arc<Partition>,
        rows: Arc<RowUsage>,
        saved_data_bytes: u64,
    ) -> Self {
        Self {
            disk,
            partition,
            rows,
            saved_data_bytes: saved_data_bytes.into(),
            wanted_bytes: AtomicU64::new(0),
            neighbours_bytes: AtomicU64::new(0),
            has_waste: watch::Sender::new(true),
        }
    }

    /// The size of the writes that would still be admitted.
    pub fn bytes(&self) -> u64 {
        self.bytes_for(Need::Write)
    }

    pub fn bytes_for(&self, need: Need) -> u64 {
        let Account { free_bytes, queued_bytes, owed_bytes, rewrite_bytes, is_stalled } =
            self.account();
        let owed_bytes = owed_bytes + self.neighbours_bytes.load(Ordering::Relaxed);
        let beyond =
            |kept_bytes: u64| free_bytes.saturating_sub(owed_bytes).saturating_sub(kept_bytes);
        // A byte goes to the log and to a checkpoint, and then adds to a rewrite.
        match need {
            Need::Frees => self.disk.free_bytes().saturating_sub(queued_bytes + LOG_FLOOR_BYTES),
            _ if is_stalled => 0,
            Need::Upkeep => beyond(rewrite_bytes + self.slack_bytes() / 2) / 3,
            Need::Write => (beyond(rewrite_bytes + self.slack_bytes()) / 3)
                .min(beyond(self.disk.min_free_bytes) / 2),
        }
    }

    /// The size of the newest checkpoint.
    pub fn stored_bytes(&self) -> u64 {
        self.rows.disk_bytes.load(Ordering::Relaxed) + self.rows.block_bytes.load(Ordering::Relaxed)
    }

    pub fn claim(&self) -> Claim {
        let Account { owed_bytes, rewrite_bytes, .. } = self.account();
        Claim { owed_bytes, rewrite_bytes }
    }

    /// `all` has `own` too. Rewrites can take turns, so only the largest needs room.
    pub fn note_neighbours(&self, own: Claim, all: &[Claim]) {
        let owed_bytes = all.iter().map(|it| it.owed_bytes).sum::<u64>() - own.owed_bytes;
        let rewrite_bytes = all.iter().map(|it| it.rewrite_bytes).max().unwrap_or(0);
        let bytes = owed_bytes + rewrite_bytes - own.rewrite_bytes;
        self.neighbours_bytes.store(bytes, Ordering::Relaxed);
    }

    /// Whether log that no restart needs may be kept, for nodes that are catching up.
    pub fn has_space_to_spare(&self) -> bool {
        self.bytes() > 2 * self.partition.options().checkpoint_bytes
    }

    pub fn check(&self, need: Need, bytes: u64) -> Result<()> {
        if self.fits(need, bytes) { Ok(()) } else { Err(self.refusal()) }
    }

    /// Whether so much more log would take what is kept for checkpoints, while those still succeed.
    pub fn is_short_of(&self, bytes: u64) -> bool {
        !self.fits(Need::Upkeep, bytes) && !self.partition.schedule.backlog().is_stalled
    }

    /// Makes a checkpoint due soon.
    pub fn hurry(&self) {
        self.partition.schedule.hurry();
    }

    /// For records that another node admitted.
    pub fn check_log(&self, bytes: u64) -> Result<()> {
        self.check_space("the next records", bytes)
    }

    /// For another node's checkpoint. It may take what is kept for a rewrite, since it replaces the rows.
    pub fn check_copy(&self, bytes: u64) -> Result<()> {
        self.check_space("a snapshot", bytes.saturating_add(self.slack_bytes()))
    }

    fn check_space(&self, purpose: &str, bytes: u64) -> Result<()> {
        let free_bytes = self.disk.free_bytes_now();
        let needed_bytes = bytes.saturating_add(LOG_FLOOR_BYTES);
        if free_bytes > needed_bytes {
            return Ok(());
        }
        let [free, needed] = [free_bytes, needed_bytes].map(ByteSize);
        Err(Reason::DiskFull
            .error(format!("the disk has {free} free, and needs {needed} for {purpose}")))
    }

    /// Waits while a command does not fit, and a checkpoint may change that.
    pub async fn wait_for(&self, need: Need, bytes: u64) {
        if !self.fits(need, bytes) {
            _ = Box::pin(tokio::time::timeout(WAIT_MAX, self.reclaim(need, bytes))).await;
        }
    }

    async fn reclaim(&self, need: Need, bytes: u64) {
        let mut has_waste = self.has_waste.subscribe();
        for _ in 0..CHECKPOINTS_AWAITED {
            let account = self.account();
            let is_unsaved = account.owed_bytes > 0;
            let may_grow = !account.is_stalled && (*has_waste.borrow() || is_unsaved);
            if self.fits(need, bytes) || !may_grow {
                return;
            }
            self.wanted_bytes.fetch_max(bytes, Ordering::Relaxed);
            self.partition.schedule.hurry();
            _ = has_waste.changed().await;
        }
    }

    /// Gives up on work that needs a checkpoint, if the next one does not fit.
    pub async fn unless_stalled<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut tries = self.has_waste.subscribe();
        let stalled = async {
            while tries.changed().await.is_ok() && !self.partition.schedule.backlog().is_stalled {}
        };
        tokio::select! {
            done = work => Ok(done),
            () = stalled => Err(self.refusal()),
        }
    }

    fn fits(&self, need: Need, bytes: u64) -> bool {
        self.bytes_for(need) > bytes
    }

    fn refusal(&self) -> Error {
        let account = self.account();
        let reserve_bytes = account.rewrite_bytes + self.slack_bytes();
        let cause = if account.is_stalled {
            "a checkpoint does not fit in that".into()
        } else if reserve_bytes > self.disk.min_free_bytes {
            format!("{} must stay free for checkpoints", ByteSize(reserve_bytes))
        } else {
            format!("--min-free-disk keeps {} free", ByteSize(self.disk.min_free_bytes))
        };
        let free = ByteSize(account.free_bytes);
        Reason::DiskFull
            .error(format!("the disk has {free} free, and {cause}; trim or delete, or add space"))
    }

    fn account(&self) -> Account {
        let backlog = self.partition.schedule.backlog();
        let queued_bytes = self.partition.queued_bytes();
        // A short command such as BITOP can make much data.
        let data_bytes = self.partition.engine().data_bytes();
        let growth_bytes = data_bytes.saturating_sub(self.saved_data_bytes.load(Ordering::Relaxed));
        let unsaved_bytes = backlog.log_bytes + growth_bytes;
        let rows_bytes = self.rows.disk_bytes.load(Ordering::Relaxed);
        let rewrite_bytes = self.live_bytes_max().min(rows_bytes + unsaved_bytes);
        // A rewrite in progress is using the space that was kept for it.
        let lent_bytes = self.rows.rewritten_bytes.load(Ordering::Relaxed).min(rewrite_bytes);
        Account {
            free_bytes: self.disk.free_bytes() + lent_bytes,
            queued_bytes,
            owed_bytes: 3 * queued_bytes + unsaved_bytes,
            rewrite_bytes,
            is_stalled: backlog.is_stalled,
        }
    }

    /// Rows take no more than their data does in memory, but for the tables' own indexes.
    fn live_bytes_max(&self) -> u64 {
        let data_bytes = self.partition.engine().data_bytes();
        data_bytes + data_bytes / 64
    }

    fn slack_bytes(&self) -> u64 {
        (self.disk.size_bytes / 16).min(SLACK_BYTES_MAX)
    }
}

/// For the loop that saves checkpoints.
impl Room {
    pub(super) fn outlook(&self) -> Outlook {
        self.disk.refresh();
        let wanted_bytes = self.wanted_bytes.load(Ordering::Relaxed);
        Outlook {
            live_bytes_max: Some(self.live_bytes_max()),
            reserve_bytes: self.account().rewrite_bytes + self.slack_bytes() / 4,
            is_tight: !self.fits(Need::Write, wanted_bytes),
        }
    }

    /// Whether enough has been deleted since the newest checkpoint that the next should not wait.
    pub(super) fn has_shrunk(&self) -> bool {
        let saved_bytes = self.saved_data_bytes.load(Ordering::Relaxed);
        let gone_bytes = saved_bytes.saturating_sub(self.partition.engine().data_bytes());
        gone_bytes > if self.bytes() == 0 { 0 } else { SHRINK_BYTES_MIN.max(saved_bytes / 4) }
    }

    pub(super) fn spend_ballast(&self) {
        self.disk.spend_ballast();
    }

    pub(super) fn free_bytes(&self) -> u64 {
        self.disk.free_bytes()
    }

    pub(super) fn note_saved(&self, data_bytes: u64) {
        self.saved_data_bytes.store(data_bytes, Ordering::Relaxed);
    }

    /// Has the writes that wait look again.
    pub(super) fn note_tried(&self, has_waste: bool) {
        self.disk.refresh();
        self.wanted_bytes.store(0, Ordering::Relaxed);
        self.has_waste.send_replace(has_waste);
    }
}
