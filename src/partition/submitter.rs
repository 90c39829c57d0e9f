//! The one record that a node has on its way to a log which other nodes write too.
//!
//! The record names its node and its number there. It is sent until this node sees it committed,
//! and apply ignores a repeat. Every node applies every record, so this one answers its callers from
//! its own results, and no reply crosses between nodes.

use std::io;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::draft::{Draft, Responders};
use super::partition::Partition;
use super::queue::Turn;
use crate::api::Error;
use crate::format::{Origin, Record};
use crate::storage::log::Position;

pub struct Submitter(Mutex<State>);

struct State {
    /// That of the last record sent.
    origin: Origin,
    in_flight: Option<InFlight>,
}

struct InFlight {
    responders: Responders,
    /// Dropping it settles the record.
    _settle: oneshot::Sender<()>,
}

pub struct Outgoing<'a> {
    pub record: Record,
    /// Resolves once the record is committed, or its callers have been refused.
    pub settled: oneshot::Receiver<()>,
    _turn: Turn<'a>,
}

impl Submitter {
    /// `incarnation` must rise with each start of the node on this disk.
    pub fn new(disk: u64, incarnation: u64) -> Self {
        let origin = Origin { disk, incarnation, sequence: 0 };
        Self(Mutex::new(State { origin, in_flight: None }))
    }

    /// The last record must be settled.
    pub fn send<'a>(&self, Draft { record, responders, turn }: Draft<'a>) -> Outgoing<'a> {
        let (settle, settled) = oneshot::channel();
        let mut state = self.0.lock();
        state.origin.sequence += 1;
        state.in_flight = Some(InFlight { responders, _settle: settle });
        Outgoing { record: Record { origin: Some(state.origin), ..record }, settled, _turn: turn }
    }

    /// Applies a committed record from any node, and answers its callers if they are here.
    pub fn apply(
        &self,
        partition: &Partition,
        position: Position,
        record: Record,
        record_bytes: usize,
    ) -> io::Result<()> {
        // Settle the record before applying it, so that the next one replicates meanwhile.
        let responders = self.settle_if(|own| record.origin == Some(own)).unwrap_or_default();
        partition.apply_and_respond(position, record, record_bytes, responders, || {})
    }

    /// Refuses the callers of the record that is on its way, if one is.
    pub fn give_up(&self, error: &Error) {
        self.settle_if(|_| true).into_iter().for_each(|responders| responders.refuse(error));
    }

    /// Follows the install of a snapshot. If that has the record, its results are lost.
    pub fn note_snapshot(&self, partition: &Partition) {
        let cluster = partition.cluster();
        if let Some(responders) = self.settle_if(|own| cluster.has_applied(&own)) {
            responders.refuse(&Error::outcome_unknown("this node fell far behind"));
        }
    }

    fn settle_if(&self, is_settled: impl FnOnce(Origin) -> bool) -> Option<Responders> {
        let mut state = self.0.lock();
        let origin = state.origin;
        Some(state.in_flight.take_if(|_| is_settled(origin))?.responders)
    }
}
