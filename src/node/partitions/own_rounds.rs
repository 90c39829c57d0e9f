//! The rounds that this node coordinates.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::format::RoundId;
use crate::replication::random_id;

pub struct OwnRounds {
    node: u64,
    session: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_number: u64,
    open: BTreeSet<u64>,
    /// Committed and finished everywhere. The resolver has them forgotten several times a second.
    finished: Vec<RoundId>,
}

impl OwnRounds {
    pub fn new(node: u64) -> Self {
        Self { node, session: random_id(), state: Mutex::default() }
    }

    pub fn begin(&self) -> RoundId {
        let state = &mut *self.state.lock();
        state.last_number += 1;
        state.open.insert(state.last_number);
        RoundId { node: self.node, session: self.session, number: state.last_number }
    }

    pub fn end(&self, id: RoundId, is_finished: bool) {
        let mut state = self.state.lock();
        state.open.remove(&id.number);
        state.finished.extend(is_finished.then_some(id));
    }

    /// For another node's round, which this one has finished.
    pub fn note_finished(&self, id: RoundId) {
        self.state.lock().finished.push(id);
    }

    pub fn is_open(&self, id: RoundId) -> bool {
        id.session == self.session && self.state.lock().open.contains(&id.number)
    }

    pub fn take_finished(&self) -> Vec<RoundId> {
        std::mem::take(&mut self.state.lock().finished)
    }
}
