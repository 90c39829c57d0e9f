//! Raft's types, and how they are stored and sent.
//!
//! Raft numbers its first entry 0 and we number ours 1, keeping 0 for none. This is the only file
//! that adds or takes that one.

use std::{fmt, io};

use bytes::Bytes;
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf};
use openraft::{EntryPayload, Membership};
use prost::Message;

use crate::format::{self, Member, Record, RecordId, RecordKind, Voters};
use crate::storage::log::Position;

openraft::declare_raft_types!(
    pub Types: D = Payload, R = (), Node = Member, LeaderId = LeaderId<u64, u64>
);

pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type StoredMembership = StoredMembershipOf<Types>;
pub type SnapshotMeta = SnapshotMetaOf<Types>;

/// An encoded `Record`. It shows as its size, which keeps users' data out of Raft's messages.
#[derive(Clone)]
pub struct Payload(pub Bytes);

impl fmt::Display for Payload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

pub fn stopped() -> io::Error {
    io::Error::other("the partition has stopped")
}

pub fn our_index(raft_index: u64) -> u64 {
    raft_index.saturating_add(1)
}

pub fn raft_index(our_index: u64) -> Option<u64> {
    our_index.checked_sub(1)
}

pub fn position(id: Option<LogId>) -> Position {
    id.map_or_else(Position::default, |id| Position {
        index: our_index(id.index),
        term: id.leader_id.term,
    })
}

pub fn log_id(position: Position) -> Option<LogId> {
    Some(LogId::new(position.term.into(), raft_index(position.index)?))
}

pub fn to_wire(id: Option<LogId>) -> Option<RecordId> {
    let Position { index, term } = position(id);
    Some(RecordId { index, term })
}

pub fn from_wire(id: Option<RecordId>) -> Option<LogId> {
    id.and_then(|RecordId { index, term }| log_id(Position { index, term }))
}

pub fn vote_to_wire(vote: Vote) -> Option<format::Vote> {
    Some(format::Vote {
        term: vote.leader_id.term,
        node_id: vote.leader_id.voted_for,
        is_committed: vote.committed,
    })
}

pub fn vote_from_wire(vote: Option<format::Vote>) -> Vote {
    let format::Vote { term, node_id, is_committed } = vote.unwrap_or_default();
    Vote { committed: is_committed, ..Vote::new(term, node_id) }
}

pub fn membership(
    since: Option<LogId>,
    membership: &Membership<u64, Member>,
) -> format::Membership {
    let voters = membership
        .get_joint_config()
        .iter()
        .map(|ids| Voters { node_ids: ids.iter().copied().collect() });
    let nodes = membership.nodes().map(|(&id, member)| (id, member.clone()));
    format::Membership { since: to_wire(since), nodes: nodes.collect(), voters: voters.collect() }
}

pub fn stored_membership(membership: Option<format::Membership>) -> io::Result<StoredMembership> {
    let Some(format::Membership { since, nodes, voters }) = membership else {
        return Ok(StoredMembership::default());
    };
    let voters = voters.into_iter().map(|it| it.node_ids.into_iter().collect()).collect();
    Ok(StoredMembership::new(
        from_wire(since),
        Membership::new(voters, nodes).map_err(io::Error::other)?,
    ))
}

/// Every entry is a `Record`, so that a single node can replay a cluster's log.
pub fn encode(entry: &Entry) -> (Position, Bytes) {
    let own = Record::of_raft();
    let record = match &entry.payload {
        EntryPayload::Normal(record) => record.0.clone(),
        EntryPayload::Blank => Record { is_blank: true, ..own }.encode_to_vec().into(),
        EntryPayload::Membership(it) => {
            Record { membership: Some(membership(Some(entry.log_id), it)), ..own }
                .encode_to_vec()
                .into()
        }
    };
    (position(Some(entry.log_id)), record)
}

pub fn decode(position: Position, record: Bytes) -> io::Result<Entry> {
    let payload = match RecordKind::decode(&record[..])? {
        RecordKind { is_blank: true, .. } => EntryPayload::Blank,
        RecordKind { membership: None, .. } => EntryPayload::Normal(Payload(record)),
        RecordKind { membership, .. } => {
            EntryPayload::Membership(stored_membership(membership)?.membership().clone())
        }
    };
    Ok(Entry {
        log_id: log_id(position).ok_or_else(|| io::Error::other("a record has no index"))?,
        payload,
    })
}
