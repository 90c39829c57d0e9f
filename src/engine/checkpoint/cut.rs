//! Collecting what changed since the last checkpoint, while later records are applied.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use parking_lot::{RwLock, RwLockWriteGuard};

use crate::engine::changes::{Changed, Epoch, Taken};
use crate::engine::engine::Engine;
use crate::engine::holds::Ticket;
use crate::engine::jobs::Report;
use crate::engine::mailboxes::Floors;
use crate::engine::open_rounds::RoundRows;
use crate::engine::requests::RowChanges;
use crate::engine::shard::Shard;
use crate::format::Inbox;

/// How long a shard stays locked at a time.
const TURN: Duration = Duration::from_micros(500);

/// A pinned value above this size is copied with no lock held.
const QUICK_COPY_BYTES: usize = 256 << 10;

/// An epoch whose changes are yet to be collected. No other may end until they are.
pub struct EndedEpoch {
    epoch: Epoch,
    /// The jobs before this are of the epoch.
    ticket: Ticket,
    requests: RowChanges,
    rounds: RoundRows,
    floors: Floors,
}

/// The changes of all shards up to one record. Later writes do not alter it.
pub struct Cut {
    /// By ID.
    pub(super) changed: BTreeMap<u64, Changed>,
    /// The IDs of objects that are gone, rising.
    pub(super) removed: Vec<u64>,
    /// Every object that is not in `changed` is gone too.
    pub is_flushed: bool,
    pub(super) requests: RowChanges,
    pub(super) rounds: RoundRows,
    pub inboxes: Vec<Inbox>,
}

impl Engine {
    /// Takes O(1). No record may be applied meanwhile.
    pub fn end_epoch(&self) -> EndedEpoch {
        let epoch = self.keyspace.epoch();
        self.keyspace.shards.iter().for_each(|shard| shard.write().epoch = epoch.other());
        let ticket = self.holds.lines().next_ticket();
        EndedEpoch {
            epoch,
            ticket,
            requests: self.requests.take_changed_rows(),
            rounds: self.rounds.cut(),
            floors: self.keyspace.common.inboxes.floors(),
        }
    }

    /// Waits for the epoch's jobs, and holds up nothing else.
    pub fn collect(&self, ended: EndedEpoch, report: Report) -> io::Result<Cut> {
        let EndedEpoch { epoch, ticket, requests, rounds, floors } = ended;
        self.finish_jobs_before(ticket, report)?;
        self.requests.close_epoch(epoch);
        let inboxes = self.keyspace.common.inboxes.close_epoch(epoch, &floors);
        let mut taken = Taken::default();
        for shard in &self.keyspace.shards {
            take_dirty(shard, epoch);
            let unsaved = std::mem::take(shard.write().unsaved(epoch));
            taken.append(unsaved.taken);
            for promised in unsaved.promised {
                taken.append(promised.into_inner().recv().map_err(io::Error::other)?);
            }
        }
        let Taken { changed, mut removed, is_flushed } = taken;
        removed.sort_unstable();
        let changed = changed.into_iter().map(|it| (it.id, it)).collect();
        Ok(Cut { changed, removed, is_flushed, requests, rounds, inboxes })
    }
}

fn take_dirty(shard: &RwLock<Shard>, epoch: Epoch) {
    let mut shard = shard.write();
    let mut since = Instant::now();
    while let Some(object) = shard.next_dirty(epoch) {
        if object.value.pinned_bytes() > QUICK_COPY_BYTES {
            let (id, mut value) = (object.id, object.value.clone());
            RwLockWriteGuard::unlocked(&mut shard, || value.unpin());
            // A write meanwhile would have taken the changes.
            let Some(object) = shard.next_dirty(epoch).filter(|it| it.id == id) else { continue };
            let old = std::mem::replace(&mut object.value, value);
            rayon::spawn(move || drop(old));
        }
        shard.take_next_dirty(epoch);
        if since.elapsed() > TURN {
            RwLockWriteGuard::bump(&mut shard);
            since = Instant::now();
        }
    }
}
