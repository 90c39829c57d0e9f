//! A single node, for which a record is committed once it is in its own log.
//!
//! Whatever arrived during the last sync becomes the next record. Two threads take turns, and each
//! carries its record through the log and then the engine. One's sync so overlaps the other's
//! apply, and no record is handed between threads.

use std::io;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use super::interface::Replication;
use super::limits::Limits;
use super::quorum::Quorum;
use super::raft::Peer;
use super::resources::Resources;
use crate::api::{Error, GetClusterResponse, NodeRole, Result};
use crate::engine::stream::{Connected, GroupHash};
use crate::format::manage_request::Request;
use crate::format::{ManageResponse, Version};
use crate::partition::{CheckpointLog, Draft, Reading};
use crate::storage::log::Position;

/// When the log is made durable.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Fsync {
    /// Before every reply.
    Always,
    /// In the background, so a power cut can take this much of what was acknowledged.
    Every(Duration),
}

impl FromStr for Fsync {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match humantime::parse_duration(text) {
            Ok(interval) if !interval.is_zero() => Ok(Self::Every(interval)),
            _ if text.eq_ignore_ascii_case("always") => Ok(Self::Always),
            _ => Err("expected \"always\", or an interval such as \"1s\""),
        }
    }
}

pub struct Local {
    resources: Arc<Resources>,
    fsync: Fsync,
    quorum: Quorum,
    /// The thread that syncs at intervals. It ends when the sender is dropped.
    syncer: Mutex<Option<(mpsc::SyncSender<()>, JoinHandle<()>)>>,
}

impl Local {
    /// The partition must have applied the whole log.
    pub fn start(resources: Arc<Resources>, fsync: Fsync) -> io::Result<Self> {
        // This node is every member, so its version and its flags are agreed.
        let partition = &resources.partition;
        resources.directory.raise_format(Version::CURRENT)?;
        partition.upgrade(Version::CURRENT, partition.options().settings);

        if partition.applied_index() > 0 && partition.cluster().version() < Version::CURRENT {
            // Reads that need the new version must not wait for a write.
            drop(partition.tick());
        }
        partition.note_outage();
        partition.clock().show(partition.clock().own());

        // A killed server may have left records that it had not synced.
        sync(&resources)?;
        let mut syncer = None;
        if let Fsync::Every(interval) = fsync {
            let (stop, stopped) = mpsc::sync_channel(0);
            let thread = resources.spawn("sync", move |resources| {
                while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                    sync(resources)?;
                }
                Ok(())
            })?;
            syncer = Some((stop, thread));
        }
        Ok(Self { resources, fsync, quorum: Quorum::of_one(), syncer: Mutex::new(syncer) })
    }
}

/// Makes every record so far durable, without holding up later ones.
fn sync(resources: &Resources) -> io::Result<()> {
    let Some(pending) = resources.log.with(|log| Ok(log.start_sync()))? else {
        return Ok(());
    };
    let synced = resources.time_sync(|| pending.run());
    resources.log.with(|log| synced.map(|synced| log.finish_sync(synced)))
}

impl CheckpointLog for Local {
    fn make_durable(&self) -> io::Result<()> {
        // Each record was then synced before it was applied, and the log may be waiting for space.
        if self.fsync == Fsync::Always { Ok(()) } else { sync(&self.resources) }
    }

    fn release(&self, through: Position) -> io::Result<()> {
        self.resources.segments.cut_through(through.index)
    }
}

#[tonic::async_trait]
impl Replication for Local {
    fn propose(&self, mut draft: Draft) -> io::Result<()> {
        let partition = &self.resources.partition;
        partition.stamp(&mut draft.record);
        let (position, bytes) =
            self.resources.append(&draft.record, self.fsync == Fsync::Always)?;
        partition.apply_draft(position, draft, bytes)
    }

    fn proposers(&self) -> usize {
        2
    }

    fn sync_time(&self) -> Duration {
        self.resources.last_sync_time()
    }

    fn quorum(&self) -> &Quorum {
        &self.quorum
    }

    fn limits(&self) -> Limits {
        self.resources.own_limits()
    }

    fn is_leader(&self) -> bool {
        true
    }

    fn set_clock(&self) -> Option<Reading> {
        let clock = self.resources.partition.clock();
        let own = clock.own();
        clock.show(own);
        Some(own)
    }

    fn view(&self) -> GetClusterResponse {
        GetClusterResponse {
            role: NodeRole::Single.into(),
            has_quorum: Some(true),
            version: Version::CURRENT.release().into(),
            format_version: Version::CURRENT.number(),
            ..GetClusterResponse::default()
        }
    }

    async fn manage(&self, request: Request) -> Result<ManageResponse> {
        match request {
            Request::Get(_) => {
                Ok(ManageResponse { cluster: Some(self.view()), ..Default::default() })
            }
            Request::Add(_) | Request::Remove(_) | Request::Transfer(_) => Err(Error::no_cluster()),
        }
    }

    async fn connected(&self, groups: &[GroupHash]) -> Connected {
        self.resources.partition.presence.connected(groups)
    }

    fn peer(&self) -> Option<Peer> {
        None
    }

    async fn step_down(&self) {}

    async fn announce_departure(&self) {}

    fn stop(&self) {
        if let Some((stop, thread)) = self.syncer.lock().take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
