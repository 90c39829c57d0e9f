//! The rounds that are open in a partition, or committed and not yet finished in the metadata group.
//!
//! **Layout.** A round is the list of its logged steps, by their numbers. The first is its Hold, or in the
//! metadata group its Decide. A checkpoint has a row for each step, so a staged copy is written once.
//!
//! **Invariants.** Only the thread that applies records changes this. A round at or below its session's
//! `settled` number that has no decision never gets one.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;

use super::held_keys::Token;
use crate::format::proposal::Action;
use crate::format::round_step::Step;
use crate::format::{Hold, Part, Proposal, RoundId, RoundRow, RoundStep};
use crate::storage::{CheckpointWriter, RowKey};

#[derive(Default)]
pub struct OpenRounds {
    state: Mutex<State>,
    /// Of all rows.
    bytes: AtomicU64,
}

#[derive(Default)]
struct State {
    rounds: BTreeMap<(u64, u64), OpenRound>,
    settled: BTreeMap<u64, u64>,
    /// The steps that had rows at the last cut.
    cut: BTreeSet<u64>,
}

/// Never empty.
#[derive(Clone, Default)]
pub struct OpenRound(Vec<(u64, Arc<RoundRow>)>);

/// The rows at one cut, and the steps that had one at the cut before.
pub struct RoundRows {
    now: BTreeMap<u64, Arc<RoundRow>>,
    before: BTreeSet<u64>,
}

fn name(id: RoundId) -> (u64, u64) {
    (id.session, id.number)
}

impl Proposal {
    pub fn round_step(&self) -> Option<&RoundStep> {
        if let Some(Action::Round(step)) = &self.action { Some(step) } else { None }
    }
}

impl RoundRow {
    pub fn logged(&self) -> &Proposal {
        self.proposal.as_ref().expect("a row is made from a proposal")
    }

    fn id(&self) -> Option<RoundId> {
        self.proposal.as_ref()?.round_step()?.id
    }

    fn step(&self) -> Option<&Step> {
        self.logged().round_step()?.step.as_ref()
    }

    pub fn part(&self) -> Option<&Part> {
        if let Step::Try(part) | Step::Prepare(part) = self.step()? { Some(part) } else { None }
    }
}

impl OpenRound {
    pub fn id(&self) -> RoundId {
        self.0[0].1.id().unwrap_or_default()
    }

    pub fn token(&self) -> Token {
        self.0[0].0
    }

    pub fn hold(&self) -> Option<&Hold> {
        if let Step::Hold(hold) = self.0[0].1.step()? { Some(hold) } else { None }
    }

    /// In the metadata group, the partitions that are to finish it.
    pub fn decided_for(&self) -> Option<&[u32]> {
        if let Step::Decide(it) = self.0[0].1.step()? { Some(&it.partitions) } else { None }
    }

    /// With the number of its step.
    pub fn prepared(&self) -> Option<&(u64, Arc<RoundRow>)> {
        self.0.iter().rfind(|(_, row)| row.part().is_some())
    }

    pub fn pieces(&self) -> BTreeMap<u32, Bytes> {
        let piece = |(_, row): &(u64, Arc<RoundRow>)| match row.step()? {
            Step::Stage(piece) => Some((piece.number, piece.data.clone())),
            _ => None,
        };
        self.0.iter().filter_map(piece).collect()
    }
}

impl OpenRounds {
    pub fn get(&self, id: RoundId) -> Option<OpenRound> {
        self.state.lock().rounds.get(&name(id)).cloned()
    }

    pub fn all(&self) -> Vec<OpenRound> {
        self.state.lock().rounds.values().cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.state.lock().rounds.len()
    }

    /// The time of the earliest round that has a part waiting for its decision.
    pub fn first_prepared_ms(&self) -> Option<u64> {
        let state = self.state.lock();
        state.rounds.values().filter_map(|it| Some(it.prepared()?.1.part()?.time_ms)).min()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    /// `None` if the row is of no round.
    pub(super) fn add(&self, step: u64, row: Arc<RoundRow>) -> Option<()> {
        let id = row.id()?;
        self.bytes.fetch_add(row.encoded_len() as u64, Ordering::Relaxed);
        self.state.lock().rounds.entry(name(id)).or_default().0.push((step, row));
        Some(())
    }

    pub(super) fn remove(&self, id: RoundId) {
        let removed = self.state.lock().rounds.remove(&name(id)).unwrap_or_default();
        let bytes: usize = removed.0.iter().map(|(_, row)| row.encoded_len()).sum();
        self.bytes.fetch_sub(bytes as u64, Ordering::Relaxed);
    }

    /// This aborts the session's earlier rounds too, if they are undecided. Their calls are tried again,
    /// and the state needs no list of aborted rounds.
    pub(super) fn settle(&self, id: RoundId) {
        let mut state = self.state.lock();
        let number = state.settled.entry(id.session).or_default();
        *number = id.number.max(*number);
    }

    pub(super) fn is_settled(&self, id: RoundId) -> bool {
        self.state.lock().settled.get(&id.session) >= Some(&id.number)
    }

    pub fn settled(&self) -> BTreeMap<u64, u64> {
        self.state.lock().settled.clone()
    }

    pub(super) fn cut(&self) -> RoundRows {
        let mut state = self.state.lock();
        let now = BTreeMap::from_iter(state.rounds.values().flat_map(|it| it.0.clone()));
        let before = std::mem::replace(&mut state.cut, now.keys().copied().collect());
        RoundRows { now, before }
    }

    /// Starts from a checkpoint that has rows for these steps. They are yet to be added.
    pub(super) fn reset(&self, settled: BTreeMap<u64, u64>, saved: BTreeSet<u64>) {
        *self.state.lock() = State { rounds: BTreeMap::new(), settled, cut: saved };
        self.bytes.store(0, Ordering::Relaxed);
    }
}

impl RoundRows {
    pub fn overlay(&mut self, later: Self) {
        self.now = later.now;
    }

    pub fn write_to(&self, writer: &mut dyn CheckpointWriter) -> io::Result<()> {
        let now = BTreeSet::from_iter(self.now.keys().copied());
        now.symmetric_difference(&self.before).try_for_each(|step| {
            writer.set(RowKey::Round(*step), self.now.get(step).map(|row| row.encode_to_vec()))
        })
    }
}
