//! A node as one of several, with no word of how they agree.
//!
//! It builds records from its own queue as a single node does, and hands them to the cluster. Every
//! node applies every record, so this one answers its callers from its own results. No reply
//! crosses between nodes, and subscriptions work the same on a follower as on the leader.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{oneshot, watch};

use super::commit::Waiters;
use super::contact::{Contact, Standing};
use super::{Node, Settings};
use crate::api::internal::{CheckpointRow, Envelope, Identity, LogHead, Origin, Roster};
use crate::api::{Error, Reason};
use crate::engine::checkpoint::Store;
use crate::storage::DataDir;
use crate::storage::log::{Log, Position};
use crate::storage::snapshot::{Pinned, Scratch};

pub struct Replica {
    pub contact: Contact,
    /// As in the log's head.
    pub identity: watch::Sender<Identity>,
    last_origin: Mutex<Origin>,
    /// The record that is on its way.
    outstanding: Mutex<Option<(Origin, Waiters, oneshot::Sender<()>)>>,
}

/// An encoded record with no time yet.
pub struct Outgoing {
    pub record: Vec<u8>,
    /// Resolves once the record is committed, or its callers have been answered otherwise.
    pub settled: oneshot::Receiver<()>,
}

pub fn outcome_unknown() -> Error {
    Reason::OutcomeUnknown
        .error("this node lost contact during the write, which may or may not have been made")
}

/// Whether the directory is part of a cluster, whose log may hold records that were never agreed.
pub(super) fn is_member(head: &LogHead, settings: &Settings) -> io::Result<bool> {
    match head.identity.filter(|it| it.cluster != 0) {
        Some(Identity { node_id, .. }) if settings.node_id != Some(node_id) => {
            let directory = settings.data_dir.display();
            Err(io::Error::other(format!(
                "{directory} belongs to a cluster, and needs --node-id {node_id}"
            )))
        }
        identity => Ok(identity.is_some()),
    }
}

impl Replica {
    pub(super) fn open(log: &mut Log, node_id: u64) -> io::Result<Self> {
        let known = log.head().identity.filter(|it| it.node_id == node_id);
        let identity = known.unwrap_or(Identity { node_id, disk: random_id(), cluster: 0 });
        log.change_head(|head| head.identity = Some(identity))?;
        // Each start begins a new segment.
        let origin = Origin { disk: identity.disk, life: log.head().last_segment, sequence: 0 };
        Ok(Self {
            contact: Contact::default(),
            identity: watch::Sender::new(identity),
            last_origin: origin.into(),
            outstanding: Mutex::default(),
        })
    }

    /// Answers the callers of the record that is on its way, if it still is.
    pub fn give_up(&self, error: &Error) {
        if let Some((_, waiters, _)) = self.outstanding.lock().take() {
            waiters.refuse(error);
        }
    }
}

/// Never 0.
pub fn random_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()).max(1)
}

impl Node {
    pub fn replica(&self) -> &Replica {
        self.replica.as_ref().expect("only a node with an ID is part of a cluster")
    }

    /// Waits for writes. The last record must be settled. `None` once the node is closing.
    pub fn next_outgoing(&self) -> Option<Outgoing> {
        let ((envelope, waiters), replica) = (self.next_envelope()?, self.replica());
        let mut origin = replica.last_origin.lock();
        origin.sequence += 1;
        let (settle, settled) = oneshot::channel();
        *replica.outstanding.lock() = Some((*origin, waiters, settle));
        Some(Outgoing {
            record: Envelope { origin: Some(*origin), ..envelope }.encode_to_vec(),
            settled,
        })
    }

    /// Only one thread may call this at a time. It blocks.
    pub fn apply_committed(&self, position: Position, record: &[u8]) -> io::Result<()> {
        let envelope = Envelope::decode(record)?;
        self.schedule.wait_for_room();
        // Taking it settles it, so that the next record's journey overlaps this one's apply.
        let own = self.replica().outstanding.lock().take_if(|it| Some(it.0) == envelope.origin);
        let waiters = own.map(|it| it.1).unwrap_or_default();
        self.apply_and_answer(&envelope, record.len(), position, waiters)
    }

    pub fn applied(&self) -> io::Result<Position> {
        self.between_records(|position| *position)
    }

    pub fn roster(&self) -> Roster {
        self.engine.roster()
    }

    pub fn is_current(&self) -> bool {
        self.replica.as_ref().is_none_or(|it| *it.contact.standing().borrow() == Standing::Current)
    }

    /// A place for a checkpoint that is on its way here.
    pub fn scratch(&self) -> Scratch {
        DataDir::scratch_in(&self.settings.data_dir)
    }

    /// What the newest checkpoint holds.
    pub fn saved(&self) -> Arc<CheckpointRow> {
        self.schedule.saved()
    }

    /// Saves a checkpoint, and pins it.
    pub async fn pin(&self) -> io::Result<Pinned> {
        self.schedule.request(|store| store.pin()).await.map_err(io::Error::other)?
    }

    /// Replaces the whole state with another node's checkpoint. No record may be applied meanwhile.
    pub async fn install(self: &Arc<Self>, checkpoint: Pinned) -> io::Result<()> {
        let node = self.clone();
        let install = move |store: &mut Store| {
            node.replace_state(store, checkpoint).inspect_err(|error| node.fail(error))
        };
        self.schedule.request(install).await.map_err(io::Error::other)?
    }

    fn replace_state(&self, store: &mut Store, checkpoint: Pinned) -> io::Result<()> {
        self.between_records(|position| {
            store.adopt(checkpoint, self.settings.cache_bytes)?;
            *position = self.engine.replace(|empty| store.load(empty))?;
            self.pipeline.note_applied(*position);
            io::Result::Ok(())
        })??;
        self.schedule.note_saved(store.summary());
        let outstanding =
            self.replica().outstanding.lock().take_if(|it| self.engine.has_passed(&it.0));
        outstanding.into_iter().for_each(|it| it.1.refuse(&outcome_unknown()));
        self.wake_every_subscriber();
        self.alarm.set(self.engine.next_deadline_ms());
        Ok(())
    }
}
